"""What was profiled at one of the two commits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from nightbench.checks.explanation import kernel_pairs
from nightbench.home import adapter
from nightbench.records.explanations import PROFILE, Allocation, Frame, LineCounts, Profile
from nightbench.records.metrics import Metric
from nightbench.records.results import Kernel, Result, Status


@dataclass(frozen=True)
class Side:
    """One commit's profiled results for one case and backend, from one or more processes."""

    results: Sequence[Result]

    def on(self, clock: str) -> list[Result]:
        return [r for r in self.results if r.clock == clock and r.status == Status.OK]

    def value(self, clock: str, metric: Metric) -> float | None:
        values = [v for r in self.on(clock) if (v := metric.spec.read(r)) is not None]
        # A busy host only adds time, and can add more to one process than the commit did.
        typical = min if clock == "wall" and metric.spec.timed else fmean
        return typical(values) if values else None

    def count(self, name: str) -> int | None:
        return min((n for r in self.results if (n := getattr(r, name)) is not None), default=None)

    def detail(self, clock: str, key: str) -> Any:
        return next((r.details[key] for r in self.on(clock) if key in r.details), None)

    def profiles(self, clock: str) -> list[Profile]:
        given = (r.details[PROFILE] for r in self.on(clock) if PROFILE in r.details)
        return list(map(adapter(Profile).validate_python, given))

    @property
    def wrong(self) -> Result | None:
        return next((r for r in self.results if r.status == Status.INCORRECT), None)

    @cached_property
    def kernels(self) -> list[Kernel]:
        return kernel_pairs.by_name([r.kernels for r in self.results if r.kernels])

    @cached_property
    def stacks(self) -> dict[tuple[Frame, ...], float]:
        """Those of the quickest process."""
        each_process = ({s.frames: s.time_us for s in p.stacks} for p in self.profiles("wall"))
        return min(filter(None, each_process), key=lambda times: sum(times.values()), default={})

    @cached_property
    def calls(self) -> dict[str, int]:
        return {name: n for each in self.profiles("wall") for name, n in each.calls.items()}

    @cached_property
    def bytecode(self) -> dict[str, str]:
        return {name: code for p in self.profiles("wall") for name, code in p.bytecode.items()}

    @cached_property
    def opcodes(self) -> Mapping[str, Mapping[str, int]]:
        """Of the first process. An autotuner may choose other code in another."""
        return next((p.opcodes for p in self.profiles("device") if p.opcodes), {})

    @cached_property
    def allocations(self) -> Sequence[Allocation]:
        return next((p.allocations for p in self.profiles("wall") if p.allocations), ())

    @cached_property
    def lines(self) -> list[LineCounts]:
        """Of one process for each clock."""
        each_clock = ((p.lines for p in self.profiles(clock)) for clock in ("wall", "device"))
        return [line for given in each_clock for line in next(filter(None, given), ())]
