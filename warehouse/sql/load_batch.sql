-- Reads the Arrow tables `batch_runs` and `batch_rows`, which join on `run_index`.
-- The variable `as_of` is when their directions were stated, or NULL if that is unknown.
-- 1e-60 and 1e60 are SMALLEST and LARGEST of records/results.py.

CREATE OR REPLACE TEMP TABLE new_runs AS
SELECT
    (SELECT coalesce(max(run_no), 0) FROM runs) + row_number() OVER (ORDER BY run_index) AS run_no,
    *
FROM batch_runs ANTI JOIN runs USING (run_id);

CREATE OR REPLACE TEMP VIEW keyed_rows AS
SELECT
    batch_rows.* EXCLUDE (case_name, case_version) REPLACE (
        CASE WHEN abs(iqr_us::DOUBLE) <= 1e60 THEN iqr_us END AS iqr_us,
        CASE WHEN abs(speedup::DOUBLE) <= 1e60 THEN speedup END AS speedup,
        CASE WHEN control_us::DOUBLE BETWEEN 1e-60 AND 1e60 THEN control_us END AS control_us,
        CASE WHEN compile_us::DOUBLE BETWEEN 0 AND 1e60 THEN compile_us END AS compile_us,
        CASE WHEN duration_us::DOUBLE BETWEEN 0 AND 1e60 THEN duration_us END AS duration_us,
        CASE WHEN relative_error::DOUBLE BETWEEN 1e-60 AND 1e60 THEN relative_error END AS relative_error
    ),
    case_name AS recorded_name,
    case_version AS recorded_version,
    coalesce(bigger_is_better::TINYINT, -1) AS direction,
    coalesce(value, list_median(samples_us::DOUBLE[])) AS figure,
    coalesce(batch_rows.measured_at, new_runs.measured_at) AS moment,
    run_no, project, suite, device, commit_sha
FROM batch_rows JOIN new_runs USING (run_index);

-- A series has one direction, which is the last that was stated.
CREATE OR REPLACE TEMP TABLE batch_series AS
SELECT
    * EXCLUDE (last, timed),
    bool_or(timed) OVER same AS timed,
    arg_max(nullif(direction, -1)::BOOLEAN, (timed, last)) OVER same AS bigger_is_better
FROM (
    SELECT
        project, suite, recorded_name, recorded_version, backend, clock, cache, device, unit,
        direction, max(run_index) AS last, bool_or(status = 'ok') AS timed
    FROM keyed_rows GROUP BY ALL
)
WINDOW same AS (
    PARTITION BY project, suite, recorded_name, recorded_version, backend, clock, cache, device, unit
);

CREATE OR REPLACE TEMP VIEW matched_series AS
SELECT b.*, series_no
FROM batch_series AS b JOIN series AS s USING (
    project, suite, recorded_name, recorded_version, backend, clock, cache, device, unit
)
-- Format 1 may have left a series for each direction.
QUALIFY row_number() OVER (
    PARTITION BY b.rowid ORDER BY b.bigger_is_better IS DISTINCT FROM s.bigger_is_better, series_no
) = 1;

INSERT INTO series BY NAME
SELECT
    *, recorded_name AS case_name, recorded_version AS case_version, series_no AS line_no,
    getvariable('as_of')::TIMESTAMP AS directed_at
FROM (
    SELECT
        (SELECT coalesce(max(series_no), 0) FROM series)
        + row_number() OVER (ORDER BY project, suite, recorded_name, backend, clock) AS series_no,
        *
    FROM (
        SELECT * EXCLUDE (direction, timed) FROM batch_series
        EXCEPT SELECT * EXCLUDE (direction, timed, series_no) FROM matched_series
    )
);

CREATE OR REPLACE TEMP TABLE row_series AS FROM matched_series;

UPDATE series SET bigger_is_better = new.bigger_is_better, directed_at = getvariable('as_of')
FROM (SELECT DISTINCT series_no, bigger_is_better FROM row_series WHERE timed AND unit <> 'us') AS new
WHERE series.series_no = new.series_no AND (
    series.bigger_is_better IS NULL
    OR (new.bigger_is_better IS NOT NULL AND coalesce(directed_at, '-infinity') <= getvariable('as_of'))
    -- An import withdraws a guess of format 1. A night does not: its alerts would stop unnoticed.
    OR (directed_at IS NULL AND getvariable('as_of') IS NOT NULL
        AND EXISTS (FROM new_runs WHERE source <> 'pipeline'))
);

