-- The usual questions. docs/sql.md shows each in use.

CREATE MACRO case_history(name) AS TABLE
SELECT
    r.project, r.suite, case_name, backend, clock, cache, r.device, r.commit_sha, r.measured_at,
    status, median_us, iqr_us, error_ratio, value, unit, tainted, on_branch, case_version, place
FROM results AS r JOIN timeline USING (run_no)
WHERE case_name = name
ORDER BY r.project, r.suite, r.device, backend, clock, cache, place;

CREATE VIEW latest AS
SELECT results.* FROM results SEMI JOIN (
    SELECT arg_max(line_no, place) AS line_no, arg_max(run_no, place) AS run_no
    FROM series JOIN (
        SELECT series_no, arg_max(run_no, place) AS run_no, max(place) AS place
        FROM measurements JOIN timeline USING (run_no) WHERE on_branch GROUP BY series_no
    ) USING (series_no)
    WHERE case_name <> '*'
    GROUP BY project, suite, case_name, backend, clock, cache, device, unit
) USING (line_no, run_no);

CREATE MACRO compare_commits(a, b) AS TABLE
SELECT
    project, suite, case_name, backend, clock, cache, device, unit, bigger_is_better,
    status_a, status_b, value_a, value_b, value_b / nullif(value_a, 0) AS ratio
FROM series JOIN (
    SELECT
        line_no AS series_no,
        arg_max(status, measured_at) FILTER (is_a) AS status_a,
        arg_max(status, measured_at) FILTER (is_b) AS status_b,
        median(value) FILTER (is_a AND NOT tainted) AS value_a,
        median(value) FILTER (is_b AND NOT tainted) AS value_b
    FROM (SELECT run_no, series_no, status, value, tainted FROM measurements)
    JOIN series USING (series_no)
    JOIN (
        SELECT
            run_no, coalesce(measured_at, TIMESTAMP '1970-01-01') AS measured_at,
            starts_with(commit_sha, a) AS is_a, starts_with(commit_sha, b) AS is_b
        FROM runs WHERE starts_with(commit_sha, a) OR starts_with(commit_sha, b)
    ) USING (run_no)
    GROUP BY line_no
) USING (series_no)
ORDER BY ratio DESC NULLS LAST, case_name, backend, clock;

-- A mean over whatever each side has would move when cases come and go.
CREATE MACRO overall_change(a, b) AS TABLE
SELECT
    project, suite, backend, clock, device,
    exp(avg(ln(CASE WHEN ratio > 0 THEN ratio END))) AS geomean_ratio,
    count(ratio) AS in_both, count(value_a) AS in_a, count(value_b) AS in_b
FROM compare_commits(a, b) WHERE unit = 'us'
GROUP BY project, suite, backend, clock, device
ORDER BY project, suite, backend, clock, device;

CREATE MACRO compare_backends(a, b) AS TABLE
SELECT
    project, suite, case_name, clock, cache, device,
    max(status) FILTER (backend = a) AS status_a,
    max(status) FILTER (backend = b) AS status_b,
    max(median_us) FILTER (backend = a) AS median_us_a,
    max(median_us) FILTER (backend = b) AS median_us_b,
    median_us_b / median_us_a AS ratio
FROM latest WHERE backend IN (a, b) AND unit = 'us'
GROUP BY project, suite, case_name, clock, cache, device
ORDER BY ratio DESC NULLS LAST, case_name, clock;

-- From differences between neighbouring runs, so that a real step does not count as noise.
-- 1.0484 turns their median into the standard deviation of a normal distribution.
CREATE VIEW noise AS
SELECT project, suite, case_name, backend, clock, cache, device, runs, spread
FROM series JOIN (
    SELECT line_no AS series_no, count(*) AS runs, 1.0484 * median(abs(step)) AS spread
    FROM (
        SELECT line_no, ln(value / lag(value) OVER (PARTITION BY line_no ORDER BY place)) AS step
        FROM measurements JOIN series USING (series_no) JOIN (
            SELECT run_no, place FROM timeline WHERE on_branch
            QUALIFY row_number() OVER (
                PARTITION BY project, suite, device, shard || worker ORDER BY place DESC
            ) <= 30
        ) USING (run_no)
        WHERE value > 0 AND NOT tainted
    )
    GROUP BY line_no HAVING count(*) >= 3
) USING (series_no);

CREATE VIEW coverage AS
SELECT
    project, suite, device, backend, commit_sha, measured_at, run_id, place,
    ok, verified_only, unsupported, incorrect, error, missing,
    ok / (ok + verified_only + unsupported + incorrect + error + missing) AS timed_share
