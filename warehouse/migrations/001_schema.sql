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
