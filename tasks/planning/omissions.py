"""What was left out, in the terms that people know."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from nightbench.home import Home
from nightbench.records.aliases import shown_name
from nightbench.records.plans import KnownSuite, LeftOut, Omission
from nightbench.records.runs import SET_ASIDE, Night
from nightbench.warehouse.state import read_short_names


def as_shown(home: Home, night: Night, left_out: Iterable[LeftOut]) -> list[LeftOut]:
    shown = naming(home, night)
    return [replace(each, cases=shown(each.suite, each.cases)) for each in left_out]


def naming(home: Home, night: Night) -> Callable[[str, Iterable[str]], tuple[str, ...]]:
    """Gives the names that people see, for a suite and recorded names."""
    short = read_short_names(home).get(night.project, {})
    return lambda suite, names: tuple(
        shown_name(n, night.aliases, short.get(suite, {})) for n in names
    )


def with_note(left_out: LeftOut, note: str) -> LeftOut:
    """`note` is that of the suite's run, which may have set it aside."""
    if not note.startswith(SET_ASIDE):
        return left_out
    return replace(left_out, why=Omission.SET_ASIDE, detail=note.partition(": ")[2])


def unselected(
    known: Iterable[KnownSuite], wanted: Mapping[tuple[str, str], KnownSuite]
) -> Iterator[LeftOut]:
    """The suites and cases that the user's filter has taken away."""
    for suite in known:
        kept = {case.name for case in wanted[suite.key].cases} if suite.key in wanted else set()
        cases = tuple(case.name for case in suite.cases if case.name not in kept)
        if cases or suite.key not in wanted:
            yield LeftOut(
                worker=suite.worker, suite=suite.suite, cases=cases, why=Omission.SELECTION
            )
