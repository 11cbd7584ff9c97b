"""A call that is ready to be timed. It has no reference, so nothing about it is checked."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from nightbench.harness.checking.output_summary import summarise
from nightbench.harness.clocks import Workload
from nightbench.harness.frameworks.base import Backend
from nightbench.harness.measuring import pending
from nightbench.harness.processes.turns import TURN
from nightbench.records.explanations import OutputPart


class PreparedCall:
    """`start` must come before it is timed."""

    # Added to the reason of a result whose work grows from call to call.
    advice_on_growth = ""
    # What a subclass may know about the call.
    copy_outputs, output_bytes, dtype = False, 0, ""
    moved = flops = 0.0

    def __init__(
        self, backend: Backend, workload: Workload, params: Mapping[str, Any], summarised: bool
    ) -> None:
        """With `summarised`, it keeps a summary of the first output, to compare between commits."""
        self._backend, self.workload, self.params = backend, workload, params
        self._summarised = summarised
        self.summary: tuple[OutputPart, ...] = ()
        self.work: Mapping[str, float] = {}
        self.ratios: list[float] = []

    def start(self) -> Any:
        """Make the first calls, which also compile. Returns the output of the very first."""
        output, self.first_call_s = self._timed_call()
        self._summarise(output)
        self._warm_up()
        return output

    def check_timed(self, outputs: Sequence[Any]) -> None:
        """Raise Incorrect if a timed call went wrong."""

    def check_again(self, fresh_inputs: bool) -> None:
        """Raise Incorrect if it goes wrong on other inputs."""

    def growth(self) -> str:
        """What has grown since the first calls, or ""."""
        return ""

    def _summarise(self, output: Any) -> None:
        self.summary = summarise(output) if self._summarised else ()

    @TURN.kept()
    def _warm_up(self) -> None:
        start = time.perf_counter()
        self.call_s = self._timed_call()[1]
        self.compile_s = max(self.first_call_s - (time.perf_counter() - start), 0)
        self.peak_memory = self._backend.peak_memory(self.workload.ready())

    def _timed_call(self) -> tuple[Any, float]:
        call = self.workload.ready()
        start = time.perf_counter() - TURN.waited_s
        if pending.is_pending(output := call()):
            output = pending.completed(output, self.workload.keeps_outputs)
            self.workload = pending.completing(self.workload)
        self._backend.wait(output)
        return output, time.perf_counter() - TURN.waited_s - start
