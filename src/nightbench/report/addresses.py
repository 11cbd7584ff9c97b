"""Where things are in the report. Emails link here, so an address never changes."""

import hashlib
from urllib.parse import urlencode

from nightbench.records.environments import split_suite
from nightbench.records.findings import Series
from nightbench.records.runs import Run


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def case_key(project: str, suite: str, device: str, case: str, backend: str) -> str:
    """Names one page, which has every clock and version of a case on one backend."""
    return _key(project, suite, device, case, backend)


def key_of(project: str, series: Series) -> str:
    return case_key(project, series.suite, series.device, series.case, series.backend)


def case_page(key: str) -> str:
    return f"series.html#{key}"


def series_page(project: str, series: Series) -> str:
    return "tests.html" if series.is_test else case_page(key_of(project, series))


def incident_page(incident_id: str) -> str:
    return f"incidents/{incident_id}.html"


def run_page(run_id: str) -> str:
    return f"runs/{_key(run_id)}.html"


def compare_page(project: str, **sides: str) -> str:
    """Side A has the point `a`, the device `a_on` and the environment `a_in`. B is alike."""
    return f"compare.html?{urlencode({'project': project, **sides})}"


def compare_run_page(run: Run) -> str:
    _, environment = split_suite(run.suite)
    return compare_page(run.project, b=f"run:{run.run_id}", b_on=run.device, b_in=environment)


def runs_key(project: str, suite: str, device: str) -> str:
    """Names the list of runs that a suite's series share."""
    return f"runs-{_key(project, suite, device)}"


def sweep_key(first_case_key: str, param: str) -> str:
    return _key(first_case_key, param)


def patch_name(incident_id: str) -> str:
    return f"revert-{incident_id}.patch"
