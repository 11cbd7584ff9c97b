"""What a search adds to a finding, among commits and among packages."""

from dataclasses import replace

from nightbench.checks.investigation.candidates import Commits, Packages
from nightbench.checks.investigation.search import Found
from nightbench.records.findings import Finding
from nightbench.records.packages import PackageSearch
from nightbench.records.reruns import Bisection, Probe, Rerun, Verdict


def with_commits(found: Found, commits: Commits) -> Finding:
    culprit = commits.commit(found.culprit) if found.culprit and not found.resume else None
    suspects = (culprit,) if culprit else commits.all_in(found.likely or found.span)
    earlier = found.finding.bisection or Bisection(suspects=suspects)
    probes = (
        Probe(commit=commits.commit(step), verdict=str(side), values=values)
        for step, side, values in found.probes
    )
    bisection = Bisection(
        suspects=min(suspects, earlier.suspects, key=len) if found.resume else suspects,
        culprit=culprit,
        probes=(*earlier.probes, *probes),
        note=found.note,
        resume=found.resume,
        required=commits.lab.required(found.finding.series.suite, found.span) if culprit else (),
    )
    finding = _with_rerun(found).knowing(bisection=bisection)
    return finding if bisection.resume == earlier.resume else finding.knowing(stalled=0)


def with_packages(found: Found, packages: Packages) -> Finding:
    return _with_rerun(found).knowing(package_search=_search_of(found, packages))


def with_requirements(finding: Finding, search: PackageSearch) -> Finding:
    """The commit stays its culprit, whichever of the packages that it changes has done it."""
    assert finding.bisection
    return finding.knowing(bisection=replace(finding.bisection, packages=search))


def among_required(found: Found, packages: Packages) -> PackageSearch:
    """A package is named only if it accounts for most of what the commit does."""
    assert found.finding.rerun
    if abs(found.rerun.size) < abs(found.finding.rerun.size) / 2:
        return PackageSearch(untested=packages.untested, note="they account for under half of it")
    return _search_of(found, packages)


def _search_of(found: Found, packages: Packages) -> PackageSearch:
    return PackageSearch(
        culprits=packages.all_in(found.likely or found.span),
        exact=found.culprit is not None,
        untested=packages.untested,
        note=found.note,
        finished=found.culprit is not None or not found.resume,
    )


def cleared(answer: Rerun, packages: Packages) -> PackageSearch:
    is_clear = answer.verdict == Verdict.NOT_REPRODUCED or answer.at_both
    unsure = f"the rerun with the earlier versions was inconclusive, as {answer.remark}"
    return PackageSearch(untested=packages.untested, note=packages.note if is_clear else unsure)


def without_packages(finding: Finding, answer: Rerun, packages: Packages) -> Finding:
    """After a rerun with the earlier versions has not shown it gone."""
    if (earlier := finding.investigation.package_search) and earlier.culprits:
        return finding.knowing(package_search=replace(earlier, finished=True))
    return finding.knowing(package_search=cleared(answer, packages))


def _with_rerun(found: Found) -> Finding:
    """An explanation is of the two ends that it profiled."""
    finding = found.finding
    is_same = finding.rerun and finding.rerun.span == found.span
    return finding.knowing(rerun=found.rerun, explanation=finding.explanation if is_same else None)
