-- Only the loader writes, and it keeps keys unique. A declared key on `measurements` would make
-- the file four times larger and a load eight times slower. Every timestamp is in UTC.

CREATE TABLE runs (
    run_no INTEGER NOT NULL,
    run_id VARCHAR NOT NULL,
    project VARCHAR NOT NULL,
    suite VARCHAR NOT NULL,
    device VARCHAR NOT NULL,
    commit_sha VARCHAR,
    measured_at TIMESTAMP,
    source VARCHAR NOT NULL,
    night_id VARCHAR,
    worker VARCHAR,
    shard VARCHAR,
    forked_from VARCHAR,
    pins JSON NOT NULL,
    environment JSON NOT NULL,
    failure VARCHAR,
    note VARCHAR,
    nightbench_version VARCHAR NOT NULL
);

CREATE TABLE series (
    series_no INTEGER NOT NULL,
    project VARCHAR NOT NULL,
    suite VARCHAR NOT NULL,
    case_name VARCHAR NOT NULL,
    case_version VARCHAR NOT NULL,
    backend VARCHAR NOT NULL,
    clock VARCHAR NOT NULL,
    cache VARCHAR NOT NULL,
    device VARCHAR NOT NULL,
    unit VARCHAR NOT NULL,
    bigger_is_better BOOLEAN NOT NULL,
    recorded_name VARCHAR NOT NULL,
    recorded_version VARCHAR NOT NULL,
    line_no INTEGER NOT NULL
);

CREATE TABLE measurements (
    run_no INTEGER NOT NULL,
    series_no INTEGER NOT NULL,
    measured_at TIMESTAMP,
    status VARCHAR NOT NULL,
    reason VARCHAR,
    tainted BOOLEAN NOT NULL,
    value DOUBLE,
    iqr_us DOUBLE,
    error_ratio DOUBLE,
    speedup DOUBLE,
    peak_memory_bytes BIGINT,
    control_us DOUBLE,
    samples_us DOUBLE[],
    details VARCHAR
);

CREATE TABLE validations (
    run_id VARCHAR NOT NULL,
    expectation VARCHAR NOT NULL,
    passed BOOLEAN NOT NULL,
    failures INTEGER NOT NULL
);

CREATE TABLE rejected_rows (
    run_id VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    content VARCHAR NOT NULL
);

CREATE TABLE commits (
    project VARCHAR NOT NULL,
    commit_sha VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    on_branch BOOLEAN NOT NULL,
    author VARCHAR NOT NULL,
    subject VARCHAR NOT NULL
);

CREATE TABLE imports (
    import_id VARCHAR NOT NULL,
    file VARCHAR NOT NULL,
    format VARCHAR NOT NULL,
    imported_at TIMESTAMP NOT NULL,
    results BIGINT NOT NULL
);

CREATE TABLE aliases (
    project VARCHAR NOT NULL,
    old_name VARCHAR NOT NULL,
    new_name VARCHAR NOT NULL,
    from_config BOOLEAN NOT NULL
);

CREATE TABLE incident_records (record JSON NOT NULL);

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

CREATE VIEW results AS
SELECT
    s.project, s.suite, s.case_name, s.backend, s.clock, s.cache, s.device,
    r.commit_sha, coalesce(m.measured_at, r.measured_at) AS measured_at,
    m.status, m.reason, m.tainted,
    CASE WHEN s.unit = 'us' THEN m.value END AS median_us,
    m.iqr_us, m.error_ratio, m.speedup, m.peak_memory_bytes, m.control_us,
    m.value, s.unit, s.bigger_is_better, s.case_version, s.recorded_name, r.run_id, r.source,
    m.samples_us, m.details::JSON AS details, m.run_no, s.line_no
FROM measurements AS m JOIN series AS s USING (series_no) JOIN runs AS r USING (run_no);

CREATE VIEW incidents AS
SELECT
    record ->> 'id' AS id,
    record ->> 'kind' AS kind,
    record ->> 'state' AS state,
    record ->> '$.first_bad.sha' AS first_bad_commit,
    record ->> '$.culprit.sha' AS culprit_commit,
    record ->> 'project' AS project,
    (record ->> 'opened_at')::TIMESTAMP AS opened_at,
    (record ->> 'resolved_at')::TIMESTAMP AS resolved_at,
    (record ->> 'muted_until')::TIMESTAMP AS muted_until,
    nullif(record ->> 'reason', '') AS reason,
    json_array_length(record, 'findings') AS series,
    record ->> 'ref' AS ref
FROM incident_records;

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
    (finding ->> 'before')::DOUBLE AS before,
    (finding ->> 'after')::DOUBLE AS after,
    after / nullif(before, 0) - 1 AS change,
    CASE kind WHEN 'memory' THEN 'bytes' WHEN 'precision' THEN 'error_ratio'
        ELSE finding ->> '$.series.unit' END AS unit,
    finding ->> '$.rerun.verdict' AS rerun,
    nullif(finding ->> 'detail', '') AS detail
FROM (
    SELECT record ->> 'id' AS incident_id, unnest(json_extract(record, '$.findings[*]')) AS finding
    FROM incident_records
);
