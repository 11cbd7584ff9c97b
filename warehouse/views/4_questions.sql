-- The usual questions. docs/sql.md shows each in use.

CREATE MACRO case_history(name) AS TABLE
SELECT
    r.project, r.suite, case_name, backend, clock, cache, r.device, r.commit_sha, r.measured_at,
    status, median_us, iqr_us, error_ratio, value, unit, tainted, on_branch, case_version, place,
    r.env, r.branch
FROM results AS r JOIN timeline USING (run_no)
WHERE case_name = known_case(name)
ORDER BY r.project, r.suite, r.device, backend, clock, cache, place;
COMMENT ON MACRO TABLE case_history IS 'One case''s results, oldest first.';

CREATE MACRO compare_commits(a, b) AS TABLE
WITH ends AS (
    SELECT unnest(runs_at(a)) AS run_no, true AS is_a, false AS is_b
    UNION ALL SELECT unnest(runs_at(b)), false, true
)
SELECT
    project, suite, case_name, backend, clock, cache, device, unit, bigger_is_better,
    status_a, status_b, value_a, value_b, value_b / nullif(value_a, 0) AS ratio,
    env_of(suite) AS env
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
        SELECT run_no, coalesce(measured_at, TIMESTAMP '1970-01-01') AS measured_at, is_a, is_b
        FROM runs JOIN ends USING (run_no)
    ) USING (run_no)
    GROUP BY line_no
) USING (series_no)
-- So that an unknown name is an error even if the caller's filter leaves no series.
WHERE (SELECT count(run_no) FROM ends) > 0
ORDER BY ratio DESC NULLS LAST, case_name, backend, clock;
COMMENT ON MACRO TABLE compare_commits IS 'Two commits, by SHA, prefix, branch or tag, side by side. ratio is b over a.';

-- A mean over whatever each side has would move when cases come and go.
CREATE MACRO overall_change(a, b) AS TABLE
SELECT
    project, suite, backend, clock, device,
    exp(avg(ln(CASE WHEN ratio > 0 THEN ratio END))) AS geomean_ratio,
    count(ratio) AS in_both, count(value_a) AS in_a, count(value_b) AS in_b, env_of(suite) AS env
FROM compare_commits(a, b) WHERE unit = 'us'
GROUP BY project, suite, backend, clock, device
ORDER BY project, suite, backend, clock, device;
COMMENT ON MACRO TABLE overall_change IS 'The geometric mean of b over a, on the cases that both have.';

CREATE MACRO compare_backends(a, b) AS TABLE
SELECT
    project, suite, case_name, clock, cache, device,
    max(status) FILTER (backend = a) AS status_a,
    max(status) FILTER (backend = b) AS status_b,
    max(median_us) FILTER (backend = a) AS median_us_a,
    max(median_us) FILTER (backend = b) AS median_us_b,
    median_us_b / median_us_a AS ratio,
    env_of(suite) AS env
FROM latest WHERE backend IN (known_backend(a), known_backend(b)) AND unit = 'us'
GROUP BY project, suite, case_name, clock, cache, device
ORDER BY ratio DESC NULLS LAST, case_name, clock;
COMMENT ON MACRO TABLE compare_backends IS 'Two backends'' latest times, side by side. ratio is b over a.';

CREATE MACRO compare_environments(a, b) AS TABLE
SELECT
    project, without_env(suite) AS suite, case_name, backend, clock, cache, device,
    max(status) FILTER (env = a) AS status_a,
    max(status) FILTER (env = b) AS status_b,
    max(median_us) FILTER (env = a) AS median_us_a,
    max(median_us) FILTER (env = b) AS median_us_b,
    max(value) FILTER (env = b) / nullif(max(value) FILTER (env = a), 0) AS ratio,
    unit,
    max(value) FILTER (env = a) AS value_a,
    max(value) FILTER (env = b) AS value_b,
    max(commit_sha) FILTER (env = a) AS commit_a,
    max(commit_sha) FILTER (env = b) AS commit_b
FROM latest WHERE env IN (known_env(a), known_env(b))
GROUP BY project, without_env(latest.suite), case_name, backend, clock, cache, device, unit
ORDER BY ratio DESC NULLS LAST, case_name, backend, clock;
COMMENT ON MACRO TABLE compare_environments IS 'Two environments'' latest results, side by side. ratio is b over a.';

-- From differences between neighbouring runs, so that a real step does not count as noise.
-- 1.0484 turns their median into the standard deviation of a normal distribution.
CREATE VIEW noise AS
SELECT project, suite, case_name, backend, clock, cache, device, runs, spread, env_of(suite) AS env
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
COMMENT ON VIEW noise IS 'How much each series varies over its suite''s last 30 runs.';
COMMENT ON COLUMN noise.spread IS 'A robust relative standard deviation between runs: 0.01 is 1%.';

CREATE VIEW coverage AS
SELECT
    project, suite, device, backend, commit_sha, measured_at, run_id, place,
    ok, verified_only, unsupported, incorrect, error, missing,
    ok / (ok + verified_only + unsupported + incorrect + error + missing) AS timed_share,
    env, branch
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
COMMENT ON VIEW coverage IS 'Results by status, for each run and backend.';
COMMENT ON COLUMN coverage.timed_share IS 'The share of results that are ok.';

CREATE VIEW error_ratios AS
SELECT project, suite, device, backend, commit_sha, measured_at, place, worst_case, error_ratio, env, branch
FROM timeline JOIN (
    SELECT
        run_no, backend, arg_max(case_name, error_ratio) AS worst_case,
        max(error_ratio) AS error_ratio
    FROM measurements JOIN series USING (series_no)
    WHERE error_ratio IS NOT NULL GROUP BY run_no, backend
) USING (run_no);
COMMENT ON VIEW error_ratios IS 'The worst error ratio of each run and backend.';