FROM timeline JOIN (
    SELECT
        run_no, backend,
        count(*) FILTER (status = 'ok') AS ok,
        count(*) FILTER (status = 'verified_only') AS verified_only,
        count(*) FILTER (status = 'unsupported') AS unsupported,
        count(*) FILTER (status = 'incorrect') AS incorrect,
        count(*) FILTER (status = 'error') AS error,
        count(*) FILTER (status = 'missing') AS missing
    FROM measurements JOIN series USING (series_no) GROUP BY run_no, backend
) USING (run_no);

CREATE VIEW error_ratios AS
SELECT project, suite, device, backend, commit_sha, measured_at, place, worst_case, error_ratio
FROM timeline JOIN (
    SELECT
        run_no, backend, arg_max(case_name, error_ratio) AS worst_case,
        max(error_ratio) AS error_ratio
    FROM measurements JOIN series USING (series_no)
    WHERE error_ratio IS NOT NULL GROUP BY run_no, backend
) USING (run_no);

CREATE VIEW environment_changes AS
SELECT project, suite, device, worker, commit_sha, measured_at, place, setting, before, after
FROM (
    SELECT
        *,
        json_extract_string(environment, pointer) AS after,
        json_extract_string(previous, pointer) AS before
    FROM (
        SELECT *, '/' || replace(replace(setting, '~', '~0'), '/', '~1') AS pointer
        FROM (
            SELECT
                *,
                unnest(list_distinct(list_concat(json_keys(environment), json_keys(previous))))
                AS setting
            FROM (
                SELECT
                    *,
                    lag(environment) OVER (
                        PARTITION BY project, suite, device, worker ORDER BY place
                    ) AS previous
                FROM timeline WHERE on_branch AND failure IS NULL
            )
            WHERE previous IS NOT NULL
        )
    )
)
WHERE before IS DISTINCT FROM after;

CREATE VIEW solutions AS
SELECT
    *,
    try_cast(json_extract_string(details, 'level') AS INTEGER) AS level,
    try_cast(json_extract_string(details, 'problem') AS INTEGER) AS problem
FROM results
WHERE problem IS NOT NULL AND regexp_matches(recorded_name, '^(L\d+_)?P\d+')
    AND coalesce(json_extract_string(details, 'sample'), '0') = '0'
    AND NOT coalesce(json_type(details, 'problem_file') = 'NULL', false)
    AND backend <> 'reference' AND NOT starts_with(backend, 'reference-');

-- As KernelBench defines them: fast_p counts all problems, and the mean only the correct ones.
CREATE MACRO fast_p(p) AS TABLE
SELECT
    project, suite, backend, device, max(run_id) AS run_id, max(measured_at) AS measured_at, level,
    count(*) AS problems,
    count(*) FILTER (status = 'ok') AS correct,
    count(*) FILTER (json_array_length(details, 'flags') > 0) AS flagged,
    count(*) FILTER (status = 'incorrect') AS incorrect,
    count(*) FILTER (status = 'error') AS error,
    count(*) FILTER (status = 'missing') AS missing,
    CASE WHEN count(speedup) > 0 OR correct = 0 THEN
        count(*) FILTER (status = 'ok' AND speedup > p) / count(*)
    END AS fast_p,
    exp(avg(ln(CASE WHEN status = 'ok' AND speedup > 0 THEN speedup END))) AS geomean_speedup,
    sum(passes::INTEGER)::BIGINT AS upstream_correct,
    sum((passes::INTEGER) * coalesce(upstream > p, false)::INTEGER) / count(*) AS upstream_fast_p,
    exp(avg(ln(CASE WHEN passes THEN upstream END))) AS upstream_geomean_speedup
FROM (
    SELECT
        *,
        json_extract_string(details, 'upstream_correct')::BOOLEAN AS passes,
        json_extract_string(details, 'upstream_speedup')::DOUBLE AS upstream
    FROM solutions JOIN (SELECT run_no, occasion FROM timeline) USING (run_no)
)
GROUP BY project, suite, backend, device, occasion, level
ORDER BY project, backend, measured_at, level;

-- What is not listed here is internal, and may change with a migration.
CREATE VIEW dictionary AS
FROM (
    SELECT table_name AS name, NULL AS column_name, 'table' AS type, comment
    FROM duckdb_tables() WHERE NOT internal AND NOT temporary
    UNION ALL
    SELECT view_name, NULL, 'view', comment FROM duckdb_views() WHERE NOT internal AND NOT temporary
    UNION ALL
    SELECT function_name || '(' || array_to_string(parameters, ', ') || ')', NULL, 'macro', comment
    FROM duckdb_functions() WHERE NOT internal AND function_type = 'table_macro'
    UNION ALL
    SELECT table_name, column_name, data_type, comment FROM duckdb_columns() WHERE NOT internal
)
WHERE name NOT IN ('measurements', 'series', 'incident_records', 'schema_version')
    AND column_name IS DISTINCT FROM 'line_no';
