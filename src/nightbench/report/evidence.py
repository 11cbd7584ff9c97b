"""What an alert offers in support of an incident: the evidence, and a command that shows it."""

import shlex
from collections.abc import Sequence

from nightbench.records.environments import names_of
from nightbench.records.findings import Finding, Origin
from nightbench.records.findings import State as FindingState
from nightbench.records.incidents import Incident, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.packages import PACKAGES_PIN
from nightbench.records.reruns import Verdict
from nightbench.records.runs import MAIN
from nightbench.records.testing import TESTS_PIN
from nightbench.report.wording import (
    MAX_NAME_IN_HEADLINE,
    devices,
    listed_packages,
    measured_again,
    plural,
    short,
    shortened,
    some,
    worst_first,
)


def lines_for(incident: Incident) -> list[str]:
    """How sure it is, and what else changed."""
    findings = worst_first(incident.findings)
    lines = [f"Measured on {devices(incident)}."] if devices(incident) else []
    if incident.unmerged:
        lines.append("The culprit is unmerged: the tracked branch does not have it.")
    if rerun := next((f.rerun for f in findings if f.rerun), None):
        lines.append(f"{measured_again(rerun)}.")
    lines += _unknowns(incident, findings) + _of_tests(findings[0])
    if incident.kind == Kind.ENVIRONMENT and findings[0].runs:
        shown = "both commits, so no commit is to blame" if rerun and rerun.at_both else None
        lines.append(
            f"It has lasted {plural(findings[0].runs, 'run')}. The rerun shows it at "
            f"{shown or 'neither commit, so its cause is unknown'}."
        )
    elif rerun and rerun.at_both and not (incident.kind.is_failure or findings[0].guilty_packages):
        lines.append("The good commit is worse now too, so part of the change is no commit's.")
    if any(finding.metric == Metric.MEAN for finding in findings):
        lines.append(
            "A minority of calls got slower, which shows in the mean more than the median."
        )
    if findings[0].origin == Origin.DRIFT:
        lines.append("It rose gradually over many runs, so no single commit is named.")
    if findings[0].origin == Origin.NEW_SERIES and findings[0].verdict == Verdict.CONFIRMED:
        lines.append("The series has no earlier results, so the rerun alone compared the commits.")
    if findings[0].origin == Origin.REMAINDER:
        lines.append(
            "This is the part of a larger change that its first cause does not account for."
        )
    if (
        rerun
        and rerun.in_suite
        and rerun.verdict == Verdict.CONFIRMED
        and not _needs_its_suite(findings[0])
    ):
        lines.append("The case does not show it alone, only among the other cases of its suite.")
    if counted := next((f for f in findings if f.context.counts), None):
        several = len({f.series.case for f in findings}) > 1
        which = f" of {shortened(counted.series.case, MAX_NAME_IN_HEADLINE)}" if several else ""
        lines.append(f"Each call{which} does more: {some(counted.context.counts, 4)}.")
    if bisection := next((f.bisection for f in findings if f.bisection), None):
        suspects = bisection.suspects
        if len(suspects) > 1:
            ends = f"{short(suspects[0].sha)} to {short(suspects[-1].sha)}"
            lines.append(f"The cause is one of {len(suspects)} commits, {ends}.")
        if bisection.note:
            lines.append(f"Bisection: {bisection.note}.")
    if incident.kind in (Kind.ERROR, Kind.INCORRECT) and not any(f.last_good for f in findings):
        lines.append("It has never passed, so the fault may lie in the suite and not in a commit.")
    if len(findings[0].chart.past) == 1 and findings[0].verdict != Verdict.CONFIRMED:
        lines.append("Its baseline is a single run, which may have been a lucky one.")
    lines += _requirements(findings) + _environment(findings)
    if moved := list(dict.fromkeys(line for f in findings[:1] for line in f.context.controls)):
        lines.append(f"These moved too: {some(moved)}.")
    if len({f.series.case for f in findings}) > 1 and any(
        finding.context.everywhere for finding in findings
    ):
        lines.append("Nearly every case of the suite moved.")
    if incident.reason:
        lines.append(
            f"{'Was muted' if incident.state == State.OPEN else 'Note'}: {incident.reason}"
        )
    return lines


def _of_tests(finding: Finding) -> list[str]:
    lines, rerun = [], finding.rerun
    if rerun and rerun.company:
        lines.append(f"It passes alone, and fails in one process with: {some(rerun.company, 3)}.")
    if finding.kind == Kind.FLAKY and (record := finding.failure.record):
        lines.append(f"It has failed in {record[0]} of its last {plural(record[1], 'run')}.")
    if finding.is_failing_test and (sha := _tests_at(finding)):
        lines.append(
            f"The test is younger than that, so its version of {short(sha)} was run there."
        )
    return lines


def _tests_at(finding: Finding) -> str | None:
    return finding.rerun.span[1].get(TESTS_PIN) if finding.rerun and finding.rerun.span else None


def _needs_its_suite(finding: Finding) -> bool:
    return finding.series.whole_suite or (
        finding.kind == Kind.MISSING and not finding.series.is_test
    )


def _unknowns(incident: Incident, findings: Sequence[Finding]) -> list[str]:
    """What no measurement has shown yet."""
    worst, lines = findings[0], []
    unchecked = [each for each in findings if not each.culprit]
    if incident.culprit and unchecked:
        count = plural(len(unchecked), "series")
        lines.append(
            f"{count} changed in the same run, and no rerun has traced that to the culprit."
        )
    if worst.state != FindingState.UNEXPLAINED or worst.kind == Kind.FASTER or incident.culprit:
        return lines
    if worst.investigation.spans:
        seen = f"It has shown in {plural(worst.runs, 'run')}, and no rerun has settled it"
        lines.append(f"{seen}, so it is not known whether a commit caused it.")
    if worst.origin == Origin.NEW_SERIES:
        lines.append("Its benchmark changed too, so the earlier value may be that of other work.")
    return lines


