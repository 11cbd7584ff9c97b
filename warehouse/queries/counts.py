"""The counts and kernel times of some runs, by case."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from nightbench.records.fingerprints import FINGERPRINT, Fingerprint
from nightbench.records.history import CaseKey, CountHistory, Counts
from nightbench.records.programs import CURVE, LOSS
from nightbench.records.results import BUSY_TIME, COUNTS
from nightbench.warehouse.store import Connection

_QUERY = f"""
    SELECT
        case_name, backend, case_version, run_id,
        CASE WHEN NOT tainted THEN list_transform(kernels, lambda each: each.name) END,
        list_transform(kernels, lambda each: each.time_us),
        {", ".join(COUNTS)}
    FROM measurements JOIN series USING (series_no) JOIN runs USING (run_no)
    WHERE run_id IN (SELECT unnest(?::VARCHAR[])) AND status = 'ok' AND unit = 'us'
        AND (kernels IS NOT NULL OR coalesce({", ".join(COUNTS)}) IS NOT NULL)
    ORDER BY cache = 'hot', clock
"""
_CURVES = f"""
    FROM (
        SELECT
            case_name, backend, case_version, run_id,
            TRY_CAST(json_extract(details, '{CURVE}') AS DOUBLE[]) AS curve
        FROM measurements JOIN series USING (series_no) JOIN runs USING (run_no)
        WHERE run_id IN (SELECT unnest(?::VARCHAR[])) AND case_name = '{LOSS}'
    ) WHERE len(curve) = list_count(curve)
"""
_FINGERPRINTS = f"""
    SELECT
        case_name, backend, case_version, run_id,
        max(details ->> '$.{FINGERPRINT}.gpu'), max(details ->> '$.{FINGERPRINT}.host')
    FROM measurements JOIN series USING (series_no) JOIN runs USING (run_no)
    WHERE run_id IN (SELECT unnest(?::VARCHAR[])) AND status = 'ok' AND cache = 'hot'
        AND contains(details, '"{FINGERPRINT}"')
    GROUP BY ALL
"""


def read_counts(
    db: Connection, columns: Mapping[str, int], with_fingerprints: bool = False
) -> CountHistory:
    """`columns` gives the runs to read, by id. Where clocks or caches differ, hot and wall win."""
    found: dict[CaseKey, dict[int, Counts]] = defaultdict(dict)
    rows = db.execute(_QUERY, [list(columns)]).fetchall()
    for case, backend, version, run_id, names, times, *totals in rows:
        ours = found[case, backend, version.removesuffix(BUSY_TIME)]
        other = ours.get(columns[run_id], Counts(totals={}, kernels={}))
        kernels: dict[str, float] = defaultdict(float)
        for name, time in zip(names or (), times or (), strict=False):
            kernels[name] += time
        given = {key: value for key, value in zip(COUNTS, totals, strict=True) if value is not None}
        ours[columns[run_id]] = Counts(
            totals={**other.totals, **given}, kernels=dict(kernels) or other.kernels
        )
    for case, backend, version, run_id, curve in db.execute(_CURVES, [list(columns)]).fetchall():
        found[case, backend, version][columns[run_id]] = Counts(totals={}, kernels={}, curve=curve)
    rows = db.execute(_FINGERPRINTS, [list(columns)]).fetchall() if with_fingerprints else []
    for case, backend, version, run_id, gpu, host in rows:
        ours = found[case, backend, version.removesuffix(BUSY_TIME)]
        if counts := ours.get(columns[run_id]):
            known = Fingerprint(gpu=gpu or counts.code.gpu, host=host or counts.code.host)
            ours[columns[run_id]] = replace(counts, code=known)
    return found
