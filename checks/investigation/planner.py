"""The planner: what to measure next, the worst first, until all is known or the budget ends."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nightbench.checks.incidents.states import Event, after
from nightbench.checks.investigation.accounting import accounted
from nightbench.checks.investigation.candidates import Commits, Packages
from nightbench.checks.investigation.causes import (
    among_required,
    cleared,
    with_commits,
    with_packages,
    with_requirements,
    without_packages,
)
from nightbench.checks.investigation.company import in_company
from nightbench.checks.investigation.edits import around_the_edit, beside_the_side, has_met_an_edit
from nightbench.checks.investigation.lab import Lab, OutOfTime, Upgrade
from nightbench.checks.investigation.releases import search_packages
from nightbench.checks.investigation.rerun import Reruns
from nightbench.checks.investigation.search import Found, Search
from nightbench.checks.investigation.trials import (
    PASSING_OBSTACLES,
    may_blame_a_package,
    may_blame_a_requirement,
    next_trial,
    with_answer,
)
from nightbench.checks.investigation.young_tests import with_older_culprits
from nightbench.config import Detection
from nightbench.records.findings import Finding, Investigation, Origin, State
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Obstacle, Rerun, Span, Verdict
from nightbench.records.runs import Pins, Point

# Of many findings that began together, so many lead. Each further batch is so many times as large.
FEW = 10
# An investigation that gets no further for so many nights in a row is left for `nightbench bisect`.
MAX_STALLED = 7


def has_work(finding: Finding) -> bool:
    """Whether a measurement could add to what is known of it."""
    is_due = next_trial(finding) or _needs_search(finding) or may_blame_a_package(finding)
    is_due = is_due or may_blame_a_requirement(finding)
    return bool(is_due) and finding.investigation.stalled < MAX_STALLED


def afresh(finding: Finding) -> Finding:
    """A reported finding as if it had had no rerun, for another attempt."""
    rerun, spans = finding.rerun, finding.investigation.spans
    if finding.guilty_packages:  # What the commits did beside them is another finding.
        spans = ()
    elif finding.verdict == Verdict.CONFIRMED and rerun and rerun.span:
        spans = ((Point.at(rerun.span[0]), Point.at(rerun.span[1])),)
        finding = replace(finding, context=replace(finding.context, packages=()))
    investigation = Investigation(spans=spans)
    return replace(finding, state=State.UNEXPLAINED, returned=None, investigation=investigation)


def _needs_search(finding: Finding) -> bool:
    """A drift has no one commit."""
    is_of_commits = finding.origin != Origin.DRIFT and not finding.guilty_packages
    unfinished = not finding.bisection or finding.bisection.resume is not None
    return finding.state == State.CONFIRMED and is_of_commits and unfinished


def _urgency(finding: Finding) -> tuple[float, ...]:
    """What nobody has heard of comes first, and every first rerun before any second."""
    return (
        finding.state in (State.UNEXPLAINED, State.ENVIRONMENT) or bool(finding.bisection),
        finding.metric == Metric.COMPILE,
        finding.origin == Origin.COUNT,
        bool(finding.returned) or finding.kind == Kind.FASTER,
        finding.investigation.reruns_done,
        not finding.kind.is_failure,
        finding.series.whole_suite or finding.kind == Kind.MISSING,  # which needs the whole suite
        list(Kind).index(finding.kind),
        -abs(finding.change.size),
    )


def _onset(finding: Finding) -> Hashable:
    """The same for findings that began together, and so may have one cause."""
    ends = str([point.pins for span in finding.investigation.spans[:1] for point in span])
    return _conditions(finding), finding.kind.is_failure, ends


def _conditions(finding: Finding) -> Hashable:
    """The same for findings that can share a process."""
    of_test = finding.series.is_test and (finding.kind.is_failure, finding.is_dropped_test)
    return finding.series.suite, finding.metric == Metric.COMPILE, of_test


def _is_untried(finding: Finding) -> bool:
    has_answer = finding.rerun and finding.rerun.obstacle not in PASSING_OBSTACLES
    return not has_answer and finding.origin != Origin.REMAINDER and next_trial(finding) is not None


class Planner:
    """Works through one worker's findings. Each stage of a night has a planner and a lab."""

    def __init__(
        self,
        lab: Lab,
        detection: Detection,
        findings: Sequence[Finding],
        on_progress: Callable[[Sequence[Finding]], None] = lambda findings: None,
    ) -> None:
        """`on_progress` gets each batch of findings once more is known of them."""
        self.lab, self.detection, self._on_progress = lab, detection, on_progress
        self._findings: dict[str, Finding] = {}
        self._remainders: dict[Hashable, dict[str, Finding]] = defaultdict(dict)
        for finding in findings:
            self._put(finding)
        self._stalled: set[str] = set()
        self._batches: Counter[Hashable] = Counter()
        # Those that the bisect stage may rerun.
        self._left_over: set[str] = set()
        self._has_time = True

    @property
    def findings(self) -> list[Finding]:
        """As far as they have come."""
        return list(self._findings.values())

    def confirm(self) -> list[Finding]:
        """Rerun the suspects. Once a few of many are confirmed, the rest wait for their culprit."""
        while True:
            waiting = self._waiting() if self.detection.bisect_budget_s else set()
            if not self._rerun(self._findings.keys() - waiting):
                return self.findings

    def bisect(self) -> list[Finding]:
        """Search for the commit behind each confirmed finding, and else for the package."""
        self._left_over = self._waiting()
        while (
            self._search_commits()
            or self._rerun(self._left_over)
            or self._search_packages()
            or self._search_requirements()
        ):
            pass
        return self.findings

    def _waiting(self) -> set[str]:
        """The suspects without a rerun that are of many which began together, some confirmed."""
        confirmed = Counter(_onset(each) for each in self._findings.values() if _needs_search(each))
        untried = self._due(_is_untried)
        sizes = confirmed + Counter(map(_onset, untried))
        return {f.id for f in untried if confirmed[_onset(f)] and sizes[_onset(f)] > FEW}

    def _due(self, wanted: Callable[[Finding], object]) -> list[Finding]:
        ours = (f for f in self._findings.values() if f.id not in self._stalled)
        return sorted((f for f in ours if wanted(f) and has_work(f)), key=_urgency)

    def _batch(self, due: Sequence[Finding], key: Callable[[Finding], object]) -> list[Finding]:
        """The most urgent finding, with the next ones that can share its processes."""

        def whole_key(finding: Finding) -> str:
            return str((_conditions(finding), key(finding)))

        self._batches[first := whole_key(due[0])] += 1
        return [each for each in due if whole_key(each) == first][: FEW ** self._batches[first]]

    def _keep(self, findings: Sequence[Finding], stalled: Collection[str] = ()) -> None:
        """The `stalled` ones get no further tonight."""
        for finding in findings:
            if finding.id in stalled:
                self._stalled.add(finding.id)
                finding = finding.knowing(stalled=finding.investigation.stalled + self._has_time)
            self._put(finding)
        self._on_progress(findings)

    def _put(self, finding: Finding) -> None:
        self._findings[finding.id] = finding
        if finding.origin == Origin.REMAINDER:
            self._remainders[finding.key][finding.id] = finding

    def _rerun(self, ids: Collection[str]) -> bool:
        """Make the next trial of one batch. False if none is due."""
        if not (due := self._due(lambda f: f.id in ids and next_trial(f))):
            return False
        batch = self._batch(due, next_trial)
        trial = next_trial(batch[0])
        assert trial
        good, bad = (self.lab.pins(batch[0], point) for point in trial.span)
        if not (good and bad):
            done = batch[0].investigation.reruns_done
            self._keep([each.knowing(reruns_done=done + 1) for each in batch])
            return True
        with self._reruns(batch, trial.in_suite) as reruns:
            if trial.in_suite and batch[0].series.is_test:
                answers = in_company(reruns, batch, (good, bad), self.lab.order(batch[0]))
            else:
                answers = reruns.checked(batch, (good, bad))
            tried = []
            for finding, answer in zip(batch, answers, strict=True):
                if has_met_an_edit(answer):
                    finding = around_the_edit(finding, reruns, Commits(self.lab), (good, bad))
                tried += self._answered(finding, answer)
        obstacles = {f.id: answer.obstacle for f, answer in zip(batch, answers, strict=True)}
        self._keep(tried, {key for key, each in obstacles.items() if each in PASSING_OBSTACLES})
        self._has_time &= Obstacle.OUT_OF_TIME not in obstacles.values()
        return True

    def _answered(self, finding: Finding, answer: Rerun) -> list[Finding]:
        answered = with_answer(finding, answer)
        if answer.verdict != Verdict.CONFIRMED or not has_met_an_edit(finding.rerun):
            return self._accounted(answered, answer)
        rest = beside_the_side(finding, answer)
        self._left_over.add(rest.id)
        return [self._accounted(answered, answer)[0], rest]

    @contextmanager
    def _reruns(
        self, findings: Sequence[Finding], in_suite: bool, needed: tuple[str, ...] = ()
    ) -> Iterator[Reruns]:
        with self.lab.sampler(findings) as sampler:
            yield Reruns(sampler, self.detection, in_suite, needed=needed)

    def _accounted(
        self, finding: Finding, rerun: Rerun, beside: Sequence[Span] = ()
    ) -> list[Finding]:
        """The finding and any remainder, if this rerun has confirmed it."""
        if rerun.verdict != Verdict.CONFIRMED or not rerun.span:
            return [finding]
        siblings = (
            each
            for each in self._remainders[finding.key].values()
            if (each.is_watched or each.state == State.UNEXPLAINED)
            and each.id != finding.id
            and each.first_bad == finding.first_bad
        )
        was_confirmed = self._findings[finding.id].state == State.CONFIRMED
        is_first = not (was_confirmed or finding.guilty_packages)
        parts = accounted(finding, beside, next(siblings, None), self.detection, is_first)
        self._left_over |= {each.id for each in parts[1:]}
        return parts

    def _search_commits(self) -> bool:
        """Search for the culprits of one batch. False if none is due."""
        if not (due := self._due(_needs_search)):
            return False
        batch = self._batch(due, _rerun_of)[:FEW]
        searches = [
            Found(f, f.rerun, resume=f.bisection.resume if f.bisection else None)
            for f in batch
            if f.rerun
        ]
        commits, first = Commits(self.lab), searches[0].rerun

        def is_follower(finding: Finding) -> bool:
            is_alike = _needs_search(finding) and finding.rerun and finding.rerun.span == first.span
            is_due = is_alike or (finding.id in self._left_over and _is_untried(finding))
            return bool(is_due) and _onset(finding) == _onset(batch[0])

        with self._searching(searches) as reruns:
            Search(reruns, commits).run(searches)
            searches = with_older_culprits(reruns, commits, searches)
        self._spread(searches, lambda found: with_commits(found, commits), is_follower)
        return True

    def _search_packages(self) -> bool:
        """Try one batch with the earlier versions, at the commits at which it first showed."""
        if not (due := self._due(may_blame_a_package)):
            return False
        batch = self._batch(due, _package_trial)
        _, in_suite, _, changes = trial = _package_trial(batch[0])
        pins = self.lab.pins(batch[0], batch[0].first_bad)
        packages, cleared_by, searches = self._try_earlier(batch, pins, changes, in_suite)
        self._keep([without_packages(f, answer, packages) for f, answer in cleared_by])

        def is_follower(finding: Finding) -> bool:
            return may_blame_a_package(finding) and _package_trial(finding) == trial

        if searches:
            self._spread(searches, lambda found: with_packages(found, packages), is_follower)
        return True

    def _search_requirements(self) -> bool:
        """Try a culprit that changes its requirements with the versions that its parent had."""
        if not (due := self._due(may_blame_a_requirement)):
            return False
        alike = [each for each in due if _rerun_of(each) == _rerun_of(due[0])]
        rerun, bisection = alike[0].rerun, alike[0].bisection
        assert rerun and rerun.span and bisection
        packages, cleared_by, searches = self._try_earlier(
            alike[:1], rerun.span[1], bisection.required, rerun.in_suite
        )
        answers = [cleared(answer, packages) for _, answer in cleared_by]
        answers += [among_required(found, packages) for found in searches]
        # The most urgent finding speaks for the others, which have the same culprit.
        if answers and answers[0].finished:
            self._keep([with_requirements(each, answers[0]) for each in alike])
        else:
            self._keep(alike, [each.id for each in alike])
        return True

    def _try_earlier(
        self, batch: Sequence[Finding], pins: Pins | None, changes: Upgrade, in_suite: bool
    ) -> tuple[Packages, list[tuple[Finding, Rerun]], list[Found]]:
        """The findings that earlier versions do not end, and the searches of a few that they do."""
        suite = batch[0].series.suite
        try:
            upgrades, note = ([], "") if pins is None else self.lab.upgrades(suite, pins, changes)
        except OutOfTime:
            self._keep(batch, [each.id for each in batch])
            return Packages({}, changes, [], ""), [], []
        packages = Packages(pins or {}, changes, upgrades, note)
        answers = [Rerun(verdict=Verdict.NOT_REPRODUCED)] * len(batch)
        if packages.upgrades:
            with self._reruns(batch, in_suite, _company(batch[0])) as reruns:
                answers = reruns.keeping(batch).checked(batch, packages.span)
        searches, others = [], []
        for finding, answer in zip(batch, answers, strict=True):
            if answer.verdict == Verdict.CONFIRMED:
                searches.append(Found(finding, answer))
            elif answer.obstacle in PASSING_OBSTACLES:
                self._keep([finding], [finding.id])
            else:
                others.append((finding, answer))
        if searches := searches[:FEW]:
            with self._searching(searches) as reruns:
                search_packages(self.lab, reruns, packages, searches)
        return packages, others, searches

    @contextmanager
    def _searching(self, searches: Sequence[Found]) -> Iterator[Reruns]:
        batch = [found.finding for found in searches]
        with self._reruns(batch, searches[0].rerun.in_suite, searches[0].rerun.company) as reruns:
            yield reruns.keeping(batch)

    def _spread(
        self,
        searches: Sequence[Found],
        with_result: Callable[[Found], Finding],
        is_follower: Callable[[Finding], bool],
    ) -> None:
        """Keep what a few findings' searches found, and check their followers against that."""

        def keep(found: Found) -> None:
            finding = after(with_result(found), Event.REPRODUCED)
            parts = self._accounted(finding, found.rerun, found.beside)
            self._keep(parts, [finding.id] if found.resume else ())

        for found in searches:
            keep(found)
        self._has_time &= not any(found.resume for found in searches)
        if not (ended := [found for found in searches if found.is_final]):
            return
        spans = Counter(str(found.span) for found in ended)
        leader = max(ended, key=lambda found: spans[str(found.span)])
        rest, size = self._due(is_follower), FEW * FEW
        while batch := rest[:size]:  # Those that do not show there go on by themselves.
            with self._reruns(batch, leader.rerun.in_suite, leader.rerun.company) as reruns:
                reruns = replace(reruns, is_known=leader.rerun.failed == (0, leader.rerun.tries))
                answers = reruns.in_full(batch, leader.span, reruns.of(batch, leader.span))
                for finding, answer in zip(batch, answers, strict=True):
                    if answer.verdict == Verdict.CONFIRMED:
                        keep(replace(leader, finding=finding, rerun=answer, probes=[]))
            rest, size = rest[size:], size * FEW


def _company(finding: Finding) -> tuple[str, ...]:
    return finding.rerun.company if finding.rerun else ()


def _rerun_of(finding: Finding) -> object:
    rerun = finding.rerun
    return finding.series.suite, rerun and (rerun.span, rerun.in_suite, rerun.company)


def _package_trial(finding: Finding) -> tuple[Pins, bool, tuple[str, ...], Upgrade]:
    in_suite = finding.series.whole_suite or bool(finding.rerun and finding.rerun.in_suite)
    return finding.first_bad.pins, in_suite, _company(finding), finding.context.packages
