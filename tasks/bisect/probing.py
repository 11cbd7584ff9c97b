"""One step of a search: whether a commit, or a set of package versions, is good or bad."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum

from nightbench.checks.investigation.paired import is_bad
from nightbench.checks.investigation.samples import Sample
from nightbench.records.findings import Finding
from nightbench.records.runs import Pins
from nightbench.tasks.confirm import needs_whole_suite
from nightbench.tasks.execution.paired_runs import OutOfTime, Sampler

# A commit that is still between the two levels after so many processes is skipped.
MAX_SAMPLES = 6


class NoVerdict(StrEnum):
    """Why a commit is neither good nor bad."""

    OUT_OF_TIME = "the time budget for bisecting ran out"
    NO_BUILD = "it does not build"
    OTHER_FAILURE = "it fails there in another way"
    FAILS = "the case fails there"
    BETWEEN = "its values lie between the two levels"


class Prober:
    """Judges several confirmed findings over shared measurements."""

    def __init__(self, sampler: Sampler, findings: Sequence[Finding]) -> None:
        self.sampler, self.findings = sampler, findings
        self.samples: dict[tuple[str, ...], list[Sample]] = defaultdict(list)

    def has_measured(self, pins: Pins) -> bool:
        return bool(self.samples.get(tuple(pins.values())))

    def judge(
        self, finding: Finding, pins: Pins, guesses: Iterable[Pins] = ()
    ) -> tuple[bool | None, tuple[float, ...], str]:
        """Whether the commit is bad, its values, and why there is no answer if there is none.

        `guesses` may be judged next. They are set up beside it, unless each would need a build.
        """
        assert finding.rerun
        guesses = () if self.sampler.runner.config.build.command else guesses
        # One process can show that a commit is good or fails, but it takes two to show it slow.
        each = 1 if finding.kind.is_failure else 2
        untried = (guess for guess in guesses if not self.samples[tuple(guess.values())])
        next_up = itertools.chain([pins] * (each - 1), (g for g in untried for _ in range(each)))
        samples = self.samples[tuple(pins.values())]
        values: list[float] = []
        for n in range(MAX_SAMPLES):
            if n == len(samples):
                wanted, whole = {f.series for f in self.findings}, needs_whole_suite(self.findings)
                try:
                    samples.append(self.sampler.sample(pins, wanted, whole, next_up))
                except OutOfTime:
                    return None, (), NoVerdict.OUT_OF_TIME
            sample = samples[n]
            if finding.series.whole_suite:
                return not sample.built, (), ""
            if not sample.built:
                return None, (), NoVerdict.NO_BUILD
            if finding.kind.is_failure:
                shows = sample.shows(finding)
                return shows, (), NoVerdict.OTHER_FAILURE if shows is None else ""
            if not sample.passes(finding.series):
                return None, (), NoVerdict.FAILS
            value = sample.value(*finding.key, finding.rerun.control_us)
            if value is not None:
                values.append(value)
                if (bad := is_bad(values, finding.rerun)) is not None:
                    return bad, tuple(values), ""
        return None, tuple(values), NoVerdict.BETWEEN
