-- Trimmed means, unknown directions, and what could not be loaded.

ALTER TABLE measurements ADD COLUMN mean_us DOUBLE;
UPDATE measurements SET mean_us = list_avg(
    list_slice(list_sort(samples_us), 1, len(samples_us) - greatest(1, len(samples_us) // 20))
)
WHERE status = 'ok' AND len(samples_us) >= 5
    AND series_no IN (SELECT series_no FROM series WHERE unit = 'us');
COMMENT ON COLUMN measurements.mean_us IS 'The mean of the samples without the slowest 5%, in microseconds.';

ALTER TABLE series ALTER COLUMN bigger_is_better DROP NOT NULL;
COMMENT ON COLUMN series.bigger_is_better IS 'True for a metric such as a throughput. NULL if the direction is unknown.';

ALTER TABLE series ADD COLUMN directed_at TIMESTAMP;
COMMENT ON COLUMN series.directed_at IS 'When a run or an import last stated the direction. NULL for data of format 1.';

CREATE TABLE directions (
    project VARCHAR NOT NULL,
    suite VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    bigger_is_better BOOLEAN NOT NULL,
    given_at TIMESTAMP NOT NULL
);
COMMENT ON TABLE directions IS 'The directions that were given with imports.';
COMMENT ON COLUMN directions.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN directions.suite IS 'The suite within the project.';
COMMENT ON COLUMN directions.name IS 'A unit, a case, or a pattern of cases.';
COMMENT ON COLUMN directions.bigger_is_better IS 'False if smaller is better.';
COMMENT ON COLUMN directions.given_at IS 'In UTC.';

ALTER TABLE imports ADD COLUMN origin VARCHAR;
COMMENT ON COLUMN imports.origin IS 'The file''s path, or its folder''s if it holds at most one commit.';

CREATE TABLE load_failures (path VARCHAR NOT NULL, reason VARCHAR NOT NULL);
COMMENT ON TABLE load_failures IS 'Stored runs and imports that the last load could not read.';
COMMENT ON COLUMN load_failures.path IS 'Within the home folder.';
COMMENT ON COLUMN load_failures.reason IS 'What went wrong.';
