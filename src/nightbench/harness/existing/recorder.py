"""Measures callables within the user's program, and reports them to the supervisor."""

import gc
import os
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from nightbench.harness.checking.output_summary import summarise
from nightbench.harness.clocks import Call, Workload, uneven_budget_s
from nightbench.harness.clocks.fixed import FIXED, Schedule
from nightbench.harness.devices import device_named
from nightbench.harness.devices.health import Health
from nightbench.harness.environment.imports import OutsideImports, imports_commit
from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.events import Finished, Started
from nightbench.harness.existing.values import read_by
from nightbench.harness.failures import exception_reason
from nightbench.harness.frameworks import triton_kernels
from nightbench.harness.frameworks.base import CONTROL_INPUT, Backend
from nightbench.harness.measuring import autotuning, compilers, giving_way, pending
from nightbench.harness.measuring.meter import Meter
from nightbench.harness.measuring.modes import modes
from nightbench.harness.measuring.prepared_call import PreparedCall
from nightbench.harness.processes.ranks import Share
from nightbench.harness.processes.turns import TURN, wait_for_turn
from nightbench.records.job import REFUSED
from nightbench.records.least_versions import TooOld, require_of_imported
from nightbench.records.names import selects
from nightbench.records.params import params_details
from nightbench.records.results import Header, Result, Status, series_version

# Below this, a few more Python objects would look like a large growth.
LEAST_PYTHON_MEMORY = 2**20


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """One case of the user's."""

    name: str
    version: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    # Where in the user's code it is timed.
    place: str = ""
    # The unit of a value that it reports itself. Without one, nightbench times it.
    unit: str | None = None
    # It gets this long, if that is longer than the suite's limit for a case.
    timeout_s: float = 0
    details: Mapping[str, Any] = field(default_factory=dict)


class _UsersCall(PreparedCall):
    # A call that returns nothing may have its output elsewhere, as in gradients.
    effects: Call = staticmethod(list)

    def _warm_up(self) -> None:
        super()._warm_up()
        if self._backend.framework == "numpy":
            self.peak_memory = max(self.peak_memory or 0, LEAST_PYTHON_MEMORY)

    def _summarise(self, output: Any) -> None:
        self.summary = summarise(self.effects() or output) if self._summarised else ()


