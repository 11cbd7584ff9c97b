-- What a night measured, and for a backfill all that is stored of the commits in its range.
SELECT
    x.suite, x.case_name, x.backend, x.clock, x.cache, x.device, r.worker, x.commit_sha,
    x.status::VARCHAR AS status, coalesce(x.reason, '') AS reason, x.value, x.unit, x.tainted
FROM results AS x JOIN runs AS r USING (run_no)
WHERE r.project = $project
    AND (r.night_id = $night OR list_contains($commits::VARCHAR[], r.commit_sha))
ORDER BY list_position($commits::VARCHAR[], r.commit_sha), r.run_id, x.case_name, x.backend, x.clock, x.cache
