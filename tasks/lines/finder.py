"""Finds the lines behind findings within one time budget, and tries undoing them."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from nightbench.checks.investigation.lab import OutOfTime
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.samples import failure_of
from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.search import Guilty, LineSearch, Unsettled
from nightbench.records.explanations import Explanation
from nightbench.records.findings import Change, Failure, Finding, Origin, Series
from nightbench.records.kinds import Kind
from nightbench.records.lines import MAX_PLACE_LINES, Lines, Place, Revert
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Obstacle, Rerun, Span, Verdict
from nightbench.records.runs import Pins, Point
from nightbench.records.testing import TESTS_PIN
from nightbench.report.wording import short
from nightbench.tasks.execution.git import GitError, shown
from nightbench.tasks.execution.lab import WorkerLab
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.lines.checks import checked
from nightbench.tasks.lines.mixtures import Mixtures

log = logging.getLogger(__name__)

# An incident is stored whole each time that it changes.
MAX_PLACES, MAX_PATCH_CHARS = 20, 200_000
OUT_OF_TIME = "the time budget for finding the lines ran out"


@dataclass
class LineFinder:
    runner: SuiteRunner
    budget_s: float
    # One with every suite of the worker, if a patch is to be made and checked.
    checker: SuiteRunner | None = None
    # What to call the commit that a patch is for, if it is on no branch.
    head_name: str = ""
    _started: float = field(default_factory=time.monotonic)

    def lines(
        self, finding: Finding, at: Pins, alike: Sequence[Finding] = (), is_recent: bool = False
    ) -> Lines | None:
        """For one that a rerun has confirmed, and that is still there `at` these commits.

        `alike` are the other findings of its kind and culprit. It gives None unless the rerun is of
        two commits of one repository.
        """
        assert finding.rerun and finding.rerun.span
        if not (self.budget_s and (name := self._moved(finding.rerun.span))):
            return None
        log.info("Searching the diff for the lines that affect %s", finding.series.case)
        found = Lines()
        try:
            for step in self._steps(finding, name, at, alike, is_recent):
                found = step
        except Unsettled as error:
            return replace(found, note=str(error))
        except OutOfTime:
            return replace(found, note=OUT_OF_TIME)
        except Exception as error:
            log.exception("The search of the diff failed")
            return replace(found, note=f"the search failed with {type(error).__name__}")
        return found

    def between(
        self,
        span: Span,
        key: tuple[Series, Metric],
        kind: Kind,
        explanation: Explanation,
        rerun: Rerun | None = None,
    ) -> Explanation:
        """With the lines of a change that no night has found. `rerun` may have confirmed it."""
        if not (self.budget_s and self._moved(span)):
            return explanation
        finding = Finding(
            kind=kind, origin=Origin.STEP, series=key[0], metric=key[1], first_bad=Point.at(span[1])
        ).knowing(explanation=explanation)
        try:
            finding = self._measured(finding, span, rerun)
        except OutOfTime:
            return replace(explanation, lines=Lines(note=OUT_OF_TIME))
        if finding.verdict != Verdict.CONFIRMED:
            assert finding.rerun
            at_both = "the first commit shows it too" if finding.rerun.at_both else ""
            note = at_both or f"a rerun of the two commits was {finding.verdict}"
            return replace(explanation, lines=Lines(note=note))
        return replace(explanation, lines=self.lines(finding, span[1], is_recent=not rerun))

    def _measured(self, finding: Finding, span: Span, rerun: Rerun | None) -> Finding:
        series = finding.series
        with self._lab.sampler([finding]) as sampler:
            sample = sampler.sample(span[1], [series])
            if result := sample.of_test(series):
                is_gain = bool(result.bigger_is_better) and finding.metric == Metric.VALUE
                change = Change(bigger_is_better=is_gain)
                finding = replace(finding, change=change, failure=failure_of(result))
            if curve := sample.curve(series):
                curves = tuple(sampler.sample(span[0], [series]).curve(series)), tuple(curve)
                finding = replace(finding, failure=Failure(curves=curves))
            if not (rerun and rerun.good):
                [rerun] = Reruns(sampler, self.runner.config.detection, False).of([finding], span)
        if rerun.obstacle == Obstacle.OUT_OF_TIME:
            raise OutOfTime
        return finding.knowing(rerun=replace(rerun, span=span))

    @property
    def _lab(self) -> WorkerLab:
        return WorkerLab(self.runner, self._started + self.budget_s - time.monotonic())

    def _moved(self, span: Span) -> str | None:
        """The repository in which they differ, if they differ in nothing else."""
        names = [name for name in {*span[0], *span[1]} if span[0].get(name) != span[1].get(name)]
        is_one = len(names) == 1 and names[0] in self.runner.config.all_repositories
        return names[0] if is_one else None

    def _steps(
        self, finding: Finding, name: str, at: Pins, alike: Sequence[Finding], is_recent: bool
    ) -> Iterator[Lines]:
        """What is known after each, so that one that fails loses nothing."""
        rerun, config = finding.rerun, self.runner.config
        assert rerun and rerun.span
        (good, bad), mirror = rerun.span, Mirror.of(config, self.runner.home, name)
        mixtures, measured = Mixtures(mirror, good[name], bad[name]), set[str]()

        def mix(diff: Diff, undone: frozenset[Edit]) -> Pins:
            return {**bad, name: mixtures.commit(diff, undone)}

        with self._lab.sampler([finding]) as sampler:
            sampler.on_sample = lambda pins: measured.add(pins[name])
            reruns = Reruns(sampler, config.detection, rerun.in_suite, needed=rerun.company)
            search = LineSearch(reruns, finding, mix, is_recent)
            guilty = search.undoing(mixtures.diff())
            yield _lines(guilty, name, len(measured - {good[name], bad[name]}))
            guilty = search.with_partners(guilty)
            yield (found := _lines(guilty, name, len(measured - {good[name], bad[name]})))
            log.info("Measured %d mixtures in %d processes", found.mixtures, sampler.runs)
            if not self.checker:
                return
            tip, branch = self._head(mirror, at[name])
            head = {**{k: v for k, v in bad.items() if k != TESTS_PIN}, **at, name: tip}
            revert, patched = _revert(reruns, finding, guilty, mixtures, name, head)
            if finding.kind.is_failure:
                ended = 1 + _passing(reruns, finding, alike, patched)
                revert = replace(revert, failures=1 + len(alike), ended=ended)
        revert = replace(revert, branch=self.head_name or branch)
        deadline = self._started + self.budget_s
        yield replace(found, revert=replace(revert, is_cut_short=True))
        with PROGRESS.step("running the checks that touch the patch"):
            revert = checked(
                revert, replace(self.checker, fresh=True), good, head, patched, deadline
            )
        yield replace(found, revert=revert)

    def _head(self, mirror: Mirror, sha: str) -> tuple[str, str]:
        """The tracked branch's head and name if it has the commit, and else the commit itself."""
        ref = self.runner.config.all_repositories[mirror.name].ref
        with suppress(GitError):
            if not mirror.between(tip := mirror.resolve(ref), sha):
                return tip, "" if ref == "HEAD" or tip.startswith(ref) else ref
        return sha, ""


