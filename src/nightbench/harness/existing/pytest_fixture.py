"""The `benchmark` fixture, with the interface of pytest-benchmark and pytest-codspeed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import pytest

from nightbench.harness.clocks import Call
from nightbench.harness.clocks.fixed import Schedule
from nightbench.harness.existing.pytest_stats import Metadata
from nightbench.harness.existing.recorder import Benchmark, recorder
from nightbench.records.params import as_params
from nightbench.records.results import Result

Function = Callable[..., Any]
# After its rounds, pytest-codspeed always makes one more call for the result.
ONLY_CODSPEED = bool(find_spec("pytest_codspeed")) and not find_spec("pytest_benchmark")


class FixtureAlreadyUsed(RuntimeError):
    pass


class BenchmarkFixture:
    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, item: pytest.Item, benchmark: Benchmark) -> None:
        self._benchmark, self._is_used = benchmark, False
        self.name, self.fullname = item.name, item.nodeid
        self.params = dict(benchmark.params) or None
        self.param = getattr(getattr(item, "callspec", None), "id", None)
        marker = item.get_closest_marker("benchmark")
        self.options = dict(marker.kwargs) if marker else {}
        self.group: str | None = self.options.pop("group", None)
        self.extra_info: dict[str, Any] = {}
        self.stats: Metadata | None = None
        self._results: list[Result] = []
        self._woven = ExitStack()
        self._follows_codspeed = item.config.getoption("codspeed") or ONLY_CODSPEED

    def __class_getitem__(cls, item: object) -> type:
        return cls

    def __call__(self, function_to_benchmark: Function, /, *args: Any, **kwargs: Any) -> Any:
        """Returns the result of a last call, which is not timed."""
        self.whole_test(call := partial(function_to_benchmark, *args, **kwargs))
        return call()

    def whole_test(self, call: Call) -> None:
        self._use()
        self._keep(recorder().measure(self._benchmark, call))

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
        """It makes the calls that the replaced plugin makes, and no others."""
        self._use()
        _check_counts(
            rounds=(rounds, 1), iterations=(iterations, 1), warmup_rounds=(warmup_rounds, 0)
        )
        if setup and iterations > 1:
            raise ValueError("with a `setup`, `iterations` must be 1")
        given: list[tuple[Sequence[Any], Mapping[str, Any]]] = []

        def tear_down() -> None:
            if given:
                last_args, last_kwargs = given.pop()
                if teardown:
                    teardown(*last_args, **last_kwargs)

        def ready() -> Call:
            tear_down()
            if (made := setup and setup()) and (args or kwargs):
                raise TypeError("`setup` returns the arguments, so `args` and `kwargs` cannot")
            given.append(made or (args, kwargs or {}))
            return partial(target, *given[0][0], **given[0][1])

        schedule = Schedule(rounds=rounds, calls=iterations, warm_ups=warmup_rounds)
        try:
            output, results = recorder().measure_fixed(self._benchmark, ready, schedule)
            self._keep(results)
            return ready()() if iterations > 1 or self._follows_codspeed else output
        finally:
            tear_down()

    def weave(self, target: object, **options: Any) -> None:
        """Time the function `target` wherever the test calls it."""
        aspectlib = pytest.importorskip("aspectlib")

        def timed(function: Function) -> Function:
            return lambda *args, **kwargs: self(function, *args, **kwargs)

        self._woven.callback(aspectlib.weave(target, timed, **options).rollback)

    patch = weave

    def finish(self) -> list[Result]:
        """Its results, once the test has ended. The test may add to `extra_info` until then."""
        self._woven.close()
        extra = as_params({str(key): value for key, value in self.extra_info.items()})
        more = {key: v for key, v in (("group", self.group), ("extra_info", extra)) if v}
        return [replace(each, details={**each.details, **more}) for each in self._results]

    def _use(self) -> None:
        if self._is_used:
            raise FixtureAlreadyUsed("the benchmark fixture can be used only once in a test")
        self._is_used = True

    def _keep(self, results: list[Result]) -> None:
        self._results, self.stats = results, Metadata(self, results[0])


def _check_counts(**counts: tuple[object, int]) -> None:
    for name, (count, least) in counts.items():
        if not isinstance(count, int) or count < least:
            raise ValueError(f"`{name}` must be a whole number, and at least {least}")
