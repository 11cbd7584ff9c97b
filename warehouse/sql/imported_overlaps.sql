-- Reads the Arrow table `incoming_values`. The imported runs that share a series with those values,
-- by their suite, environment and origin.
WITH incoming AS (
    SELECT DISTINCT case_name, case_version, backend, clock, cache, unit, value FROM incoming_values
), stored AS (
    SELECT
        runs.suite, source, environment, origin, run_no, commit_sha, runs.measured_at,
        recorded_name AS case_name, recorded_version AS case_version,
        backend, clock, cache, unit, value
    FROM runs
    JOIN imports ON import_id = split_part(run_id, '.', 1)
    JOIN measurements USING (run_no)
    JOIN series USING (series_no)
    WHERE runs.project = $project AND runs.device = $device AND list_contains($suites, runs.suite)
), shared AS (
    FROM stored SEMI JOIN incoming USING (case_name, case_version, backend, clock, cache, unit)
), by_run AS (
    SELECT
        suite, source, environment, origin, run_no,
        commit_sha IS NULL AND measured_at IS NULL AS unordered,
        count(shared.value) > 0 AND count(incoming.value) = count(shared.value) AS same
    FROM shared
    LEFT JOIN incoming USING (case_name, case_version, backend, clock, cache, unit, value)
    GROUP BY suite, source, environment, origin, run_no, unordered
)
SELECT suite, source, environment::VARCHAR, origin, bool_or(unordered), bool_or(same)
FROM by_run
GROUP BY ALL
ORDER BY ALL
