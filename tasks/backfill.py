"""Measuring many past commits. Each is a night of its own, and the last is judged for them all."""

from dataclasses import replace

from nightbench.config import Config
from nightbench.home import Home, load, save
from nightbench.records import NightbenchError
from nightbench.records.runs import MAIN, Night, Run
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.papers import plan_path, read_night
from nightbench.tasks.pin import pin
from nightbench.warehouse.result_file import MANIFEST_NAME


def plan_backfill(
    config: Config, home: Home, night_id: str, span: str, every: int = 1
) -> list[Night]:
    """The commits after A up to B, along first parents, but for those that are measured already."""
    start, dots, end = span.partition("..")
    if not dots or not start or end.startswith("."):
        raise NightbenchError(f"{span!r} is no range: write it as A..B, such as v1.0..main")
    end = end or (config.repository.ref if config.repository else span)
    last = pin(config, home, night_id, end, "backfill")
    if last.backfill is None:
        mirror = Mirror.of(config, home)
        shas = list(mirror.between(mirror.resolve(start), last.pins[MAIN], first_parent=True))
        if not shas:
            raise NightbenchError(f"there are no commits in {span}: put the older one first")
        measured = _measured(home, config.project)
        earlier = []
        for n, sha in enumerate(shas[::-every][:0:-1]):
            if lacking := tuple(each for each in last.assignments if (sha, *each) not in measured):
                pins = {**last.pins, MAIN: sha}
                night = replace(last, night_id=f"{night_id}-{n:04}", ref=sha, pins=pins)
                save(
                    plan_path(home, night.night_id),
                    replace(night, assignments=lacking, backfill=()),
                )
                earlier.append(night.night_id)
        last = replace(last, backfill=tuple(earlier))
        save(plan_path(home, night_id), last)
    return [*(read_night(home, each) for each in last.backfill or ()), last]


def _measured(home: Home, project: str) -> set[tuple[str | None, str | None, str]]:
    """From the stored runs, since a backfill that was interrupted has loaded none of its own."""
    runs = (load(path, Run) for path in home.runs.glob(f"*/{MANIFEST_NAME}"))
    return {
        (r.commit_sha, r.worker, r.suite) for r in runs if r.project == project and not r.failure
    }
