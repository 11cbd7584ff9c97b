-- Reads known_runs. Each case that a suite still has, with what its last run has shown.
WITH met AS (
    SELECT run_no, recorded_name, true AS is_measured
    FROM measurements JOIN series USING (series_no) WHERE recorded_name <> '*'
    UNION ALL
    SELECT run_no, recorded_name, false FROM left_out JOIN known_runs USING (run_id)
),
cases AS (
    SELECT worker, suite, recorded_name, arg_min(run_no, age) FILTER (is_measured) AS run_no
    FROM met JOIN known_runs USING (run_no)
    GROUP BY worker, suite, recorded_name HAVING bool_or(is_current)
),
shown AS (
    SELECT
        run_no, recorded_name,
        sum(coalesce(duration_us / 1e6, TRY_CAST(json_extract_string(details, '$.seconds') AS DOUBLE))) AS seconds,
        list_distinct(flatten(list(json_extract_string(details, '$.files[*]')))) AS files,
        list_distinct(flatten(list([kernel.name FOR kernel IN kernels]))) AS kernels
    FROM measurements JOIN series USING (series_no)
    WHERE run_no IN (SELECT run_no FROM cases) AND recorded_name <> '*'
    GROUP BY run_no, recorded_name
)
SELECT
    cases.worker, cases.suite, recorded_name, run_no, shown.seconds, files, kernels,
    sum_seconds
FROM cases LEFT JOIN (
    SELECT *, sum(seconds) OVER (PARTITION BY run_no) AS sum_seconds FROM shown
) AS shown USING (run_no, recorded_name)
ORDER BY cases.worker, cases.suite, recorded_name
