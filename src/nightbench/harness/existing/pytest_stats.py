"""What a test finds in `benchmark.stats`. The names are pytest-benchmark's. Times are seconds."""

import statistics
from typing import Any

import numpy as np

from nightbench.records.results import Result

# What it takes over from the fixture.
DESCRIPTION = ("group", "name", "fullname", "params", "param", "extra_info", "options")
# How many interquartile ranges beyond a quartile an outlier lies (Tukey).
FENCE = 1.5


class Stats:
    def __init__(self, data: list[float]) -> None:
        self.data, self.sorted_data = data, sorted(data)
        q1, median, q3 = np.quantile(data, [0.25, 0.5, 0.75]).tolist()
        mean, deviation = statistics.fmean(data), statistics.stdev(data) if data[1:] else 0
        reach = FENCE * (q3 - q1)
        inside = [each for each in data if q1 - reach <= each <= q3 + reach]
        far, beyond = sum(abs(each - mean) > deviation for each in data), len(data) - len(inside)
        self._figures = {
            **{"min": min(data), "max": max(data), "mean": mean, "stddev": deviation},
            **{"rounds": len(data), "median": median, "iqr": q3 - q1, "q1": q1, "q3": q3},
            **{"iqr_outliers": beyond, "stddev_outliers": far, "outliers": f"{far};{beyond}"},
            **{"ld15iqr": min(inside), "hd15iqr": max(inside)},
            **{"ops": mean and 1 / mean, "total": sum(data)},
        }
        self.fields = tuple(self._figures)
        vars(self).update(self._figures)

    def as_dict(self) -> dict[str, Any]:
        return dict(self._figures)


class Metadata:
    """Tests read a figure as `stats["mean"]`, `stats.mean` and `stats.stats.mean`."""

    has_error, cprofile_stats = False, None

    def __init__(self, fixture: object, result: Result) -> None:
        self.fixture = fixture
        self.stats = Stats([each / 1e6 for each in result.samples_us or [0]])
        self.iterations = result.details.get("calls_per_sample", 1)
        vars(self).update({key: getattr(fixture, key) for key in DESCRIPTION}, **vars(self.stats))

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)

    def as_dict(
        self,
        include_data: bool = True,
        flat: bool = False,
        stats: bool = True,
        cprofile: Any = None,
    ) -> dict[str, Any]:
        figures = self.stats.as_dict() | {"iterations": self.iterations}
        figures |= {"data": self.stats.data} if include_data else {}
        described = {key: self[key] for key in DESCRIPTION}
        return described | ({} if not stats else figures if flat else {"stats": figures})
