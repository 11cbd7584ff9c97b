"""The search among packages: for the guilty upgrade, and then for its first bad release."""

from collections.abc import Sequence

from nightbench.checks.investigation.candidates import Packages, Releases
from nightbench.checks.investigation.lab import Lab, OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.search import OUT_OF_TIME, Found, Search, by_span

UNSETTLED = "the releases between these could not all be told apart"


def search_packages(
    lab: Lab, reruns: Reruns, packages: Packages, searches: Sequence[Found]
) -> None:
    """An upgrade stays guilty as a whole if its releases show no more."""
    Search(reruns, packages).run(searches)
    for span, group in by_span([(each, each.span) for each in searches if each.culprit]):
        suite, upgrade = group[0].finding.series.suite, group[0].culprit
        try:
            between = lab.releases(suite, packages.pins, packages.all_in(span))
        except OutOfTime:
            between = None
        for each in group:
            each.culprit, each.note = None, "" if between is not None else OUT_OF_TIME
        if between:
            Search(reruns, Releases(span, between)).run(group)
        for each in group:
            if between and not each.culprit:
                each.note = OUT_OF_TIME if each.resume else UNSETTLED
            each.culprit = each.culprit or upgrade
            each.likely, each.resume, each.misled = None, None, False
