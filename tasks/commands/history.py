"""Changes to the stored history that are not part of a night."""

from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.aliases import Alias
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.load import load_runs, log_failures, place_commits, store_refs
from nightbench.warehouse import state
from nightbench.warehouse.aliases import overlap, projects_with
from nightbench.warehouse.importing.stored import load_stored_imports
from nightbench.warehouse.queries.runs import count_results
from nightbench.warehouse.store import reading, writing


def rebuild(home: Home) -> int:
    """Rebuild the warehouse from the raw runs, imports and state. Returns the results loaded."""
    if not any(folder.exists() for folder in (home.runs, home.imports)):
        raise NightbenchError(f"there are no runs or imports in {home.root} to rebuild from")
    with writing(home, anew=True) as db:
        load_runs(db, home)
        load_stored_imports(db, home)
        log_failures(db, home)
        state.mirror_state(db, home)
        return count_results(db)


def follow_config(config: Config, home: Home) -> None:
    """Apply the config's aliases and its repository's ancestry to what was just imported."""
    with writing(home) as db:
        state.write_aliases(db, home, state.with_config_aliases(config, home))
        if config.repository:
            mirror = Mirror.of(config, home)
            mirror.update()
            tip = mirror.resolve(config.repository.ref)
            place_commits(db, config, home, tip)
            store_refs(db, config, home, tip, Branches(mirror).name_of(config.repository.ref))


def set_alias(home: Home, old: str, new: str | None, project: str | None) -> None:
    """Continue the history of the case `old` as `new`. With `new` None, remove the alias."""
    with reading(home) as db:
        projects = [each for each in projects_with(db, old) if project in (None, each)]
    if not projects:
        raise NightbenchError(f"the history has no case {old!r}")
    with writing(home) as db:
        aliases = state.read_aliases(home)
        kept = [each for each in aliases if each.old_name != old or each.project not in projects]
        added = [Alias(project=each, old_name=old, new_name=new) for each in projects if new]
        state.write_aliases(db, home, [*kept, *added])
        if new and (case := overlap(db)):
            raise NightbenchError(
                f"{old!r} and {case!r} were measured side by side: they are two cases"
            )
