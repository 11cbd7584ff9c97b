"""Bisection: from a confirmed finding to its commit, or to an honest range."""

import logging
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nightbench.checks.bisection import Search
from nightbench.checks.paired import side
from nightbench.home import save
from nightbench.records.findings import FIGURES, Bisection, Finding, Probe, Verdict
from nightbench.records.runs import Pins
from nightbench.tasks.bench import Bench
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.confirm import by_commits, rerun
from nightbench.tasks.papers import findings_path, read_findings
from nightbench.tasks.sampling import OutOfTime, Sample, Sampler

log = logging.getLogger(__name__)

# A commit that is still between the two levels after so many processes is skipped.
MAX_SAMPLES = 6
# A culprit that accounts for less of the change than this has had help.
MOST = 0.7
OUT_OF_TIME = "the time for bisecting ran out"


def bisect_night(bench: Bench) -> None:
    home, night_id = bench.home, bench.night.night_id
    if not (path := findings_path(home, night_id, "bisect", bench.worker)).exists():
        findings = read_findings(home, night_id, bench.worker)
        save(path, bisect(bench, findings, bench.config.detection.bisect_budget_s), list[Finding])


def bisect(bench: Bench, findings: Sequence[Finding], budget_s: float) -> list[Finding]:
    """The findings, each confirmed one with its bisection. A drift has no one commit."""
    deadline = time.monotonic() + budget_s
    done = list(findings)
    guilty = [
        n
        for n, each in enumerate(findings)
        if each.rerun and each.rerun.verdict == Verdict.CONFIRMED and not each.drift
    ]
    for (suite, good, bad), places in by_commits(bench, [findings[n] for n in guilty]).items():
        if good != bad:
            group = [findings[guilty[n]] for n in places]
            log.info("Bisecting %d series of %s", len(group), suite)
            hunt = _Hunt(Sampler(bench, suite, deadline), dict(good), dict(bad), group)
            for n, bisection in zip(places, hunt.bisections(), strict=True):
                done[guilty[n]] = replace(done[guilty[n]], bisection=bisection)
    return done


class _Hunt:
    """Findings with the same two ends. Each has a search of its own, over shared measurements."""

    def __init__(
        self, sampler: Sampler, good: Pins, bad: Pins, findings: Sequence[Finding]
    ) -> None:
        self.sampler, self.good, self.bad, self.findings = sampler, good, bad, findings
        self.samples: dict[tuple[str, ...], list[Sample]] = defaultdict(list)

    def bisections(self) -> list[Bisection]:
        found = [self._search(finding) for finding in self.findings]
        # Noise can lead a search astray, so a culprit must also fail against its own parent.
        checks = defaultdict(list)
        for n, (bisection, _, _) in enumerate(found):
            if bisection.culprit and bisection.probes and self.findings[n].kind in FIGURES:
                checks[bisection.culprit.sha].append(n)
        bisections = [bisection for bisection, _, _ in found]
        for places in checks.values():
            for n, checked in zip(places, self._check(places, *found[places[0]]), strict=True):
                bisections[n] = replace(checked, probes=bisections[n].probes)
        return bisections

    def _search(self, finding: Finding) -> tuple[Bisection, Pins, Mirror]:
        """Also returns the pins that the search varied, and the repository in which it did."""
        changed = [name for name in self.bad if self.good[name] != self.bad[name]]
        pins, note = dict(self.good), ""
        # Of several repositories that moved, it is the first that makes the finding appear.
        while len(changed) > 1:
            trial = pins | {changed[0]: self.bad[changed[0]]}
            bad, _, why = self._judge(finding, trial)
            if bad is None:
                note = f"{' and '.join(changed)} both changed, and cannot be told apart: {why}"
            if bad is not False:
                break
            pins, changed = trial, changed[1:]
        name = changed[0]
        mirror = Mirror.of(self.sampler.bench.config, self.sampler.bench.home, name)
        search, probes = Search(mirror.between(self.good[name], self.bad[name])), []
        if note:
            return Bisection(suspects=(), note=note), pins, mirror
        while sha := search.next():
            bad, values, why = self._judge(finding, pins | {name: sha})
            note = why or note
            if why == OUT_OF_TIME:
                break
            search.tell(sha, bad)
            verdict = {True: "bad", False: "good", None: f"skipped: {why}"}[bad]
            probes.append(Probe(commit=mirror.commits([sha])[sha], verdict=verdict, values=values))
        suspects = tuple(mirror.commits(search.suspects).values())
        if not suspects:
            note = "the branch was moved back to an earlier commit"
        bisection = Bisection(
            suspects=suspects, probes=tuple(probes), note=note * (len(suspects) != 1)
        )
        return bisection, pins, mirror

    def _judge(self, finding: Finding, pins: Pins) -> tuple[bool | None, tuple[float, ...], str]:
        """Whether the commit is bad, its figures, and why there is no answer if there is none."""
        assert finding.rerun
        samples = self.samples[tuple(pins.values())]
        values: list[float] = []
        for n in range(MAX_SAMPLES):
            if n == len(samples):
                try:
                    samples.append(self.sampler.sample(pins, {f.series for f in self.findings}))
                except OutOfTime:
                    return None, (), OUT_OF_TIME
            sample = samples[n]
            if finding.series.whole_suite:
                return not sample.built, (), ""
            if not sample.built:
                return None, (), "it does not build"
            passes = sample.passes(finding.series)
            if finding.kind not in FIGURES:
                return (None, (), "its suite fails") if passes is None else (not passes, (), "")
            if not passes:
                return None, (), "the case fails there"
            if (figure := sample.figure(finding.series, finding.kind)) is not None:
                values.append(figure)
                if (bad := side(values, finding.rerun)) is not None:
                    return bad, tuple(values), ""
        return None, tuple(values), "its figures lie between the two levels"

    def _check(
        self, places: Sequence[int], found: Bisection, pins: Pins, mirror: Mirror
    ) -> list[Bisection]:
        assert found.culprit
        name, sha = mirror.name, found.culprit.sha
        graph = mirror.between(self.good[name], self.bad[name])
        parent = next(iter(graph[sha]), self.good[name])
        findings = [self.findings[n] for n in places]
        answers = rerun(self.sampler, {**pins, name: parent}, {**pins, name: sha}, findings)
        checked = []
        for finding, answer in zip(findings, answers, strict=True):
            if answer.verdict == Verdict.CONFIRMED:
                assert answer.ratio and finding.rerun and finding.rerun.ratio
                part = (answer.ratio - 1) / (finding.rerun.ratio - 1)
                note = f"it accounts for {part:.0%} of the change" if part < MOST else ""
                checked.append(replace(found, note=note))
            else:
                note = f"the search led to {sha[:10]}, which a rerun found {answer.verdict}"
                checked.append(Bisection(suspects=tuple(mirror.commits(graph).values()), note=note))
        return checked
