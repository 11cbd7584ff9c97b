"""Format 3 gives each finding an id, an origin and a state, and stores its parts apart."""

import hashlib
import json
import math
from collections.abc import Callable

from nightbench.home import Home
from nightbench.records.runs import branch_name
from nightbench.warehouse.upgrade.files import Json, rewrite

PARTS = {
    "change": ("before", "after", "interval", "bigger_is_better", "control_us", "spread", "nearby"),
    "failure": ("detail", "loss", "intermittent"),
    "context": ("environment", "controls", "everywhere", "suite_changed", "counts", "packages"),
    "chart": ("past", "since"),
}
KEPT = ("kind", "series", "first_bad", "last_good", "returned", "runs", "worker")
METRICS = {"memory": "peak_memory", "precision": "error_ratio"}
FAILURES = ("incorrect", "error", "missing", "flaky", "unsupported")
ORIGINS = {
    "drift": "drift",
    "no_baseline": "new series",
    "by_count": "count",
    "replaces_failure": "changed failure",
}
# Release 0.1.0 accepted every slowdown that no commit caused. Later ones report it from this size.
REPORTED_SHIFT = 0.05


def convert_findings(home: Home) -> None:
    def each_of(**changes: Callable[[Json], Json]) -> Callable[[Json], Json]:
        return lambda file: file | {k: list(map(f, file.get(k, ()))) for k, f in changes.items()}

    def backlog(file: Json) -> Json:
        return {"watched": list(map(_watched, file["shifts"])), "late_runs": file["late_runs"]}

    rewrite(home, home.state / "incidents.json", 3, each_of(incidents=_incident))
    for path in home.state.glob("backlog-*.json"):
        rewrite(home, path, 3, backlog)
    lists = dict.fromkeys(("incidents", "good_news", "in_range"), _incident)
    for path in home.root.glob("nights/*/outcome.json"):
        rewrite(home, path, 3, each_of(**lists, dismissed=_watched, shifts=_watched))
    # The files between a night's stages are read again only if it is resumed.
    for stage in ("judgement", "confirm.*", "bisect.*", "explain.*"):
        for path in home.root.glob(f"nights/*/{stage}.json"):
            rewrite(home, path, 3, each_of(findings=_watched))


def _incident(old: Json) -> Json:
    findings = [_finding(each, f"{old['id']} {n}", True) for n, each in enumerate(old["findings"])]
    is_large = any(
        not f.get("returned")
        and f.get("before")
        and abs(f["after"] / f["before"] - 1) >= REPORTED_SHIFT
        for f in old["findings"]
    )
    accepted_itself = old["state"] == "accepted" and old.get("told") is None
    if old["kind"] == "environment" and accepted_itself and is_large:
        old = old | {"state": "open", "reason": ""}
    return old | {"findings": findings, "ref": (ref := old.get("ref")) and branch_name(ref)}


def _watched(old: Json) -> Json:
    return _finding(old, json.dumps([old["series"], old.get("metric"), old["first_bad"]]), False)


def _finding(old: Json, name: str, is_reported: bool) -> Json:
    is_failure, detected = old["kind"] in FAILURES, old.get("raised")
    origins = (origin for flag, origin in ORIGINS.items() if old.get(flag))
    state = _state(old, is_reported)
    strength = 4 if is_failure or old.get("overdue") else 3 if detected else 2
    return {
        **{key: old[key] for key in KEPT if key in old},
        **{part: {key: old[key] for key in keys if key in old} for part, keys in PARTS.items()},
        "id": hashlib.sha256(name.encode()).hexdigest()[:16],
        "metric": METRICS.get(old["kind"], old.get("metric", "value")),
        "origin": next(origins, "failure" if is_failure else "step"),
        "state": state,
        "strength": strength,
        "detected": detected,
        "investigation": _investigation(old, is_finished=state != "suspect"),
    }


def _state(old: Json, is_reported: bool) -> str:
    rerun = old.get("rerun") or {}
    if is_reported and old.get("returned"):
        return "retired" if old.get("retired") else "fixed"
    if rerun.get("verdict") == "confirmed":
        return "confirmed"
    if is_reported:
        return old["kind"] if old["kind"] in ("environment", "flaky") else "unexplained"
    if rerun.get("at_both"):
        return "shift"
    return "not reproduced" if rerun.get("verdict") == "not reproduced" else "suspect"


def _investigation(old: Json, is_finished: bool) -> Json:
    """One that `is_finished` gets no rerun, so the first night does not measure old incidents."""
    worst = old.get("raised") if old.get("drift") else None
    ends = old.get("tested") or (
        old.get("last_good") and [old["last_good"], worst or old["first_bad"]]
    )
    rerun, bisection, search = (old.get(key) for key in ("rerun", "bisection", "package_search"))
    if bisection:
        suspects = bisection["suspects"]
        bisection = bisection | {"culprit": suspects[0] if len(suspects) == 1 else None}
    if rerun:
        pins = [
            {"main": end["commit_sha"], **end.get("pins", {})}
            for end in ends or ()
            if end.get("commit_sha")
        ]
        if search and search["culprits"] and len(pins) == 2:
            pins = [pins[1] | {"@packages": search[side]} for side in ("good", "bad")]
        size = math.log(rerun["ratio"]) if rerun.get("ratio") else 0
        rerun = rerun | {
            "span": pins if len(pins) == 2 else None,
            "size": -size if old.get("bigger_is_better") else size,
        }
        if not all(value > 0 for value in (*rerun["good"], *rerun["bad"])):
            rerun |= {"ratio": None, "interval": None}
    return {
        "spans": [ends] if ends else [],
        **({"reruns_done": 2, "stalled": 7} if is_finished else {}),
        "rerun": rerun,
        "bisection": bisection,
        "package_search": search,
        "explanation": old.get("explanation"),
    }
