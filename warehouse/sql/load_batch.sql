-- Reads the Arrow tables `batch_runs` and `batch_rows`, which join on `run_index`.

CREATE OR REPLACE TEMP TABLE new_runs AS
SELECT
    (SELECT coalesce(max(run_no), 0) FROM runs) + row_number() OVER (ORDER BY run_index) AS run_no,
    *
FROM batch_runs ANTI JOIN runs USING (run_id);

INSERT INTO runs BY NAME SELECT * EXCLUDE (run_index) FROM new_runs;

CREATE OR REPLACE TEMP VIEW new_rows AS
SELECT batch_rows.*, run_no, project, suite, device
FROM batch_rows JOIN new_runs USING (run_index);

INSERT INTO series BY NAME
SELECT
    (SELECT coalesce(max(series_no), 0) FROM series)
    + row_number() OVER (ORDER BY project, suite, case_name, backend, clock) AS series_no,
    *
FROM (
    SELECT DISTINCT
        project, suite, case_name, case_version, backend, clock, cache, device, unit,
        bigger_is_better
    FROM new_rows
    EXCEPT SELECT * EXCLUDE (series_no) FROM series
);

INSERT INTO measurements BY NAME
SELECT
    run_no, series_no, status, nullif(reason, '') AS reason, tainted,
    -- A wrong result's time must never enter a baseline.
    CASE WHEN status = 'ok' THEN coalesce(value, list_median(samples_us)) END AS value,
    CASE WHEN status = 'ok' THEN coalesce(
        iqr_us,
        list_aggregate(samples_us, 'quantile_cont', 0.75)
        - list_aggregate(samples_us, 'quantile_cont', 0.25)
    ) END AS iqr_us,
    error_ratio, speedup, peak_memory_bytes, control_us, samples_us, details
FROM new_rows JOIN series USING (
    project, suite, case_name, case_version, backend, clock, cache, device, unit, bigger_is_better
);
