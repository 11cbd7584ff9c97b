-- Each recorded name of a suite, with the first and the last night that had it, counted from 1.
WITH nights AS (
    SELECT run_no, dense_rank() OVER (ORDER BY started) AS night
    FROM (
        SELECT run_no, min(measured_at) OVER (PARTITION BY night_id) AS started
        FROM runs WHERE project = $project AND suite = $suite AND source = 'pipeline'
    )
)
SELECT
    recorded_name, min(night) AS first, max(night) AS last,
    coalesce(arg_max(details, night), '{}')::VARCHAR
FROM measurements JOIN nights USING (run_no) JOIN series USING (series_no)
WHERE recorded_name <> '*'
GROUP BY recorded_name
ORDER BY first, recorded_name