def _revert(
    reruns: Reruns, finding: Finding, guilty: Guilty, mixtures: Mixtures, name: str, head: Pins
) -> tuple[Revert, Pins]:
    """And the head with it. Raises Unsettled unless it is measured to help there."""
    sha = mixtures.carried(guilty.diff, guilty.edits, head[name])
    if len(patch := mixtures.patch(head[name], sha)) > MAX_PATCH_CHARS:
        raise Unsettled(f"it would be over {MAX_PATCH_CHARS // 1000} kB")
    patched, rerun = {**head, name: sha}, guilty.rerun
    if head != (rerun.span and rerun.span[1]):
        [rerun] = reruns.of([finding], (patched, head))
    if rerun.obstacle == Obstacle.OUT_OF_TIME:
        raise OutOfTime
    if rerun.verdict != Verdict.CONFIRMED:
        raise Unsettled(f"undoing them at {short(head[name])} was not seen to help")
    after, before = rerun.before_and_after if rerun.good else (None, None)
    return Revert(commit=head[name], patch=patch, before=before, after=after), patched


def _passing(reruns: Reruns, finding: Finding, alike: Sequence[Finding], patched: Pins) -> int:
    """How many of the failures that are `alike`, and in the finding's suite, the patch ends too."""
    if not (others := [each for each in alike if each.series.suite == finding.series.suite]):
        return 0
    sample = reruns.sampler.sample(patched, reruns.wanted(others), reruns.in_suite, ())
    return sum(sample.passes(each.series) for each in others)


def _lines(guilty: Guilty, repository: str, mixtures: int) -> Lines:
    edits = [*guilty.diff.gathered(guilty.edits), *guilty.diff.gathered(guilty.partners)]
    return Lines(
        places=tuple(_place(guilty.diff, each, repository) for each in edits[:MAX_PLACES]),
        more_places=len(edits[MAX_PLACES:]),
        share=guilty.share,
        only_together=bool(guilty.partners),
        mixtures=mixtures,
    )


def _place(diff: Diff, edit: Edit, repository: str) -> Place:
    """Without the blank lines at its start and its end."""
    shown_lines, starts = [], []
    for source, lines in zip(diff.files[edit.path], diff.lines(edit), strict=True):
        filled = [n for n in lines if source.lines[n].strip()]
        texts = source.lines[filled[0] : filled[-1] + 1] if filled else ()
        shown_lines.append(tuple(map(_shown, texts[:MAX_PLACE_LINES])))
        starts.append(1 + (filled[0] if filled else lines.start) if edit.is_of_lines else 0)
    return Place(
        repository=repository,
        path=shown(edit.path),
        old_line=starts[0],
        line=starts[1],
        removed=shown_lines[0],
        added=shown_lines[1],
    )


def _shown(line: str) -> str:
    line = line.expandtabs(4)
    return " " * (len(line) - len(line.lstrip(" "))) + shown(line)
