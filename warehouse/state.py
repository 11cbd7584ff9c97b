"""What cannot be derived from the runs: incidents, names, what git knows, and stage times.

Each is a JSON file in the home folder, and its table only mirrors it for SQL. So the warehouse
holds nothing that a rebuild could lose.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from nightbench.artifacts import StageTimes, stages_path
from nightbench.config import Config
from nightbench.home import Home, adapter, load, load_readable, save
from nightbench.records import FORMAT_VERSION
from nightbench.records.aliases import Alias
from nightbench.records.incidents import Backlog, Incident
from nightbench.records.runs import Placement, Ref
from nightbench.warehouse.aliases import ShortNames, follow_aliases
from nightbench.warehouse.batch import naive_utc
from nightbench.warehouse.case_names import with_loaded_cases
from nightbench.warehouse.loader import insert
from nightbench.warehouse.store import Connection


@dataclass(frozen=True)
class _Commits:
    commits: Sequence[Placement] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Refs:
    refs: Sequence[Ref] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Incidents:
    incidents: Sequence[Incident] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Aliases:
    aliases: Sequence[Alias] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class _Names:
    short_names: ShortNames = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


def mirror_state(db: Connection, home: Home) -> None:
    write_placements(db, home, read_placements(home))
    write_refs(db, home, read_refs(home))
    write_incidents(db, home, read_incidents(home))
    write_aliases(db, home, read_aliases(home))
    mirror_stage_times(db, home, (night.name for night in home.root.glob("nights/*")))


def mirror_stage_times(db: Connection, home: Home, night_ids: Iterable[str]) -> None:
    paths = (path for each in night_ids if (path := stages_path(home, each)).exists())
    nights = list(load_readable(paths, StageTimes))
    ids = [night.night_id for night in nights]
    db.execute("DELETE FROM stages WHERE night_id IN (SELECT unnest(?::VARCHAR[]))", [ids])
    rows = [
        {"project": night.project, "night_id": night.night_id}
        | vars(time)
        | {"started_at": naive_utc(time.started_at)}
        for night in nights
        for time in night.times
    ]
    insert(db, "stages", rows)


def read_aliases(home: Home) -> Sequence[Alias]:
    path = home.state / "aliases.json"
    return load(path, _Aliases).aliases if path.exists() else ()


def write_aliases(db: Connection, home: Home, aliases: Sequence[Alias]) -> None:
    """Store the aliases and apply them. Call it after a load too, to cover the new series."""
    follow_aliases(db, aliases, read_short_names(home))
    save(home.state / "aliases.json", _Aliases(list(aliases)))
    db.execute("DELETE FROM aliases")
    insert(db, "aliases", [vars(alias) for alias in aliases])


def read_short_names(home: Home) -> ShortNames:
    path = home.state / "names.json"
    return load(path, _Names).short_names if path.exists() else {}


def name_cases(
    db: Connection, home: Home, project: str, passed_over: Mapping[str, Collection[str]]
) -> None:
    """Give a short name to each case that has none yet. `write_aliases` then applies them.

    `passed_over` has, for each script suite, the cases that its latest night did not measure.
    """
    stored = read_short_names(home)
    known = stored.get(project, {})
    ours = {
        suite: with_loaded_cases(db, project, suite, known.get(suite, {}), others)
        for suite, others in passed_over.items()
    }
    if ours:
        save(home.state / "names.json", _Names({**stored, project: {**known, **ours}}))


def read_placements(home: Home) -> Sequence[Placement]:
    path = home.state / "commits.json"
    return load(path, _Commits).commits if path.exists() else ()


def write_placements(db: Connection, home: Home, placements: Sequence[Placement]) -> None:
    save(home.state / "commits.json", _Commits(list(placements)))
    db.execute("DELETE FROM commits")
    insert(db, "commits", [vars(placement) for placement in placements])


def read_refs(home: Home) -> Sequence[Ref]:
    path = home.state / "refs.json"
    return load(path, _Refs).refs if path.exists() else ()


def write_refs(db: Connection, home: Home, refs: Sequence[Ref]) -> None:
    save(home.state / "refs.json", _Refs(list(refs)))
    db.execute("DELETE FROM refs")
    insert(db, "refs", [vars(ref) for ref in refs])


def read_backlog(home: Home, project: str) -> Backlog:
    path = home.state / f"backlog-{project}.json"
    return load(path, Backlog) if path.exists() else Backlog()


def write_backlog(home: Home, project: str, backlog: Backlog) -> None:
    save(home.state / f"backlog-{project}.json", backlog)


def read_incidents(home: Home) -> Sequence[Incident]:
    path = home.state / "incidents.json"
    return load(path, _Incidents).incidents if path.exists() else ()


def write_incidents(db: Connection, home: Home, incidents: Sequence[Incident]) -> None:
    save(home.state / "incidents.json", _Incidents(list(incidents)))
    db.execute("DELETE FROM incident_records")
    dump = adapter(Incident).dump_json
    insert(db, "incident_records", [{"record": dump(each).decode()} for each in incidents])


def with_config_aliases(config: Config, home: Home) -> list[Alias]:
    """The stored aliases, with this project's as its config now gives them."""
    ours = [
        Alias(project=config.project, old_name=old, new_name=new, from_config=True)
        for old, new in config.aliases.items()
    ]
    others = [
        alias
        for alias in read_aliases(home)
        if alias.project != config.project
        or not (alias.from_config or alias.old_name in config.aliases)
    ]
    return [*others, *ours]