CREATE OR REPLACE TEMP VIEW new_rows AS
SELECT
    run_no, series_no, measured_at, commit_sha, moment, tainted,
    CASE WHEN invalid THEN 'error' ELSE status END AS status,
    CASE WHEN invalid THEN 'invalid value: a figure is absent, not finite, or no positive time'
        ELSE nullif(reason::VARCHAR, '') END AS reason,
    -- A wrong result's time must never enter a baseline.
    CASE WHEN status = 'ok' AND NOT invalid THEN if(abs(figure) < 1e-60, 0, figure) END AS value,
    CASE WHEN status = 'ok' AND NOT invalid THEN coalesce(
        iqr_us,
        list_aggregate(samples_us::DOUBLE[], 'quantile_cont', 0.75)
        - list_aggregate(samples_us::DOUBLE[], 'quantile_cont', 0.25)
    ) END AS iqr_us,
    CASE WHEN status = 'ok' AND NOT invalid AND unit = 'us'
        THEN trimmed_mean(samples_us::DOUBLE[]) END AS mean_us,
    error_ratio, speedup, peak_memory_bytes, control_us, samples_us, details, compile_us,
    launches, synchronisations, bytes_to_host, bytes_from_host, compilations, python_calls, c_calls,
    kernels, duration_us, relative_error
FROM (
    SELECT
        *,
        status = 'ok' AND coalesce(
            greatest(abs(figure), list_max(samples_us::DOUBLE[])) > 1e60  -- as NaN is
            OR (unit = 'us' AND least(figure, list_min(samples_us::DOUBLE[])) < 1e-60),
            -- Some sources round a time away, and keep its speed-up.
            speedup IS NULL
        ) AS invalid
    FROM keyed_rows
) JOIN row_series USING (
    project, suite, recorded_name, recorded_version, backend, clock, cache, device, unit, direction
);

-- An imported result is known if its series has one of that commit, time and value already. So a
-- file that has grown adds only what is new.
CREATE OR REPLACE TEMP TABLE known AS
SELECT new.run_no, new.series_no
FROM new_rows AS new SEMI JOIN (
    SELECT series_no, commit_sha, coalesce(m.measured_at, runs.measured_at) AS moment, status, value
    FROM measurements AS m JOIN runs USING (run_no)
    WHERE (project, suite, device, coalesce(commit_sha, '')) IN (
        SELECT (project, suite, device, coalesce(commit_sha, ''))
        FROM new_runs WHERE source <> 'pipeline'
    )
) AS old
ON new.series_no = old.series_no AND new.status = old.status
    AND new.commit_sha IS NOT DISTINCT FROM old.commit_sha
    AND new.moment IS NOT DISTINCT FROM old.moment
    AND new.value IS NOT DISTINCT FROM old.value;

CREATE OR REPLACE TEMP TABLE with_news AS
SELECT run_no FROM new_runs
LEFT JOIN (SELECT run_index, count(*) AS given FROM batch_rows GROUP BY ALL) USING (run_index)
LEFT JOIN (SELECT run_no, count(*) AS old FROM known GROUP BY ALL) USING (run_no)
WHERE source = 'pipeline' OR given > coalesce(old, 0);

-- Two runs may share some results by chance. Unless each row has a time of its own, as in a
-- history table, a run is known as a whole or not at all.
DELETE FROM known
WHERE run_no IN (SELECT run_no FROM with_news)
    AND run_no IN (SELECT run_no FROM new_runs WHERE source <> 'history' OR measured_at IS NULL);

INSERT INTO runs BY NAME
SELECT * EXCLUDE (run_index) FROM new_runs SEMI JOIN with_news USING (run_no);

INSERT INTO measurements BY NAME
SELECT * EXCLUDE (commit_sha, moment) FROM new_rows ANTI JOIN known USING (run_no, series_no);
