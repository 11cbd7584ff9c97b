-- Each suite's latest results on each device, counted by backend and status. A night measures all
-- of a suite's backends, where an imported file may hold just one.
SELECT
    project, suite, device, backend, max(run_id) AS run_id, max(timeline.measured_at) AS measured_at,
    histogram(status) AS counts
FROM measurements
JOIN (SELECT series_no, backend FROM series WHERE case_name <> '*') USING (series_no)
JOIN timeline USING (run_no)
WHERE on_branch
GROUP BY project, suite, device, backend, occasion, source
QUALIFY occasion = arg_max(occasion, max(place)) OVER (
    PARTITION BY project, suite, device, CASE WHEN source <> 'pipeline' THEN backend END
)
ORDER BY
    project, max(max(timeline.measured_at)) OVER (PARTITION BY project, suite, device) DESC NULLS LAST,
    suite, device, backend
