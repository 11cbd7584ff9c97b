"""Runs a suite of cases so that every planned cell gets one result, whatever the cases do."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from nightbench.harness.cases.messages import Listing, Measured, SetUp, Siblings
from nightbench.harness.cases.plan import plan
from nightbench.harness.clocks import TIMING_POLICY
from nightbench.harness.devices import device_named
from nightbench.harness.processes.allowance import Allowance
from nightbench.harness.processes.child import Child, ChildLost
from nightbench.harness.processes.turns import wait_for_turn
from nightbench.records import NightbenchError
from nightbench.records.job import Job
from nightbench.records.least_versions import TooOld
from nightbench.records.results import Cell, Header, Result, Status, series_version
from nightbench.records.turns import own_time

CHILD = "nightbench.harness.cases.child"
# Importing a framework from a cold disk must not count against a short limit for cases.
_MIN_START_TIMEOUT_S = 120


def records(
    job: Job, header: Header, env: Mapping[str, str]
) -> Generator[Header | Result, None, None]:
    """Raises NightbenchError if the cases cannot be imported, or the job selects none."""
    with closing(_Supervisor(job, header, env)) as supervisor:
        yield from supervisor.records()


class _Supervisor:
    """Runs one child at a time. The child that lists the cases also runs the first backend."""

    def __init__(self, job: Job, header: Header, env: Mapping[str, str]) -> None:
        self._job, self._env = job, env
        self._device = device_named(job.device)
        self._header = header
        self._clock = partial(own_time, job.turn)
        self._sets_up_early = bool(job.turn) and not job.gives_way
        self._start_timeout_s = max(job.case_timeout_s, _MIN_START_TIMEOUT_S)
        self._child: Child | None = None
        # Children that are set up and wait for their turn, with their libraries, by framework.
        self._waiting: dict[str, tuple[Child, Mapping[str, str]]] = {}
        self._versions: dict[str, str] = {}
        self._allowance = Allowance(job.portion, self._clock)
        self._on_gpu_before = self._on_gpu()
        self._siblings: frozenset[int] = frozenset()

    def records(self) -> Iterator[Header | Result]:
        try:
            listings = self._start()
        except ChildLost as lost:
            raise NightbenchError(f"cannot import {self._job.source}: {lost}") from None
        self._versions = {listing.name: listing.version for listing in listings}
        planned = plan(self._job, listings)
        yield replace(
            self._header,
            environment={**self._header.environment, "timing_policy": TIMING_POLICY},
            planned=tuple(cell for cells in planned.values() for cell in cells),
        )
        if self._job.turn and self._sets_up_early:
            self._wait_for_turn(Path(self._job.turn), planned)
        for framework, cells in planned.items():
            yield from self._backend_records(framework, cells)
            self._end_child()
        if self._allowance.has_refused:
            yield Header(stopped=True)

    def close(self) -> None:
        self._end_child()
        while self._waiting:
            self._waiting.popitem()[1][0].close()

    def _wait_for_turn(self, folder: Path, planned: Mapping[str, Sequence[Cell]]) -> None:
        """Set up beside other jobs. What fails here is tried again in this job's own turn."""
        for framework, cells in planned.items():
            with suppress(ChildLost, NightbenchError):
                libraries = self._open_backend(framework)
                assert self._child
                for case in dict.fromkeys(cell.case for cell in cells):
                    if not self._child.ask(SetUp(case), self._job.case_timeout_s):
                        break
                self._waiting[framework], self._child = (self._child, libraries), None
            self._end_child()
        wait_for_turn(folder)
        self._siblings = self._on_gpu() - self._on_gpu_before

    def _on_gpu(self) -> frozenset[int]:
        return self._device.processes() if self._sets_up_early else frozenset()

    def _end_child(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def _backend_records(self, framework: str, cells: Sequence[Cell]) -> Iterator[Header | Result]:
        errors: dict[str, str] = {}
        admitted = (cell for cell in cells if self._allowance.admits(cell.case))
        for index, cell in enumerate(admitted):
            # A case that hung on one clock need not hang again on the next.
            if cell.case in errors:
                yield self._error(cell, errors[cell.case])
                continue
            if index == 0 or self._child is None:
                try:
                    libraries = self._open_backend(framework)
                except TooOld:
                    raise
                except (ChildLost, NightbenchError) as error:
                    reason = f"crash: {cell.backend} could not start: {error}"
                    yield from (self._error(rest, reason) for rest in (cell, *admitted))
                    return
                if index == 0:
                    yield replace(self._header, environment=libraries)
            measured = self._measure(cell)
            result = measured.result
            if measured.files:
                yield replace(self._header, environment=measured.files)
            if result.status is Status.ERROR:
                errors[cell.case] = result.reason
            yield self._allowance.charged(result)

    def _start(self) -> list[Listing]:
        self._child = Child(CHILD, self._device, self._env, self._clock)
        return list(self._child.ask(self._job, self._start_timeout_s))

    def _open_backend(self, framework: str) -> Mapping[str, str]:
        if framework in self._waiting:
            self._child, libraries = self._waiting.pop(framework)
        else:
            if self._child is None:
                self._start()
            assert self._child
            libraries = self._child.ask(framework, self._start_timeout_s)
        self._child.ask(Siblings(self._siblings), self._start_timeout_s)
        return libraries

    def _measure(self, cell: Cell) -> Measured:
        assert self._child
        try:
            measured: Measured = self._child.ask(cell, self._job.case_timeout_s)
        except ChildLost as lost:
            measured = Measured(self._error(cell, str(lost)), reusable=False)
        if not measured.reusable:
            self._end_child()
        return measured

    def _error(self, cell: Cell, reason: str) -> Result:
        version = series_version(self._versions[cell.case], cell.clock)
        return Result(**asdict(cell), version=version, status=Status.ERROR, reason=reason)
