-- For the planner: the recent runs of each suite on each worker, latest first. Those of the branch
-- come before the tracked branch's. A case that none of them has measured counts as never measured.
CREATE OR REPLACE TEMP TABLE known_runs AS
SELECT
    *,
    -- Whether it is the last that reached its suite's end, or came after that.
    age <= coalesce(min(age) FILTER (NOT partial AND failure IS NULL) OVER same, age) AS is_current
FROM (
    SELECT
        run_no, run_id, worker, suite, pins, partial, failure, note, seconds,
        epoch(min(measured_at) OVER (PARTITION BY night_id)) AS night_at,
        row_number() OVER (
            PARTITION BY worker, suite ORDER BY forked_from IS NULL, place DESC
        ) AS age
    FROM timeline
    WHERE project = $project AND source = 'pipeline' AND (on_branch OR branch = $branch)
        AND NOT ends_with(run_id, suite || '.absent')
    QUALIFY age <= 128
)
WINDOW same AS (PARTITION BY worker, suite)
