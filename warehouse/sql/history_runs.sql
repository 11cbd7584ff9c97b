-- The runs of one suite that a night is judged against: the tracked branch up to the night's own
-- commit, and the night itself with those of its backfill. With no night, the whole branch.
WITH suite_runs AS (
    FROM timeline
    WHERE project = $project AND suite = $suite AND (on_branch OR starts_with(night_id, $backfill))
)
FROM suite_runs
WHERE place <= coalesce(
    (SELECT max(place) FROM suite_runs WHERE night_id = $night),
    (SELECT max(place) FROM suite_runs WHERE commit_sha = $commit),
    place
)
ORDER BY place
