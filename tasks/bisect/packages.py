"""The second half of the bisect stage: which changed package caused what no commit did."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from nightbench.checks.investigation.bisection import Search
from nightbench.records.findings import Finding
from nightbench.records.packages import PACKAGES_PIN, PackageChange, PackageSearch, as_pin
from nightbench.records.reruns import Verdict
from nightbench.records.runs import Pins
from nightbench.tasks.bisect.package_steps import Step, steps_to_undo
from nightbench.tasks.bisect.probing import NoVerdict, Prober
from nightbench.tasks.confirm import rerun, round_of, sampler_for
from nightbench.tasks.execution.package_overlay import Unavailable
from nightbench.tasks.execution.paired_runs import Sampler
from nightbench.tasks.execution.suite_runner import SuiteRunner

log = logging.getLogger(__name__)


def search_packages(
    runner: SuiteRunner, findings: Sequence[Finding], deadline: float
) -> list[Finding]:
    """The findings, each with its search where packages changed and no commit was shown guilty."""
    done, groups = list(findings), defaultdict(list)
    for n, each in enumerate(findings):
        if each.may_blame_a_package and each.series.suite in runner.config.suites:
            pins = tuple(pins_of(runner, each).items())
            groups[round_of(each), each.series.suite, pins, each.context.packages].append(n)
    for (*_, pins, changes), places in sorted(groups.items(), key=lambda each: each[0][0]):
        group = [findings[n] for n in places]
        log.info("Measuring %d series with %d packages as they were", len(group), len(changes))
        with closing(sampler_for(runner, group, deadline)) as sampler:
            searched = _search(sampler, dict(pins), changes, group, deadline)
        for n, finding in zip(places, searched, strict=True):
            done[n] = finding
    return done


def pins_of(runner: SuiteRunner, finding: Finding) -> Pins:
    """The commits at which packages are compared: those at which the finding first showed."""
    return {name: finding.first_bad.pins.get(name, sha) for name, sha in runner.night.pins.items()}


def _search(
    sampler: Sampler,
    pins: Pins,
    changes: Sequence[PackageChange],
    findings: Sequence[Finding],
    deadline: float,
) -> list[Finding]:
    try:
        steps, note = steps_to_undo(sampler.runner, changes, deadline)
    except Unavailable as error:
        steps, note = [], str(error)
    tested = {each.name for step in steps for each in step}
    untested = tuple(each for each in changes if each.name not in tested)
    if not steps:
        return [
            f.with_package_search(PackageSearch(untested=untested, note=note)) for f in findings
        ]
    good, bad = _after(pins, steps, 0), _after(pins, steps, len(steps))
    answers = rerun(sampler, good, bad, findings, same_cases=True)
    confirmed = {
        n: finding.with_rerun(answer)
        for n, (finding, answer) in enumerate(zip(findings, answers, strict=True))
        if answer.verdict == Verdict.CONFIRMED
    }
    prober, done = Prober(sampler, findings), []
    for n, (finding, answer) in enumerate(zip(findings, answers, strict=True)):
        if n in confirmed:
            search = replace(_bisect(prober, pins, steps, confirmed[n]), untested=untested)
            done.append(confirmed[n].with_package_search(search))
        elif answer.verdict == Verdict.NOT_REPRODUCED or answer.at_both:
            done.append(finding.with_package_search(PackageSearch(untested=untested, note=note)))
        else:
            unsure = f"the rerun with the earlier versions was inconclusive, as {answer.note}"
            done.append(finding.with_package_search(PackageSearch(untested=untested, note=unsure)))
    return _checked(sampler, pins, steps, done, findings)


def _after(pins: Pins, steps: Sequence[Step], taken: int) -> Pins:
    """With so many steps of the upgrade taken, and the rest undone."""
    return {**pins, PACKAGES_PIN: as_pin(each for step in steps[taken:] for each in step)}


def _bisect(prober: Prober, pins: Pins, steps: Sequence[Step], finding: Finding) -> PackageSearch:
    """The steps are searched as a line of commits would be."""
    search, note = Search({str(n): [str(n - 1)] for n in range(1, len(steps) + 1)}), ""
    while taken := search.next():
        bad, _, why = prober.judge(finding, _after(pins, steps, int(taken)))
        note = why or note
        if why == NoVerdict.OUT_OF_TIME:
            break
        search.record(taken, bad)
    first, last = int(search.suspects[0]) - 1, int(search.suspects[-1])
    return _between(steps, first, last, note)


def _between(steps: Sequence[Step], first: int, last: int, note: str) -> PackageSearch:
    return PackageSearch(
        culprits=tuple(each for step in steps[first:last] for each in step),
        exact=last - first == 1,
        good=_after({}, steps, first)[PACKAGES_PIN],
        bad=_after({}, steps, last)[PACKAGES_PIN],
        note="" if last - first == 1 else note,
    )


def _checked(
    sampler: Sampler,
    pins: Pins,
    steps: Sequence[Step],
    findings: Sequence[Finding],
    unsearched: Sequence[Finding],
) -> list[Finding]:
    """Noise can lead a search astray, so its step must also show the finding in a rerun.

    That is tried first with only the step undone, which is the shortest way to reproduce it.
    """
    done, groups = list(findings), defaultdict(list)
    for n, each in enumerate(findings):
        if (search := each.investigation.package_search) and search.exact:
            groups[search].append(n)
    for search, places in groups.items():
        for tried in dict.fromkeys([replace(search, good=as_pin(search.culprits), bad=""), search]):
            good, bad = ({**pins, PACKAGES_PIN: pin} for pin in (tried.good, tried.bad))
            answers = rerun(sampler, good, bad, [findings[n] for n in places]) if places else []
            shown = [
                n for n, a in zip(places, answers, strict=True) if a.verdict == Verdict.CONFIRMED
            ]
            for n in shown:
                done[n] = findings[n].with_package_search(tried)
            places = [n for n in places if n not in shown]
        note = f"the search led to {search.culprits[0]}, which a rerun did not confirm"
        whole = replace(_between(steps, 0, len(steps), note), untested=search.untested)
        cleared = PackageSearch(untested=search.untested, note=note)
        for n in places:
            if len(steps) > 1:
                done[n] = findings[n].with_package_search(whole)
            else:  # That was the first rerun over again.
                done[n] = unsearched[n].with_package_search(cleared)
    return done
