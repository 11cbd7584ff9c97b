-- Tests, on the tracked branch. A test is a case whose backend is `tests`.

CREATE VIEW test_results AS
SELECT
    line_no, place, run_no, reason, error_ratio, relative_error, duration_us,
    CASE WHEN status IN ('ok', 'verified_only') THEN 0 WHEN status = 'unsupported' THEN 1 ELSE 2 END AS outcome
FROM measurements
JOIN (SELECT series_no, line_no FROM series WHERE backend = 'tests') USING (series_no)
JOIN (SELECT run_no, place FROM timeline WHERE on_branch) USING (run_no)
WHERE status <> 'missing';

CREATE VIEW tests AS
WITH ends AS (
    SELECT
        line_no, min(place) AS first_place, max(place) AS place,
        [
            coalesce(max(place) FILTER (outcome = 0), 0), coalesce(max(place) FILTER (outcome = 1), 0),
            coalesce(max(place) FILTER (outcome = 2), 0)
        ] AS by_outcome
    FROM test_results GROUP BY line_no
),
changes AS (SELECT *, list_sort(by_outcome)[2] AS other_place FROM ends),
starts AS (
    SELECT line_no, min(later.place) AS start_place
    FROM (SELECT line_no, other_place FROM changes WHERE other_place > 0)
    JOIN test_results AS later USING (line_no)
    WHERE later.place > other_place GROUP BY line_no
),
-- The runs that would have had any test which they did not leave out by name.
whole AS (
    SELECT project, suite, device, min(place) AS place, list(run_id) AS run_ids
    FROM timeline WHERE on_branch AND source = 'pipeline'
    GROUP BY project, suite, device, occasion
    HAVING NOT bool_or(partial OR failure IS NOT NULL)
),
lacking AS (
    SELECT line_no, whole.place, run_ids, recorded_name
    FROM ends JOIN (SELECT series_no AS line_no, project, suite, device, recorded_name FROM series) USING (line_no)
    JOIN whole USING (project, suite, device)
    WHERE whole.place > ends.place
),
gone AS (
    SELECT line_no, min(place) AS gone_place FROM (
        SELECT line_no, place
        FROM (SELECT *, unnest(run_ids) AS run_id FROM lacking)
        LEFT JOIN (SELECT *, true AS is_left_out FROM left_out) USING (run_id, recorded_name)
        GROUP BY line_no, place HAVING bool_or(is_left_out) IS NULL
    ) GROUP BY line_no
)
SELECT
    s.project, s.suite, s.device, s.case_name,
    CASE WHEN gone_place IS NULL THEN ['passed', 'skipped', 'failed'][last.outcome + 1] ELSE 'gone' END AS outcome,
    CASE WHEN gone_place IS NULL THEN reason END AS reason,
    timeline.commit_sha AS since_commit, timeline.measured_at AS since,
    ['passed', 'skipped', 'failed'][
        CASE WHEN gone_place IS NOT NULL THEN last.outcome + 1
            WHEN other_place > 0 THEN list_position(by_outcome, other_place) END
    ] AS before,
    error_ratio, relative_error, duration_us, env_of(s.suite) AS env, timeline.place
FROM changes JOIN test_results AS last USING (line_no, place)
LEFT JOIN starts USING (line_no) LEFT JOIN gone USING (line_no)
JOIN series AS s ON s.series_no = changes.line_no
JOIN timeline ON timeline.project = s.project AND timeline.place = coalesce(gone_place, start_place, first_place);
COMMENT ON VIEW tests IS 'Each test''s latest outcome on the tracked branch, and since when it has had that.';
COMMENT ON COLUMN tests.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN tests.suite IS 'The suite within the project.';
COMMENT ON COLUMN tests.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN tests.case_name IS 'The test, as its runner names it.';
COMMENT ON COLUMN tests.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN tests.outcome IS 'passed, failed, skipped or gone. One that is expected to fail is skipped.';
COMMENT ON COLUMN tests.reason IS 'Why it failed or was skipped.';
COMMENT ON COLUMN tests.since_commit IS 'The commit of the first run that had this outcome, with no other since.';
COMMENT ON COLUMN tests.since IS 'When that run was measured, in UTC.';
COMMENT ON COLUMN tests.before IS 'The outcome that it had until then, or NULL if it never had another.';
COMMENT ON COLUMN tests.error_ratio IS 'The share of its tolerance that it uses, in the comparison that uses most.';
COMMENT ON COLUMN tests.relative_error IS 'As in results.';
COMMENT ON COLUMN tests.duration_us IS 'As in results.';
COMMENT ON COLUMN tests.place IS 'Of that first run, as in timeline.';

CREATE VIEW flaky_tests AS
WITH recent AS (
    FROM test_results SEMI JOIN (
        SELECT run_no FROM timeline WHERE on_branch
        QUALIFY row_number() OVER (PARTITION BY project, suite, device, shard || worker ORDER BY place DESC) <= 100
    ) USING (run_no)
    WHERE outcome <> 1
),
counted AS (
    SELECT
        line_no AS series_no, count(*) AS runs, count(*) FILTER (outcome = 2) AS failures,
        count(*) FILTER (outcome <> previous) AS flips, arg_max(reason, place) FILTER (outcome = 2) AS reason
    FROM (
        SELECT *, lag(outcome) OVER (PARTITION BY line_no ORDER BY place) AS previous
        FROM recent WHERE line_no IN (SELECT line_no FROM recent WHERE outcome = 2)
    )
    GROUP BY line_no
)
SELECT
    project, suite, device, case_name, failures, runs, failures / runs AS failure_rate, flips, reason,
    env_of(suite) AS env
FROM counted JOIN series USING (series_no)
WHERE flips >= 3 OR (suite, device, case_name) IN (
    SELECT (suite, device, case_name) FROM findings
    WHERE kind = 'flaky' AND finding_state NOT IN ('fixed', 'retired')
)
ORDER BY failure_rate DESC, case_name;
COMMENT ON VIEW flaky_tests IS 'The tests that a rerun found flaky, or whose outcome changed three times in their suite''s last 100 runs.';
COMMENT ON COLUMN flaky_tests.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN flaky_tests.suite IS 'The suite within the project.';
COMMENT ON COLUMN flaky_tests.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN flaky_tests.case_name IS 'The test, as its runner names it.';
COMMENT ON COLUMN flaky_tests.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN flaky_tests.failures IS 'In those runs.';
COMMENT ON COLUMN flaky_tests.runs IS 'Those of them in which it passed or failed.';
COMMENT ON COLUMN flaky_tests.failure_rate IS 'failures over runs.';
COMMENT ON COLUMN flaky_tests.flips IS 'How often it went from passing to failing, or back.';
COMMENT ON COLUMN flaky_tests.reason IS 'Of its last failure.';
