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
    * EXCLUDE (position, ordered_at, branch, partial, seconds),
    row_number() OVER (
        PARTITION BY project
        ORDER BY ordered_at NULLS FIRST, position, on_branch DESC, measured_at NULLS FIRST,
            CASE WHEN measured_at IS NOT NULL THEN commit_sha END, run_id
    ) AS place,
    coalesce(night_id || '.' || shard || '.' || suite, run_id) AS occasion,
    env_of(suite) AS env,
    branch, partial, seconds
FROM placed;
COMMENT ON VIEW timeline IS 'Runs, in the order in which they are judged.';
COMMENT ON COLUMN timeline.place IS 'The order within the project: by git ancestry where it is known, else by time.';
COMMENT ON COLUMN timeline.occasion IS 'The same for the shards of one suite and night. Otherwise the run.';
COMMENT ON COLUMN timeline.on_branch IS 'Whether the run is in the history of the tracked branch.';
COMMENT ON COLUMN timeline.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN timeline.branch IS 'The branch that was measured, or NULL if the run did not record one.';

-- Each way to spell a branch or a tag, with the commit that it stands for. That is NULL for a branch
-- that was never measured. As in git, a tag hides a branch of its name.
CREATE VIEW commit_names AS
WITH branches AS (
    SELECT project, name, kind, arg_max(timeline.commit_sha, place) AS commit_sha
    FROM refs LEFT JOIN (FROM timeline WHERE on_branch) AS timeline USING (project)
    WHERE kind = 'tracked' GROUP BY project, name, kind
    UNION ALL
    SELECT project, name, 'branch', CASE WHEN is_measured THEN tip ELSE last_sha END
    FROM (
        SELECT
            project, name, kind, commit_sha AS tip,
            (project, commit_sha) IN (SELECT (project, commit_sha) FROM runs) AS is_measured
        FROM refs WHERE kind <> 'tag'
    ) FULL JOIN (
        SELECT project, branch AS name, arg_max(commit_sha, measured_at) AS last_sha
        FROM runs WHERE branch IS NOT NULL GROUP BY project, branch
    ) USING (project, name)
    WHERE kind IS DISTINCT FROM 'tracked'
)
SELECT project, spelling, commit_sha FROM (
    SELECT project, unnest([name, 'tags/' || name, 'refs/tags/' || name]) AS spelling, commit_sha, 1 AS rank
    FROM refs WHERE kind = 'tag'
    UNION ALL
    SELECT project, unnest([
        name, 'heads/' || name, 'refs/heads/' || name, 'origin/' || name, 'refs/remotes/origin/' || name,
        CASE WHEN kind = 'tracked' THEN 'HEAD' END
    ]), commit_sha, 2
    FROM branches
)
QUALIFY rank = min(rank) OVER (PARTITION BY project, spelling);

-- The run_no of each run of a commit, which is given by its SHA, a branch, a tag or a SHA's start.
-- One commit may be stored both in short and in full, and an import may store v1.1 beside v1.10.
CREATE MACRO runs_at(given) AS (
    SELECT CASE
        WHEN bool_or(is_name) AND count(run_no) = 0 THEN error(concat(
            'the branch or tag ''', given, ''' has not been measured: nightbench run --ref ', given
        ))
        WHEN count(*) = 0 THEN error(concat(
            'no run has the commit ''', given,
            ''': give a name from refs, or a SHA from runs.commit_sha, or its start'
        ))
        WHEN bool_or(NOT (is_name OR starts_with(longest, sha))) THEN error(concat(
            'several commits start with ''', given, ''': give more of the SHA'
        ))
        ELSE list(run_no)
    END
    FROM (
        SELECT *, rank = 2 AS is_name, max(sha) OVER (PARTITION BY rank) AS longest
        FROM (
            SELECT
                known.run_no, known.commit_sha AS sha,
                CASE WHEN known.commit_sha = given OR regexp_full_match(given, '[0-9a-f]{7,}')
                    THEN 1 ELSE 3 END AS rank
            FROM runs AS known WHERE starts_with(known.commit_sha, given)
            UNION ALL
            SELECT known.run_no, known.commit_sha, 2
            FROM commit_names AS named LEFT JOIN runs AS known ON known.project = named.project
                AND starts_with(named.commit_sha, known.commit_sha) AND len(known.commit_sha) >= 7
            WHERE named.spelling = given
        )
        QUALIFY rank = min(rank) OVER ()
    )
);

CREATE VIEW environment_changes AS
SELECT project, suite, device, worker, commit_sha, measured_at, place, setting, before, after, env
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
    key[9:] AS name, json_extract_string(environment, concat('/', key)) AS version, run_id, run_no,
    env_of(suite) AS env, branch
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
COMMENT ON COLUMN packages.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN packages.branch IS 'The branch that was measured, or NULL if the run did not record one.';
