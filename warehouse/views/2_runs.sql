-- Runs: their order, and what they ran on.

-- A commit that git knows is dated by the first time that it, or any later commit, was measured.
-- That follows ancestry, and still interleaves with runs that have only a time.
CREATE VIEW timeline AS
WITH placed AS (
    SELECT
        runs.*,
        position,
        forked_from IS NULL
            AND coalesce(on_branch, source <> 'pipeline' OR runs.commit_sha IS NULL) AS on_branch,
        CASE WHEN position IS NULL THEN measured_at ELSE min(measured_at) OVER (
            PARTITION BY runs.project, position IS NULL
            ORDER BY position DESC, commits.on_branch AND forked_from IS NULL
        ) END AS ordered_at
    FROM runs LEFT JOIN commits
        ON commits.project = runs.project AND commits.commit_sha = coalesce(forked_from, runs.commit_sha)
)
SELECT
    * EXCLUDE (position, ordered_at),
    row_number() OVER (
        PARTITION BY project
        ORDER BY ordered_at NULLS FIRST, position, on_branch DESC, measured_at NULLS FIRST,
            CASE WHEN measured_at IS NOT NULL THEN commit_sha END, run_id
    ) AS place,
    coalesce(night_id || '.' || shard || '.' || suite, run_id) AS occasion
FROM placed;
COMMENT ON VIEW timeline IS 'Runs, in the order in which they are judged.';
COMMENT ON COLUMN timeline.place IS 'The order within the project: by git ancestry where it is known, else by time.';
COMMENT ON COLUMN timeline.occasion IS 'The same for the shards of one suite and night. Otherwise the run.';
COMMENT ON COLUMN timeline.on_branch IS 'False for a run outside every baseline.';

CREATE VIEW environment_changes AS
SELECT project, suite, device, worker, commit_sha, measured_at, place, setting, before, after
FROM (
    SELECT
        *,
        json_extract_string(environment, pointer) AS after,
        json_extract_string(previous, pointer) AS before
    FROM (
        SELECT *, '/' || replace(replace(setting, '~', '~0'), '/', '~1') AS pointer
        FROM (
            SELECT
                *,
                unnest(list_distinct(list_concat(json_keys(environment), json_keys(previous))))
                AS setting
            FROM (
                SELECT
                    *,
                    lag(environment) OVER (
                        PARTITION BY project, suite, device, worker ORDER BY place
                    ) AS previous
                FROM timeline WHERE on_branch AND failure IS NULL
            )
            WHERE previous IS NOT NULL
        )
    )
)
WHERE before IS DISTINCT FROM after;
COMMENT ON VIEW environment_changes IS 'Each setting that differs from the run before, on the same worker.';

CREATE VIEW packages AS
SELECT
    project, suite, device, worker, commit_sha, measured_at,
    key[9:] AS name, json_extract_string(environment, concat('/', key)) AS version, run_id, run_no
FROM (SELECT *, unnest(json_keys(environment)) AS key FROM runs)
WHERE starts_with(key, 'package ');
COMMENT ON VIEW packages IS 'One row for each run and installed distribution of the Python that measured.';
COMMENT ON COLUMN packages.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN packages.suite IS 'The suite within the project.';
COMMENT ON COLUMN packages.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN packages.worker IS 'The worker that measured.';
COMMENT ON COLUMN packages.commit_sha IS 'The measured commit, or NULL if unknown.';
COMMENT ON COLUMN packages.measured_at IS 'In UTC.';
COMMENT ON COLUMN packages.name IS 'In lower case, with hyphens.';
COMMENT ON COLUMN packages.version IS 'The installed version.';
COMMENT ON COLUMN packages.run_id IS 'The run.';
COMMENT ON COLUMN packages.run_no IS 'Joins runs, timeline and results. May change in a rebuild.';
