"""Work that every in-process night would repeat with the same result, done once for each process.

The real code computes each result. Tests that start `nightbench` as a program use none of this.
"""

import functools
import shutil
import sys
from contextlib import contextmanager, suppress

import duckdb
import typer.testing

from nightbench import home as homes
from nightbench.checks import quality
from nightbench.harness.environment.machine import describe
from nightbench.records.results import json_line
from nightbench.tasks.execution import runtime
from nightbench.tasks.execution.packages import environment
from nightbench.warehouse import schema, store

DESCRIBE_CPU = (sys.executable, "-P", "-m", "nightbench.harness.environment.machine", "cpu")
# Leaves an engine as it was before a load. It fails on one whose settings a user's query locked.
RESET_ENGINE = """
    DETACH DATABASE IF EXISTS history;
    RESET memory_limit; RESET temp_directory; RESET preserve_insertion_order
"""


def validate_each_frame_once(patch):
    """Great Expectations takes a third of a second, however small the frame."""
    expect, outcomes = quality._expect, {}

    def remembered(frame):
        key = repr(frame.to_dict("list"))
        if key not in outcomes:
            outcomes[key] = list(expect(frame))
        return outcomes[key]

    patch.setattr(quality, "_expect", remembered)


def reuse_duckdb_engines(patch):
    """A night starts ten engines. The warehouse is still attached and detached each time."""
    start, idle = store._start_engine, []

    @contextmanager
    def lent():
        engine = idle.pop() if idle else start()
        try:
            with engine.cursor() as connection:
                yield connection
            with suppress(duckdb.Error):
                engine.execute(RESET_ENGINE)
                idle.append(engine)
        finally:
            if engine not in idle:
                engine.close()

    patch.setattr(store, "_start_engine", lent)


def create_the_schema_once(patch, home):
    """A new warehouse starts as a copy of an empty one. Its migrations take a sixth of a second."""
    attached, migrate = store._attached, schema.update
    with store.writing(home):
        known = len(schema.migrations())

    def copied_if_new(path, options):
        if "READ_ONLY" not in options and not path.exists():
            shutil.copyfile(home.warehouse, path)
        return attached(path, options)

    patch.setattr(store, "_attached", copied_if_new)
    patch.setattr(schema, "update", lambda db, version: migrate(db, version or known))


def leave_writes_to_the_page_cache(patch):
    """A night flushes a hundred files to the disk, which only a loss of power could tell."""
    patch.setattr(homes, "_sync", lambda path: None)


def stage_the_harness_once(patch, home):
    """Otherwise each project copies it, and compiles its copy."""
    staged = functools.cache(functools.partial(runtime.stage_harness, home))
    patch.setattr(runtime, "stage_harness", lambda _: staged())


def describe_the_cpu_in_process(patch):
    """Otherwise each night starts a Python or two only to read /proc/cpuinfo."""
    run = runtime.Host.run

    def run_or_describe(host, command):
        if tuple(command.command) != DESCRIBE_CPU:
            return run(host, command)
        command.log.write_text(json_line(describe("cpu")))
        return 0

    patch.setattr(runtime.Host, "run", run_or_describe)


def build_the_command_line_once(patch):
    """Typer's test runner would read the signature of every command for each call."""
    patch.setattr(typer.testing, "_get_command", functools.cache(typer.testing._get_command))


def list_our_own_packages_once(patch):
    """Otherwise each night starts a Python to look at the tests' own environment."""
    look, found = environment.inventory_of, []

    def remembered(home, runtime):
        if runtime.python != sys.executable:
            return look(home, runtime)
        found[:] = found or [look(home, runtime)]
        return found[0]

    patch.setattr(environment, "inventory_of", remembered)
