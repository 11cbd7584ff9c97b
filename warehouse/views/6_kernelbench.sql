-- KernelBench's solutions and scores.

CREATE VIEW solutions AS
SELECT
    * EXCLUDE (env, branch),
    try_cast(json_extract_string(details, 'level') AS INTEGER) AS level,
    try_cast(json_extract_string(details, 'problem') AS INTEGER) AS problem,
    env, branch
FROM results
WHERE problem IS NOT NULL AND regexp_matches(recorded_name, '^(L\d+_)?P\d+')
    AND coalesce(json_extract_string(details, 'sample'), '0') = '0'
    AND NOT coalesce(json_type(details, 'problem_file') = 'NULL', false)
    AND backend <> 'reference' AND NOT starts_with(backend, 'reference-');
COMMENT ON VIEW solutions IS 'The results of each KernelBench problem''s first sample, with its level and problem.';

-- As KernelBench defines them: fast_p counts all problems, and the mean only the correct ones.
-- A suite may put anything into `details`.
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
    exp(avg(ln(CASE WHEN passes AND upstream > 0 THEN upstream END))) AS upstream_geomean_speedup,
    env_of(suite) AS env, max(branch) AS branch
FROM (
    SELECT
        *,
        try_cast(json_extract_string(details, 'upstream_correct') AS BOOLEAN) AS passes,
        try_cast(json_extract_string(details, 'upstream_speedup') AS DOUBLE) AS upstream
    FROM solutions JOIN (SELECT run_no, occasion FROM timeline) USING (run_no)
)
GROUP BY project, suite, backend, device, occasion, level
ORDER BY project, backend, measured_at, level;
COMMENT ON MACRO TABLE fast_p IS 'The share of KernelBench problems that are correct and faster than p.';
