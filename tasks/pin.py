"""The pin stage: decide the commits and the cases that a night measures."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from nightbench.artifacts import cases_path, copy_cases, plan_path, read_night
from nightbench.config import Config
from nightbench.config.suites import PinnedSuite
from nightbench.home import Home, save
from nightbench.records import NightbenchError, PermanentError
from nightbench.records.plans import Selection
from nightbench.records.runs import MAIN, Night, Pins, Purpose
from nightbench.tasks.execution.branches import Branches, is_listed
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.suites import kind_of

log = logging.getLogger(__name__)


def new_night_id() -> str:
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"


def pin(
    config: Config,
    home: Home,
    night_id: str,
    ref: str | None = None,
    purpose: Purpose = "night",
    fallbacks: Pins | None = None,
    dag_run: str | None = None,
    selection: Selection = Selection(),
    resume: bool = False,
) -> Night:
    """Resolve every ref, and plan a night. One that is already pinned stays as it is.

    `ref` replaces the tracked ref of the main repository. `fallbacks` gives, by repository, a
    commit to use if its tracked ref does not exist. `resume` continues an interrupted night.
    """
    if plan_path(home, night_id).exists():
        return read_night(home, night_id)
    if ref and not config.repository:
        raise PermanentError(f"cannot measure {ref!r}: the config has no [repository]")
    refs = {name: repository.ref for name, repository in config.all_repositories.items()}
    mirrors = {name: Mirror.of(config, home, name) for name in refs}
    for mirror in mirrors.values():
        mirror.update()

    def resolve(name: str, wanted: str) -> str:
        try:
            return mirrors[name].resolve(wanted)
        except NightbenchError:
            if fallbacks and name in fallbacks and wanted == refs[name]:
                return fallbacks[name]
            raise

    tips = {name: resolve(name, wanted) for name, wanted in refs.items()}
    pins = tips | ({MAIN: mirrors[MAIN].resolve(ref)} if ref else {})
    tracked = branch = fork = None
    if config.repository and (ref or purpose != "passing"):
        branches = Branches(mirrors[MAIN])
        tracked = branches.name_of(config.repository.ref)
    if ref:
        fork, named = mirrors[MAIN].forked_from(pins[MAIN], tips[MAIN]), branches.name_of(ref)
        # If it has no commits of its own, a backfill of it fills in the tracked branch, and it may
        # even be that branch, where the config gives it no name.
        is_apart = fork or (purpose != "backfill" and (tracked or _is_listed(config, named)))
        if named and named != tracked and is_apart:
            branch, fork = named, branches.fork(pins[MAIN], tips[MAIN])

    case_pins = {}
    for name, suite in config.suites.items():
        if (path := kind_of(suite).pinned_path()) is None:
            continue
        if suite.needs_repository or (kind_of(suite).in_repository and config.repository):
            source = suite.repository_name
            cases_ref = suite.ref if isinstance(suite, PinnedSuite) else None
            case_pins[name] = resolve(source, cases_ref) if cases_ref else tips[source]
            # A release branch may lack what the tracked branch's benchmarks have come to call.
            runs_its_own = source == MAIN and not cases_ref and _is_listed(config, branch)
            if runs_its_own and mirrors[MAIN].git("ls-tree", pins[MAIN], "--", path):
                case_pins[name] = pins[MAIN]
        else:
            copy_cases(config.folder / path, cases_path(home, night_id) / name, name)

    from nightbench.warehouse.state import with_config_aliases  # DuckDB is slow to import

    night = Night(
        night_id=night_id,
        project=config.project,
        purpose=purpose,
        ref=ref or refs.get(MAIN),
        started_at=datetime.now(UTC),
        pins=pins,
        branch_tip=tips.get(MAIN),
        tracked_branch=tracked,
        branch=branch,
        forked_from=fork,
        case_pins=case_pins,
        cases_of=night_id,
        recipe=config.digest,
        aliases=tuple(a for a in with_config_aliases(config, home) if a.project == config.project),
        assignments=tuple((w, suite) for w in config.workers for suite in config.suites_of(w)),
        dag_run=dag_run,
    )
    if purpose == "night":
        from nightbench.tasks.planning.nights import planned

        night = planned(config, home, night, selection, resume)
    save(plan_path(home, night_id), night)
    for name, sha in pins.items() if purpose != "passing" else ():
        log.info("Pinned %s at %s", config.project if name == MAIN else name, sha)
        if mirrors[name].has_uncommitted_changes():
            log.warning("%s has uncommitted changes, which are not measured", mirrors[name].url)
    return night


def _is_listed(config: Config, branch: str | None) -> bool:
    return bool(branch and config.repository and is_listed(branch, config.repository.branches))


@contextmanager
def temporary_night(
    config: Config, home: Home, fallbacks: Pins | None = None, ref: str | None = None
) -> Iterator[Night]:
    """A pinned night for temporary runs, which do not enter the history. It is deleted after."""
    night_id = new_night_id()
    try:
        yield pin(config, home, night_id, ref, "passing", fallbacks)
    finally:
        shutil.rmtree(home.night(night_id), ignore_errors=True)
