"""The KernelBench page: for each level, its models side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nightbench.records.results import Status
from nightbench.records.runs import PIPELINE
from nightbench.report import wording as say
from nightbench.report.addresses import case_key, case_page
from nightbench.report.grid import is_unverified
from nightbench.report.site.environments import environment_of
from nightbench.report.site.pages import Site
from nightbench.warehouse.queries.runs import Row

# The speed-ups at which fast_p is drawn.
THRESHOLDS = np.linspace(0, 3, 61).round(2)


@dataclass(frozen=True)
class Model:
    name: str
    suite: str
    device: str
    problems: dict[int, Row]  # of its latest run
    scores: list[Row]  # oldest first

    @property
    def variant(self) -> str:
        return next((each["variant"] for each in self.problems.values()), "")

    @cached_property
    def chart(self) -> dict[str, object]:
        speedups = [p["speedup"] or 0 for p in self.problems.values() if p["status"] == Status.OK]
        curve = (np.array(speedups)[:, None] > THRESHOLDS).sum(axis=0) / len(self.problems)
        return {
            "name": say.place(self.name, environment_of(self.suite), self.device),
            "p": THRESHOLDS.tolist(),
            "curve": None if self.scores[-1]["fast_p"] is None else curve.tolist(),
            "runs": [
                {
                    "when": say.moment(score["measured_at"]),
                    "fast": score["fast_p"],
                    "correct": score["correct"] / score["problems"],
                }
                for score in self.scores
            ],
        }


def _in_order(item: tuple[tuple[str, int | None], object]) -> tuple[str, float]:
    (project, level), _ = item
    return project, level or np.inf


def write_kernels(
    site: Site, problems: Sequence[Row], scores: Sequence[Row], overall: Sequence[Row]
) -> None:
    levels: dict[tuple[str, int | None], dict[tuple[str, ...], Model]] = defaultdict(dict)
    for row in scores:
        name = row["backend"], row["suite"], row["device"]
        models = levels[row["project"], row["level"]]
        models.setdefault(name, Model(*name, {}, [])).scores.append(row)
    for row in problems:
        key = case_key(*(row[part] for part in ("project", "suite", "device", "case", "backend")))
        model = levels[row["project"], row["level"]][row["backend"], row["suite"], row["device"]]
        if is_unverified(row["speedup"], row["source"] == PIPELINE):
            row["flags"].append("an imported speed-up, which nightbench has not verified")
        model.problems[row["problem"]] = row | {"page": case_page(key)}
    several = len({project for project, _ in levels}) > 1
    sections = [
        {
            "title": (f"{project}, " if several else "") + f"Level {level or 'unknown'}",
            "models": sorted(models.values(), key=lambda m: -(m.scores[-1]["fast_p"] or 0)),
            "numbers": sorted({number for model in models.values() for number in model.problems}),
            "names": {
                n: p["file"] for m in models.values() for n, p in m.problems.items() if p["file"]
            },
        }
        for (project, level), models in sorted(levels.items(), key=_in_order)
    ]
    site.page("kernelbench.html", "kernelbench.html", sections=sections, overall=overall)
