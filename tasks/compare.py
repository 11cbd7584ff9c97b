"""Two commits against each other, on one card and with no history: for a pull request."""

import time
from contextlib import suppress
from dataclasses import replace

from nightbench.checks.paired import LOOKS
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.records.comparison import Comparison, Row
from nightbench.records.findings import Kind, Series, Verdict
from nightbench.records.job import matches
from nightbench.records.results import PASSES, Result, Status
from nightbench.records.runs import MAIN, Pins
from nightbench.tasks.bench import Bench
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.confirm import STATUS_PAIRS
from nightbench.tasks.pin import passing_night
from nightbench.tasks.sampling import OutOfTime, Pairs, Sample, Sampler, weigh


def compare(
    config: Config, home: Home, refs: tuple[str, str], budget_s: float, repository: str = MAIN
) -> Comparison:
    """On the config's first worker."""
    worker = next(iter(config.workers))
    with passing_night(config, home) as night:
        mirror = Mirror.of(config, home, repository)
        a, b = map(mirror.resolve, refs)
        bench = Bench(config, home, night, worker)
        deadline = time.monotonic() + budget_s
        rows: list[Row] = []
        failures = []
        for suite in config.suites_of(worker):
            ends = ({**night.pins, repository: sha} for sha in (a, b))
            found, failure = _compare_suite(Sampler(bench, suite, deadline), *ends)
            rows += found
            failures += [f"{suite}: {failure}"] * bool(failure)
    commits = mirror.commits([a, b])
    return Comparison(a=commits[a], b=commits[b], rows=tuple(rows), failures=tuple(failures))


def _compare_suite(sampler: Sampler, a: Pins, b: Pins) -> tuple[list[Row], str]:
    pairs: list[tuple[Sample, Sample]] = []
    rows: dict[Series, Row] = {}
    undecided: set[Series] = set()  # at first the whole suite
    with suppress(OutOfTime), sampler.card_for(a, b):
        for old, new in sampler.alternate(a, b, undecided):
            if not old.built:
                raise NightbenchError(f"the first commit does not build: {old.failure}")
            if not pairs and new.failure and not new.results:
                return [], new.failure
            pairs.append((old, new))
            cases = sampler.bench.config.suites[sampler.suite].cases  # a command may run them all
            ours = [
                s for s in undecided or {**old.results, **new.results} if matches(s.case, cases)
            ]
            tested = max(len(rows), len(ours))
            rows |= {series: _row(sampler, series, pairs, tested) for series in ours}
            undecided.clear()
            undecided |= {series for series in ours if rows[series].verdict == Verdict.INCONCLUSIVE}
            if not undecided or len(pairs) == LOOKS[-1]:
                break
    if not pairs:
        return [], "the time for reruns ran out"
    return list(rows.values()), pairs[0][1].failure


def _row(sampler: Sampler, series: Series, pairs: Pairs, tested: int) -> Row:
    olds, news = ([pair[n].results.get(series) for pair in pairs] for n in (0, 1))
    # One pass outweighs a passing crash, but not a wrong result.
    old, new = (min(filter(None, each), key=_standing, default=None) for each in (olds, news))
    row = Row(series=series, verdict="unchanged")
    if len(pairs) < STATUS_PAIRS:
        return replace(row, verdict=Verdict.INCONCLUSIVE)
    if new is None:
        return replace(row, verdict=Status.MISSING, reason="is no longer in the suite")
    if new.status not in PASSES:
        if (old or new).status == new.status and (old or new.status == Status.UNSUPPORTED):
            return replace(row, verdict="not compared", reason=f"{new.status} at both commits")
        return replace(row, verdict=new.status, reason=new.reason)
    if old is None or old.status not in PASSES:
        return replace(row, verdict="fixed" if old else "new")
    if Status.VERIFIED_ONLY in (old.status, new.status):
        return replace(row, verdict="not compared", reason="it is not timed")
    floor = sampler.bench.config.detection.floor(series)
    sign = -1 if new.bigger_is_better else 1
    worse, better = (
        weigh(pairs, series, Kind.SLOWER, floor=floor, tested=2 * tested, sign=way, control=True)
        for way in (sign, -sign)
    )
    if Verdict.CONFIRMED in (worse.verdict, better.verdict):
        row = replace(row, verdict="slower" if worse.verdict == Verdict.CONFIRMED else "faster")
    elif Verdict.INCONCLUSIVE in (worse.verdict, better.verdict):
        row = replace(row, verdict=Verdict.INCONCLUSIVE)
    return replace(row, rerun=worse)


def _standing(result: Result) -> tuple[bool, bool]:
    return result.status != Status.INCORRECT, result.status not in PASSES