def _requirements(findings: Sequence[Finding]) -> list[str]:
    """The packages that the culprit changes, and what trying them by themselves has shown."""
    bisections = (each.bisection for each in findings if each.bisection)
    if not (bisection := next((each for each in bisections if each.required), None)):
        return []
    changes, search = listed_packages(bisection.required, 8), bisection.packages
    lines = [f"The culprit's requirements change these packages: {changes}."]
    if search and search.culprits:
        which = "It comes with" if search.exact else "It comes with one of"
        lines.append(f"{which} {listed_packages(search.culprits, 8)}, with the code unchanged.")
    elif search and not search.note:
        lines.append("Their earlier versions make no difference.")
    elif search:
        lines.append(f"They were not shown to be the cause: {search.note}.")
    return lines


def _first_releases(findings: Sequence[Finding]) -> list[str]:
    """Where a search has gone on within an upgrade."""
    upgrades = {each.name: each for finding in findings for each in finding.context.packages}
    guilty = next(filter(None, (each.guilty_packages for each in findings)), ())
    return [
        f"It begins with {each.name} {each.new}, within the change from {whole.old} to {whole.new}."
        for each in guilty[:1]
        if (whole := upgrades.get(each.name, each)) != each
    ]


def _environment(findings: Sequence[Finding]) -> list[str]:
    """What else changed, and which of it was tested."""
    lines = []
    search = next(filter(None, (f.investigation.package_search for f in findings)), None)
    tested = {each.name for f in findings for each in f.context.packages} if search else set()
    tested -= {each.name for each in search.untested} if search else set()
    changed = list(dict.fromkeys(line for f in findings for line in f.context.environment))
    required = {each.name for f in findings if f.bisection for each in f.bisection.required}
    changed = [line for line in changed if line.partition(": ")[0] not in required]
    if search and search.culprits:
        lines += _first_releases(findings)
        changed = [line for line in changed if line.partition(": ")[0] not in tested]
        lines.append(
            f"The earlier versions of {plural(len(tested), 'changed package')} were tried."
        )
    if changed:
        lines.append(f"The environment changed too: {some(changed)}.")
    if search and len(search.culprits) > 1:
        together = "These must move together" if search.exact else "The cause is among these"
        lines.append(f"{together}: {listed_packages(search.culprits, 12)}.")
    if search and tested and not (search.culprits or search.note):
        lines.append("The earlier versions of the packages make no difference.")
    if not any(finding.verdict == Verdict.CONFIRMED for finding in findings):
        names = (line.partition(": ")[0] for line in changed if " → " in line)
        if untested := [name for name in names if name not in tested]:
            lines.append(f"Not tested: {some(untested)}.")
    if search and search.note:
        lines.append(f"The search among the packages fell short: {search.note}.")
    return lines


def reproduction(incident: Incident, one_machine: bool = True) -> str:
    """A command that shows the worst finding again, or "" if none is known to."""
    worst = worst_first(incident.findings)[0]
    if worst.metric == Metric.COMPILE:  # which `compare` does not measure
        return ""
    is_young = worst.is_failing_test and _tests_at(worst)  # The culprit lacks the test.
    if is_young or (worst.guilty_packages and not worst.first_bad.commit_sha):
        return f"nightbench bisect {incident.id}" if one_machine else ""
    if worst.verdict == Verdict.CONFIRMED:
        return _comparison(worst)
    # A failure that no commit was shown to cause is there whenever its commit is measured.
    fails = worst.kind in (Kind.INCORRECT, Kind.ERROR) and worst.verdict != Verdict.NOT_REPRODUCED
    ref = incident.ref or (worst.detected or worst.first_bad).commit_sha
    if not (fails and ref and one_machine):
        return ""
    only = ["--suite", _suite(worst), *_cases(worst)] if worst.series.is_test else []
    return shlex.join(["nightbench", "run", "--ref", ref, *only])


def _cases(finding: Finding) -> list[str]:
    company = finding.rerun.company if finding.rerun else ()
    return [f"--case={name}" for name in (*company, finding.series.case)]


def _comparison(finding: Finding) -> str:
    if not (finding.rerun and finding.rerun.span):
        return ""
    good, bad = finding.rerun.span
    if finding.guilty_packages:
        name, ends = MAIN, [short(finding.first_bad.commit_sha)] * 2
        for option, pins in (("--a-with", good), ("--b-with", bad)):
            ends += [word for each in pins[PACKAGES_PIN].split() for word in (option, each)]
    elif culprit := finding.culprit:
        name, ends = culprit.repository, [f"{short(culprit.sha)}~1", short(culprit.sha)]
    else:
        moved = [name for name in bad if good.get(name, bad[name]) != bad[name]]
        if len(moved) != 1:
            return ""
        name, ends = moved[0], [good[moved[0]], bad[moved[0]]]
    words = ["nightbench", "compare", *ends, "--suite", _suite(finding)]
    if name != MAIN:
        words += ["--repository", name]
    if not (finding.rerun.in_suite or _needs_its_suite(finding)):
        words += _cases(finding)
    if finding.worker:
        words += ["--worker", finding.worker]
    return shlex.join(words)


def _suite(finding: Finding) -> str:
    """Its plain name would select it in every environment."""
    return names_of(finding.series.suite)[1] if finding.context.spared else finding.series.suite
