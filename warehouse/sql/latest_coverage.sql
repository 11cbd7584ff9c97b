-- Each suite's latest results on each device, counted by backend and status.
SELECT
    project, suite, device, backend, max(run_id) AS run_id, max(timeline.measured_at) AS measured_at,
    histogram(status) AS counts
FROM measurements
JOIN (SELECT series_no, backend FROM series WHERE case_name <> '*') USING (series_no)
JOIN (
    SELECT * FROM timeline WHERE on_branch
    QUALIFY occasion = arg_max(occasion, place) OVER (PARTITION BY project, suite, device)
) AS timeline USING (run_no)
GROUP BY ALL
ORDER BY project, measured_at DESC NULLS LAST, suite, device, backend
