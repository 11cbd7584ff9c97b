"""Naming the cases of script suites as their results are loaded."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping

from nightbench.records.short_names import Recorded, with_new_cases
from nightbench.warehouse.store import Connection, statement


def with_loaded_cases(
    db: Connection, project: str, suite: str, known: Mapping[str, str], passed_over: Collection[str]
) -> dict[str, str]:
    """The suite's `known` names, by recorded name, with one for each case that has none yet."""
    rows = db.execute(statement("script_cases"), {"project": project, "suite": suite}).fetchall()
    lives = [(Recorded.of(name, json.loads(details)), a, b) for name, a, b, details in rows]
    nights = {first for case, first, _ in lives if case.name not in known}
    names, final = dict(known), max((last for *_, last in lives), default=0)
    for night in sorted(nights | {final}):
        gone = defaultdict(list)
        for case, _, last in lives:
            if last < night:
                gone[last].append(case)
        present = [case for case, first, last in lives if first <= night <= last]
        latest_first = [gone[n] for n in sorted(gone, reverse=True)]
        # Cases that were first measured on an earlier night may have had other recorded names.
        is_current = any(last == final for _, first, last in lives if first == night)
        beside = passed_over if is_current or night == final else ()
        names = with_new_cases(names, present, latest_first, beside)
    return names