class Recorder:
    def __init__(self) -> None:
        self.orders = events.read_orders()
        self.job = self.orders.job
        self.device = device_named(self.job.device)
        giving_way.join(self.job)
        compilers.adapt(self.job)
        autotuning.guard(self.job, self.wait_for_turn)
        self.source = Path(self.job.source)
        self._imports = OutsideImports(self.source, os.environ[events.FOLDER_VARIABLE])
        self._described: Backend | None = None
        self._imports_commit = False

    def wants(self, name: str) -> bool:
        job = self.job
        selected = name in self._exactly if job.exact else selects(job.cases, name)
        return selected and job.owns(name) and name not in self.orders.done

    def may_want(self, start: str) -> bool:
        """Whether it may want a case whose name starts so."""
        if not self.job.exact:
            return self.job.portion.may_include(start)
        at = bisect_left(self._left, start)
        return at < len(self._left) and self._left[at].startswith(start)

    @cached_property
    def _exactly(self) -> frozenset[str]:
        return frozenset(self.job.cases)

    @cached_property
    def _left(self) -> list[str]:
        return sorted(filter(self.wants, self.job.cases))

    def plan(self, benchmarks: Iterable[Benchmark]) -> None:
        """Any of these that gives no result is then reported as missing."""
        planned = tuple(each.cell for benchmark in benchmarks for each in self.blanks(benchmark))
        events.report(Header(planned=planned))

    def pass_over(self, name: str) -> None:
        """A case's short name must tell it from those that are not measured, too."""
        if not (self.job.exact or name in self.orders.done):
            events.report(Header(passed_over=(name,)))

    def wait_for_turn(self) -> None:
        """Call this once the program has done what may be done beside other programs."""
        if self.job.turn and autotuning.is_before_turn(self.job):
            wait_for_turn(Path(self.job.turn))
            triton_kernels.forget_choices()

    def blanks(self, benchmark: Benchmark) -> list[Result]:
        """Its results, without a measurement. There is one for each clock and cache mode."""
        assert self.job.program
        blank = Result(
            case=benchmark.name,
            version=benchmark.version,
            backend=self.job.program.backend,
            details={**params_details(benchmark.params), **benchmark.details},
        )
        if benchmark.unit:
            return [
                replace(blank, unit=benchmark.unit, bigger_is_better=self._direction(benchmark))
            ]
        return [
            replace(blank, clock=clock, cache=mode, version=series_version(blank.version, clock))
            for clock, mode in modes(self.job)
        ]

    def _direction(self, benchmark: Benchmark) -> bool | None:
        """What the config says, for the case or else for its unit. None leaves it to the unit."""
        given = ((self.job.bigger_is_better, True), (self.job.smaller_is_better, False))
        unit = (benchmark.unit or "").lower()
        by_case = (
            is_bigger for names, is_bigger in given if names and selects(names, benchmark.name)
        )
        by_unit = (is_bigger for names, is_bigger in given if unit in map(str.lower, names))
        return next(by_case, next(by_unit, None))

    def begin(self, benchmark: Benchmark) -> None:
        """From now until `finish`, a crash or a hang of the program counts against this case."""
        try:
            require_of_imported()
        except TooOld as error:  # The program might catch it, and go on.
            events.report(events.Failed(str(error)))
            os._exit(REFUSED)
        TURN.take()
        timeout_s = max(self.job.case_timeout_s, benchmark.timeout_s)
        events.report(Started(blanks=tuple(self.blanks(benchmark)), timeout_s=timeout_s))

    def measure(
        self,
        benchmark: Benchmark,
        call: Call | None = None,
        ready: Callable[[], Call] | None = None,
        effects: Call = list,
    ) -> list[Result]:
        """Raises what the call raises.

        Give `call` if it can be repeated as it is, or else `ready`, which returns each call.
        """
        backend = self._backend()

        def collected() -> Call:
            made = ready() if ready else call
            assert made
            gc.collect(0)  # all that is new since collection was turned off
            if ready:  # Its work is no part of the call's.
                backend.wait(None)
            return made

        inputs = [each for _, each in read_by(call)] if self.device.is_gpu else []
        workload = Workload(collected, repeatable=not ready, keeps_outputs=False, inputs=inputs)
        prepared = _UsersCall(backend, workload, benchmark.params, self.job.profile)
        prepared.effects = effects
        meter, results = Meter(backend, self._health, self.job), []
        with _no_collection():
            backend.wait(None)
            prepared.start()
            for blank in self.blanks(benchmark):
                try:
                    results.append(meter.time(blank, prepared))
                except NotImplementedError as error:
                    if not results and blank.clock == "wall":
                        raise
                    results.append(replace(blank, status=Status.UNSUPPORTED, reason=str(error)))
        return results

    def measure_fixed(
        self, benchmark: Benchmark, ready: Callable[[], Call], schedule: Schedule
    ) -> tuple[Any, list[Result]]:
        """Make the calls that the author has asked for. Returns the last output, and one result.

        The supervisor starts further processes for the other clocks, and for more samples.
        """
        if self.job.profile and schedule.rounds * schedule.calls > 1:
            # An explanation needs calls of its own. If the case cannot bear them, it gets none.
            return ready()(), self.measure(benchmark, ready=ready)
        backend = self._backend()

        def watched() -> Call:
            call = ready()
            gc.collect(0)
            backend.wait(None)
            return finishing.wrapped(call)

        finishing = pending.Finishing()
        workload = Workload(watched, keeps_outputs=False)
        meter = Meter(backend, self._health, self.job)
        with _no_collection():
            output, result = meter.time_fixed(self.blanks(benchmark)[0], workload, schedule)
        return finishing.handed_back(output), [result]

    def without_value(self, benchmark: Benchmark, status: Status, reason: str) -> list[Result]:
        return [replace(each, status=status, reason=reason) for each in self.blanks(benchmark)]

    def failed(self, benchmark: Benchmark, error: BaseException) -> list[Result]:
        if isinstance(error, NotImplementedError):
            return self.without_value(
                benchmark, Status.UNSUPPORTED, str(error) or "not implemented"
            )
        return self.without_value(benchmark, Status.ERROR, exception_reason(error))

    def finish(
        self, benchmark: Benchmark, results: Sequence[Result], share: Share | None = None
    ) -> None:
        """This ends the process if the case has broken its CUDA context."""
        if files := self._imports.new_files():
            events.report(Header(environment=files))
        self._imports_commit = self._imports_commit or imports_commit(self.source)
        is_fixed = results[0].details.get("stopped") == FIXED
        events.report(
            Finished(
                case=benchmark.name,
                results=tuple(results),
                cells=tuple(self.blanks(benchmark)) if is_fixed else (),
                place=benchmark.place,
                imports_commit=self._imports_commit,
                share=share,
            )
        )
        if self._described and any(each.status == Status.ERROR for each in results):
            try:
                self._described.wait(None)
            except Exception:
                sys.stderr.flush()
                os._exit(events.RESTART)
        giving_way.check_memory()
        TURN.pass_if_wanted()

    def _backend(self) -> Backend:
        backend = frameworks.backend(self.job.device)
        if backend is not self._described:
            self._described = backend
            backend.uneven_budget_s = uneven_budget_s(self.job.case_timeout_s)
            backend.wait(backend.upload(CONTROL_INPUT))
            events.report(Header(environment=backend.libraries()))
        return backend

    @cached_property
    def _health(self) -> Health:
        health = self.device.health(self.orders.on_gpu)
        health.context_created()
        if self.job.turn and not self.job.gives_way:
            health.excuse(self.device.processes() - self.orders.on_gpu)
        return health


@contextmanager
def _no_collection() -> Iterator[None]:
    """A full collection takes as long as the program's heap is large, whatever the case does."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@cache
def recorder() -> Recorder:
    return Recorder()
