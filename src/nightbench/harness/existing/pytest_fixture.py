"""The `benchmark` fixture, with the interface of pytest-benchmark and pytest-codspeed."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytest

from nightbench.harness.clocks import Call
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.records.results import Result

Function = Callable[..., Any]


class Stats(dict[str, Any]):
    """In seconds. Tests read them as `stats["mean"]`, `stats.mean` and `stats.stats.mean`."""

    def __getattr__(self, name: str) -> Any:
        if name not in (*self, "stats"):
            raise AttributeError(name)
        return self.get(name, self)

    @classmethod
    def of(cls, result: Result) -> "Stats":
        data = [each / 1e6 for each in result.samples_us or [result.median_us or 0]]
        q1, median, q3 = np.quantile(data, [0.25, 0.5, 0.75]).tolist()
        mean = statistics.fmean(data)
        return cls(
            **{"min": min(data), "max": max(data), "mean": mean, "median": median},
            **{"q1": q1, "q3": q3, "iqr": q3 - q1, "stddev": statistics.pstdev(data)},
            **{"data": data, "rounds": len(data), "total": sum(data), "ops": mean and 1 / mean},
        )


class Fixture:
    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, item: pytest.Item, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self.name, self.fullname = item.name, item.nodeid
        self.params = dict(benchmark.params) or None
        self.param = getattr(getattr(item, "callspec", None), "id", None)
        self.group: str | None = None
        self.extra_info: dict[str, Any] = {}
        self.stats: Stats | None = None
        self.results: list[Result] = []

    def __call__(self, function_to_benchmark: Function, /, *args: Any, **kwargs: Any) -> Any:
        return self._record(recorder().measure, partial(function_to_benchmark, *args, **kwargs))

    def pedantic(
        self,
        target: Function,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Function | None = None,
        teardown: Function | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        """nightbench chooses the number of calls, unless the test asks for exactly one."""
        given: list[tuple[Sequence[Any], Mapping[str, Any]]] = []

        def tear_down() -> None:
            if given:
                last_args, last_kwargs = given.pop()
                if teardown:
                    teardown(*last_args, **last_kwargs)

        def ready() -> Call:
            tear_down()
            given.append((setup and setup()) or (args, kwargs or {}))
            return partial(target, *given[0][0], **given[0][1])

        try:
            if not setup and rounds * iterations + warmup_rounds == 1:
                return self._record(recorder().measure_once, ready())
            if setup or teardown:
                return self._record(partial(recorder().measure, ready=ready), None)
            return self._record(recorder().measure, ready())
        finally:
            tear_down()

    def weave(self, target: object, **kwargs: Any) -> None:
        pytest.skip("nightbench does not support benchmark.weave")

    patch = weave

    def _record(self, measure: Function, call: Call | None) -> Any:
        if self.results:
            raise RuntimeError("the benchmark fixture can be used only once in a test")
        output, self.results = measure(self._benchmark, call)
        self.stats = Stats.of(self.results[0])
        return output
