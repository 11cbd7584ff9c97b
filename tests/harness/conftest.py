import json
import textwrap

import pytest

from nightbench.harness.run import measure
from nightbench.records.job import Job
from nightbench.records.results import Result, json_line

PREAMBLE = """\
import os, sys, time
import numpy as np
from nightbench import case

on_numpy = dict(backends=["numpy"])
"""


@pytest.fixture
def write_cases(tmp_path):
    def write(source, name="cases.py"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(PREAMBLE + textwrap.dedent(source))
        return str(path)

    return write


@pytest.fixture
def run_job(tmp_path, monkeypatch):
    """Measures a job and returns its results, once sure that each planned cell has just one."""

    def run(source, device="cpu", **settings):
        records = []

        def noted(record):
            records.append(record)
            return json_line(record)

        monkeypatch.setattr("nightbench.harness.run.json_line", noted)
        out = tmp_path / "out.jsonl"
        out.unlink(missing_ok=True)
        measure(Job(suite="ops", source=source, device=device, **settings), out)
        assert len([json.loads(line) for line in out.read_text().splitlines()]) == len(records)
        results = [record for record in records if isinstance(record, Result)]
        assert tuple(result.cell for result in results) == records[0].planned
        return results

    return run


@pytest.fixture
def run_cases(write_cases, run_job):
    """Measures cases that have one cell each, and returns the results by name."""
    return lambda source, **settings: {r.case: r for r in run_job(write_cases(source), **settings)}
