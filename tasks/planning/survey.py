"""What is known of each suite's cases: their costs, their code, and when they were measured."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nightbench.config import Config
from nightbench.config.suites import TestsSuite
from nightbench.home import Home
from nightbench.records import PermanentError
from nightbench.records.aliases import all_names
from nightbench.records.environments import names_of
from nightbench.records.names import selects
from nightbench.records.plans import KnownCase, KnownSuite, Selection
from nightbench.records.results import FILES, SECONDS, Result
from nightbench.records.runs import Night
from nightbench.tasks.execution.suites import kind_of
from nightbench.warehouse.result_file import ResultFile

log = logging.getLogger(__name__)


def known_suites(config: Config, home: Home, night: Night) -> list[KnownSuite]:
    """One for each suite on each of its workers."""
    stored = {each.key: each for each in _stored(home, night)}
    found = []
    for worker in config.workers:
        for name in config.suites_of(worker):
            suite, shard = config.suites[name], config.shard_of(worker, name)
            known = stored.get((worker, name), KnownSuite(worker=worker, suite=name))
            # The config may have changed since.
            cases = (c for c in known.cases if not shard or shard.owns(c.name))
            kind = kind_of(suite)
            found.append(
                replace(
                    known,
                    cases=tuple(each for each in cases if selects(suite.cases, each.name)),
                    divisible=kind.divisible,
                    lists_cases=kind.lists_cases,
                    has_tests=isinstance(suite, TestsSuite),
                )
            )
    return found


def _stored(home: Home, night: Night) -> list[KnownSuite]:
    if not home.warehouse.exists():
        return []
    from nightbench.warehouse.queries import planning  # DuckDB is slow to import
    from nightbench.warehouse.store import reading

    try:
        with reading(home) as db:
            return planning.known_suites(db, night.project, night.branch)
    except Exception as error:  # What is measured now can be loaded once it is repaired.
        log.warning("The plan cannot use earlier runs: %s", error)
        return []


def with_run(known: KnownSuite, found: ResultFile, seconds: float | None) -> KnownSuite:
    """With what one more run has shown. That run took `seconds`, unless it had company."""
    by_case = defaultdict[str, list[Result]](list)
    for result in found.results:
        by_case[result.case].append(result)
    cases = {each.name: each for each in known.cases}
    cases |= {name: KnownCase(name=name) for name in found.header.left_out if name not in cases}
    shown = [_as_measured(cases.get(name, KnownCase(name=name)), by_case[name]) for name in by_case]
    known = replace(known, cases=tuple((cases | {each.name: each for each in shown}).values()))
    if seconds is None:
        return known
    if not found.header.stopped:
        known = replace(known, rest=replace(known.rest, seconds=seconds))
    return replace(known, startup_s=max(seconds - sum(each.seconds or 0 for each in shown), 0))


def _as_measured(case: KnownCase, results: Sequence[Result]) -> KnownCase:
    """A command's `details` may hold anything, but its cases are never chosen one by one."""
    seconds = (r.details.get(SECONDS, r.duration_us and r.duration_us / 1e6) for r in results)
    files = (each.details.get(FILES) for each in results)
    return replace(
        case,
        seconds=sum(each for each in seconds if isinstance(each, float)),
        files=tuple({str(f) for each in files if isinstance(each, list) for f in each})
        or case.files,
        kernels=tuple({kernel.name for each in results for kernel in each.kernels}) or case.kernels,
    )


def patterns_of(selection: Selection, night: Night) -> tuple[str, ...]:
    """With the names that its cases are recorded under."""
    return tuple(sorted({n for each in selection.cases for n in all_names(each, night.aliases)}))


def require_suites(config: Config, names: Iterable[str]) -> None:
    if unknown := {*names} - {name for suite in config.suites for name in names_of(suite)}:
        known = ", ".join(config.suites)
        raise PermanentError(f"there is no suite {min(unknown)!r}: the config has {known}")


def selected(
    suites: Iterable[KnownSuite], names: Sequence[str], patterns: Sequence[str]
) -> list[KnownSuite]:
    """Those of these names, each with the known cases that match the patterns."""
    named = [each for each in suites if not names or {*names} & {*names_of(each.suite)}]
    narrowed = [
        replace(each, cases=tuple(case for case in each.cases if selects(patterns, case.name)))
        for each in named
    ]
    # If no known case matches, the one that is meant may be new in any suite.
    is_found = any(each.cases for each in narrowed)
    return [
        new
        for old, new in zip(named, narrowed, strict=True)
        if new.cases or not (old.cases and is_found)
    ]
