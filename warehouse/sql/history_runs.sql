-- The runs of one suite that a night is judged against: the tracked branch up to the night's own
-- commit, and the night itself with those of its backfill. With no night, the whole branch.
WITH suite_runs AS (SELECT * FROM timeline WHERE project = $project AND suite = $suite)
SELECT * FROM suite_runs
WHERE (on_branch OR starts_with(night_id, $night))
    AND place <= coalesce((SELECT max(place) FROM suite_runs WHERE night_id = $night), place)
ORDER BY place
