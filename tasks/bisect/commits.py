"""The search among the commits between the two ends of a rerun."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from nightbench.checks.investigation.bisection import Search
from nightbench.records.findings import Finding, Point
from nightbench.records.reruns import Bisection, Probe, Rerun, Verdict
from nightbench.records.runs import MAIN, Pins
from nightbench.report import wording as say
from nightbench.tasks.bisect.probing import NoVerdict, Prober
from nightbench.tasks.confirm import rerun
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.paired_runs import Sampler

log = logging.getLogger(__name__)

# A culprit that accounts for less of the change than this has had help.
MOST = 0.8
# So many commits after a culprit are tried, in case one fixed it and a later one repeated it.
MAX_LATER = 12


def _point(pins: Pins) -> Point:
    return Point(run_id=" ".join(pins.values()), commit_sha=pins[MAIN], pins=pins)


def _suspect_count(finding: Finding) -> int:
    assert finding.bisection
    return len(finding.bisection.suspects)


def _later(mirror: Mirror, suspects: Sequence[str], bad: str) -> list[str]:
    """Commits between a lone suspect and the bad one that might have fixed it, newest first."""
    if len(suspects) != 1:
        return []
    listing = ("rev-list", "--topo-order", "--ancestry-path", "--stdin")
    span = f"{bad}\n^{suspects[0]}\n"
    later = mirror.git(*listing, stdin=span).split()[1:]
    if len(later) > MAX_LATER:  # then only those that touch the same files
        diff = ("diff-tree", "-r", "-m", "-z", "--name-only", "--no-commit-id", suspects[0])
        files = [file for file in mirror.git(*diff).split("\0") if file and "\n" not in file]
        paths = "".join(f":(literal){file}\n" for file in files)
        touching = mirror.git(*listing, stdin=f"{span}--\n{paths}").split()
        later = [sha for sha in touching if sha != bad]
    return later[:: math.ceil(len(later) / MAX_LATER) or 1]


class CommitSearch:
    """Findings with the same two ends. Each has a search of its own, over shared measurements."""

    def __init__(
        self, sampler: Sampler, good: Pins, bad: Pins, findings: Sequence[Finding]
    ) -> None:
        self.sampler, self.good, self.bad, self.findings = sampler, good, bad, findings
        self.prober = Prober(sampler, findings)
        # Stretches on either side of a culprit that explains too little.
        self.remainders: list[Finding] = []
        self._misled: list[Finding] = []

    def bisected(self) -> list[Finding]:
        """A search that the rerun's levels have misled is made once more, with fresh ones.

        The machine's speed may have moved since then, and a case's time can depend on which other
        cases run in its process.
        """
        done = self._searched(self.findings)
        if not (places := [n for n, each in enumerate(self.findings) if each in self._misled]):
            return done
        log.info("  Measuring both ends again, for a second search")
        misled = [self.findings[n] for n in places]
        answers = rerun(self.sampler, self.good, self.bad, misled, same_cases=True)
        fresh = {
            n: self.findings[n].with_rerun(answer)
            for n, answer in zip(places, answers, strict=True)
            if answer.verdict == Verdict.CONFIRMED
        }
        self.prober = Prober(self.sampler, misled)  # the cases that the levels were taken with
        for n, finding in zip(fresh, self._searched(list(fresh.values())), strict=True):
            done[n] = min(done[n], finding, key=_suspect_count)
        return done

    def _searched(self, findings: Sequence[Finding]) -> list[Finding]:
        searches = [self._search(finding) for finding in findings]
        done = [f.with_bisection(s[0]) for f, s in zip(findings, searches, strict=True)]
        # Noise can lead a search astray, so what it found must also fail against its own parent.
        checks = defaultdict(list)
        for n, (bisection, _, _) in enumerate(searches):
            judged = any(probe.verdict in ("good", "bad") for probe in bisection.probes)
            if bisection.suspects and judged and not done[n].kind.is_failure:
                checks[bisection.suspects[0].sha, bisection.suspects[-1].sha].append(n)
        for (first, last), places in checks.items():
            pins, mirror = searches[places[0]][1:]
            ends = self.good[mirror.name], self.bad[mirror.name]
            parent = mirror.before(first, *ends)
            before, after = ({**pins, mirror.name: sha} for sha in (parent, last))
            answers = rerun(self.sampler, before, after, [done[n] for n in places])
            for n, answer in zip(places, answers, strict=True):
                if answer.verdict == Verdict.CONFIRMED:
                    done[n] = self._with_its_share(done[n], answer, before, after)
                elif first == last or answer.ratio:  # A range stands if time has run out.
                    self._misled.append(findings[n])
                    span = " to ".join(dict.fromkeys([first[:10], last[:10]]))
                    note = f"the search led to {span}, which a rerun found {answer.verdict}"
                    suspects = tuple(mirror.commits(mirror.between(*ends)).values())
                    whole = replace(searches[n][0], suspects=suspects, note=note)
                    done[n] = done[n].with_bisection(whole)
        return done

    def _search(self, finding: Finding) -> tuple[Bisection, Pins, Mirror]:
        """Also returns the pins that the search varied, and the repository in which it did."""
        changed = [name for name in self.bad if self.good[name] != self.bad[name]]
        pins, note = dict(self.good), ""
        # Of several repositories that moved, it is the first that makes the finding appear.
        while len(changed) > 1:
            trial = pins | {changed[0]: self.bad[changed[0]]}
            bad, _, why = self.prober.judge(finding, trial)
            if bad is None:
                note = f"{' and '.join(changed)} both changed, and cannot be told apart: {why}"
            if bad is not False:
                break
            pins, changed = trial, changed[1:]
        name = changed[0]
        mirror = Mirror.of(self.sampler.runner.config, self.sampler.runner.home, name)
        if note:
            return Bisection(suspects=(), note=note), pins, mirror
        probes: dict[str, Probe] = {}
        answers: dict[str, bool | None] = {}

        def probe(sha: str, ahead: Iterable[str]) -> str:
            """Returns why the commit has no verdict, if it has none."""
            is_new = not self.prober.has_measured(pins | {name: sha})
            guesses = (pins | {name: each} for each in ahead if each != sha)
            answers[sha], values, why = self.prober.judge(finding, pins | {name: sha}, guesses)
            if why != NoVerdict.OUT_OF_TIME:
                verdict = {True: "bad", False: "good", None: f"skipped: {why}"}[answers[sha]]
                commit = mirror.commits([sha])[sha]
                probes[sha] = Probe(commit=commit, verdict=verdict, values=values)
                if is_new:
                    log.info("  Tried %s for %s: %s", say.short(sha), finding.series.case, verdict)
            return why

        good: str | None = self.good[name]
        while good:
            search = Search(mirror.between(good, self.bad[name]))
            while sha := search.next():
                if why := probe(sha, search.ahead()):
                    note = (
                        why if why == NoVerdict.OUT_OF_TIME else f"{sha[:10]} was skipped, as {why}"
                    )
                if why == NoVerdict.OUT_OF_TIME:
                    break
                search.record(sha, answers[sha])
            later = _later(mirror, search.suspects, self.bad[name])
            tried = (sha for n, sha in enumerate(later) if not probe(sha, later[n:]))
            good = next((sha for sha in tried if not answers[sha]), None)
        suspects = tuple(mirror.commits(search.suspects).values())
        if not suspects:
            note = "the branch was moved back to an earlier commit"
        if len(suspects) > 1 and any(NoVerdict.BETWEEN in p.verdict for p in probes.values()):
            self._misled.append(finding)
        bisection = Bisection(
            suspects=suspects,
            probes=tuple(probes.values()),
            note="" if len(suspects) == 1 else note,
        )
        return bisection, pins, mirror

    def _with_its_share(self, finding: Finding, own: Rerun, before: Pins, after: Pins) -> Finding:
        """`own` is the rerun of its culprit against the parent."""
        whole, bisection = finding.rerun, finding.bisection
        assert own.ratio and whole and whole.ratio and bisection
        share = math.log(own.ratio) / math.log(whole.ratio)
        if share >= MOST or not bisection.culprit:
            return finding
        self.remainders += [
            finding.to_test((_point(a), _point(b)))
            for a, b in ((self.good, before), (after, self.bad))
        ]
        note = f"it accounts for {share:.0%} of the night's change"
        return finding.with_rerun(own).with_bisection(replace(bisection, note=note))
