"""Measures callables within the user's program, and reports them to the supervisor."""

import gc
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from nightbench.harness.checking.output_summary import summarise
from nightbench.harness.clocks import Call, Workload, uneven_budget_s
from nightbench.harness.devices import device_named
from nightbench.harness.devices.health import Health
from nightbench.harness.environment.imports import OutsideImports, imports_commit
from nightbench.harness.existing import events, frameworks
from nightbench.harness.existing.events import Finished, Started
from nightbench.harness.failures import exception_reason
from nightbench.harness.frameworks.base import CONTROL_INPUT, Backend
from nightbench.harness.measuring.meter import Meter
from nightbench.harness.measuring.modes import modes
from nightbench.harness.measuring.prepared_call import PreparedCall
from nightbench.harness.processes import turns
from nightbench.records.job import matches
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
        self.source = Path(self.job.source)
        self._imports = OutsideImports(self.source, os.environ[events.FOLDER_VARIABLE])
        self._described: Backend | None = None
        self._imports_commit = False

    def wants(self, name: str) -> bool:
        job = self.job
        selected = name in job.cases if job.exact else matches(name, job.cases)
        return selected and job.owns(name) and name not in self.orders.done

    def plan(self, benchmarks: Iterable[Benchmark]) -> None:
        """Any of these that gives no result is then reported as missing."""
        planned = tuple(each.cell for benchmark in benchmarks for each in self.blanks(benchmark))
        events.report(Header(planned=planned))

    def wait_for_turn(self) -> None:
        """Call this once the program has done what may be done beside other programs."""
        if self.job.turn:
            turns.wait_for_turn(Path(self.job.turn))

    def blanks(self, benchmark: Benchmark) -> list[Result]:
        """Its results, without a measurement. There is one for each clock and cache mode."""
        assert self.job.program
        blank = Result(
            case=benchmark.name,
            version=benchmark.version,
            backend=self.job.program.backend,
            details=params_details(benchmark.params),
        )
        if benchmark.unit:
            return [replace(blank, unit=benchmark.unit, bigger_is_better=None)]
        return [
            replace(blank, clock=clock, cache=mode, version=series_version(blank.version, clock))
            for clock, mode in modes(self.job)
        ]

    def begin(self, benchmark: Benchmark) -> None:
        """From now until `finish`, a crash or a hang of the program counts against this case."""
        timeout_s = max(self.job.case_timeout_s, benchmark.timeout_s)
        events.report(Started(blanks=tuple(self.blanks(benchmark)), timeout_s=timeout_s))

    def measure(
        self,
        benchmark: Benchmark,
        call: Call | None = None,
        ready: Callable[[], Call] | None = None,
        effects: Call = list,
    ) -> tuple[Any, list[Result]]:
        """Returns the output of the first call, and the results. Raises what the call raises.

        Give `call` if it can be repeated as it is, or else `ready`, which returns each call.
        """

        def collected() -> Call:
            made = ready() if ready else call
            assert made
            gc.collect(0)  # all that is new since collection was turned off
            return made

        backend = self._backend()
        workload = Workload(collected, repeatable=not ready, keeps_outputs=False)
        prepared = _UsersCall(backend, workload, benchmark.params, self.job.profile)
        prepared.effects = effects
        meter, results = Meter(backend, self._health, self.job), []
        with _no_collection():
            output = prepared.start()
            for blank in self.blanks(benchmark):
                try:
                    results.append(meter.time(blank, prepared))
                except NotImplementedError as error:
                    results.append(replace(blank, status=Status.UNSUPPORTED, reason=str(error)))
        return output, results

    def measure_once(self, benchmark: Benchmark, call: Call) -> tuple[Any, list[Result]]:
        """For a call that cannot be repeated. It gets a wall time and nothing else."""
        backend = self._backend()
        start = time.perf_counter()
        backend.wait(output := call())
        return output, self.of_wall_time(benchmark, (time.perf_counter() - start) * 1e6)

    def of_wall_time(self, benchmark: Benchmark, time_us: float) -> list[Result]:
        return [
            replace(blank, median_us=time_us)
            if blank.clock == "wall"
            else replace(blank, status=Status.UNSUPPORTED, reason="it is called only once")
            for blank in self.blanks(benchmark)
        ]

    def without_value(self, benchmark: Benchmark, status: Status, reason: str) -> list[Result]:
        return [replace(each, status=status, reason=reason) for each in self.blanks(benchmark)]

    def failed(self, benchmark: Benchmark, error: BaseException) -> list[Result]:
        if isinstance(error, NotImplementedError):
            return self.without_value(
                benchmark, Status.UNSUPPORTED, str(error) or "not implemented"
            )
        return self.without_value(benchmark, Status.ERROR, exception_reason(error))

    def finish(self, benchmark: Benchmark, results: Sequence[Result]) -> None:
        """This ends the process if the case has broken its CUDA context."""
        if files := self._imports.new_files():
            events.report(Header(environment=files))
        self._imports_commit = self._imports_commit or imports_commit(self.source)
        events.report(
            Finished(
                case=benchmark.name,
                results=tuple(results),
                place=benchmark.place,
                imports_commit=self._imports_commit,
            )
        )
        if self._described and any(each.status == Status.ERROR for each in results):
            try:
                self._described.wait(None)
            except Exception:
                sys.stderr.flush()
                os._exit(events.RESTART)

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
        if self.job.turn:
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
