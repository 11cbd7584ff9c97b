-- Incidents, their findings and their explanations, from the JSON in incident_records.
-- DuckDB 1.1.0 gives JSON's null as the text 'null', so each cast is a try_cast.

CREATE VIEW incidents AS
SELECT
    record ->> 'id' AS id,
    record ->> 'kind' AS kind,
    record ->> 'state' AS state,
    record ->> '$.first_bad.sha' AS first_bad_commit,
    record ->> '$.culprit.sha' AS culprit_commit,
    record ->> 'project' AS project,
    try_cast(record ->> 'opened_at' AS TIMESTAMP) AS opened_at,
    try_cast(record ->> 'resolved_at' AS TIMESTAMP) AS resolved_at,
    try_cast(record ->> 'muted_until' AS TIMESTAMP) AS muted_until,
    nullif(record ->> 'reason', '') AS reason,
    json_array_length(record, 'findings') AS series,
    record ->> 'ref' AS ref
FROM incident_records;
COMMENT ON VIEW incidents IS 'Findings, grouped by their cause.';
COMMENT ON COLUMN incidents.state IS 'open, acknowledged, muted, accepted or resolved.';
COMMENT ON COLUMN incidents.first_bad_commit IS 'The first measured commit that showed it.';
COMMENT ON COLUMN incidents.culprit_commit IS 'The commit that a rerun or a bisection blamed.';
COMMENT ON COLUMN incidents.ref IS 'The other branch or old commit that it was found at. NULL for the tracked branch.';

CREATE VIEW findings AS
SELECT
    incident_id,
    finding ->> 'kind' AS kind,
    finding ->> '$.series.suite' AS suite,
    finding ->> '$.series.case' AS case_name,
    finding ->> '$.series.backend' AS backend,
    finding ->> '$.series.clock' AS clock,
    finding ->> '$.series.cache' AS cache,
    finding ->> '$.series.device' AS device,
    finding ->> '$.last_good.commit_sha' AS last_good_commit,
    finding ->> '$.first_bad.commit_sha' AS first_bad_commit,
    try_cast(finding ->> '$.change.before' AS DOUBLE) AS before,
    try_cast(finding ->> '$.change.after' AS DOUBLE) AS after,
    (after - before) / nullif(abs(before), 0) AS change,
    CASE finding ->> 'metric' WHEN 'peak_memory' THEN 'bytes' WHEN 'error_ratio' THEN 'error_ratio'
        WHEN 'relative_error' THEN 'relative_error'
        ELSE finding ->> '$.series.unit' END AS unit,
    finding ->> '$.investigation.rerun.verdict' AS rerun,
    nullif(finding ->> '$.failure.detail', '') AS detail,
    finding ->> 'metric' AS metric,
    finding ->> 'origin' AS origin,
    finding ->> 'state' AS finding_state,
    env_of(suite) AS env
FROM (
    SELECT record ->> 'id' AS incident_id, unnest(json_extract(record, '$.findings[*]')) AS finding
    FROM incident_records
);
COMMENT ON VIEW findings IS 'One row for each series of each incident.';
COMMENT ON COLUMN findings.metric IS 'value, mean, peak_memory, error_ratio, compile, relative_error or duration.';
COMMENT ON COLUMN findings.origin IS 'step, drift, count, new series, remainder, relapse, failure or changed failure.';
COMMENT ON COLUMN findings.finding_state IS 'unexplained, confirmed, environment, flaky, fixed or retired.';
COMMENT ON COLUMN findings.env IS 'The named environment that the suite ran in, or default.';

CREATE VIEW explanations AS
SELECT
    incident_id,
    finding ->> '$.series.suite' AS suite,
    finding ->> '$.series.case' AS case_name,
    finding ->> '$.series.backend' AS backend,
    finding ->> '$.series.clock' AS clock,
    finding ->> 'metric' AS metric,
    rank,
    statement ->> 'cause' AS cause,
    statement ->> 'text' AS text,
    try_cast(statement ->> 'amount' AS DOUBLE) AS amount,
    amount / (
        try_cast(finding ->> '$.investigation.explanation.after' AS DOUBLE)
        - try_cast(finding ->> '$.investigation.explanation.before' AS DOUBLE)
    ) AS share,
    json_extract_string(finding, '$.investigation.explanation.files[*].path') AS changed_files,
    list_concat(
        json_extract_string(finding, '$.investigation.package_search.culprits[*].name'),
        json_extract_string(finding, '$.investigation.bisection.packages.culprits[*].name')
    ) AS guilty_packages,
    env_of(suite) AS env,
    [
        concat(place ->> 'path', ':' || nullif(place ->> 'line', '0'))
        FOR place IN json_extract(finding, '$.investigation.explanation.lines.places[*]')
    ] AS guilty_lines,
    finding ->> '$.investigation.explanation.lines.revert.patch' AS patch
FROM (
    SELECT *, unnest(statements) AS statement, generate_subscripts(statements, 1) AS rank
    FROM (
        SELECT
            *,
            -- An explanation with no statement still has its files.
            list_resize(given, greatest(len(given), 1)) AS statements
        FROM (
            SELECT *, json_extract(finding, '$.investigation.explanation.statements[*]') AS given
            FROM (
                SELECT record ->> 'id' AS incident_id, unnest(json_extract(record, '$.findings[*]')) AS finding
                FROM incident_records
            )
            WHERE json_type(finding, '$.investigation.explanation') = 'OBJECT'
        )
    )
);
COMMENT ON VIEW explanations IS 'One row for each statement of each explained finding.';
COMMENT ON COLUMN explanations.incident_id IS 'Joins incidents and findings.';
COMMENT ON COLUMN explanations.suite IS 'The suite within the project.';
COMMENT ON COLUMN explanations.case_name IS 'The case that was profiled.';
COMMENT ON COLUMN explanations.backend IS 'What ran the case.';
COMMENT ON COLUMN explanations.clock IS 'wall or device.';
COMMENT ON COLUMN explanations.metric IS 'As in findings.';
COMMENT ON COLUMN explanations.rank IS 'Its place among the causes, from 1.';
COMMENT ON COLUMN explanations.cause IS 'Such as slower kernel, host or memory. NULL where nothing was profiled.';
COMMENT ON COLUMN explanations.text IS 'The statement, as the alert gives it.';
COMMENT ON COLUMN explanations.amount IS 'How much of the change it accounts for, in microseconds or bytes.';
COMMENT ON COLUMN explanations.share IS 'The amount, as a share of the change in the profiled processes.';
COMMENT ON COLUMN explanations.changed_files IS 'Up to 50, with those on the profiled path first.';
COMMENT ON COLUMN explanations.guilty_packages IS 'The packages that caused it, whether the machine or the culprit commit moved them.';
COMMENT ON COLUMN explanations.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN explanations.guilty_lines IS 'The lines of the culprit that cause it, as path:line.';
COMMENT ON COLUMN explanations.patch IS 'The patch that was measured to undo them.';
