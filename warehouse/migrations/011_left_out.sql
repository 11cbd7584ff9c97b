-- What a run cost, and what a budget or a filter kept it from measuring.

ALTER TABLE runs ADD COLUMN partial BOOLEAN DEFAULT false;
COMMENT ON COLUMN runs.partial IS 'Whether the run was stopped early or filtered, so that a case which it lacks has not vanished.';
ALTER TABLE runs ADD COLUMN seconds DOUBLE;
COMMENT ON COLUMN runs.seconds IS 'For how long the run had its worker, or NULL if it did not record that.';

CREATE TABLE left_out (
    run_id VARCHAR NOT NULL,
    recorded_name VARCHAR NOT NULL
);
COMMENT ON TABLE left_out IS 'The known cases that a run did not measure, for a budget, a filter or an interruption.';
COMMENT ON COLUMN left_out.run_id IS 'The run, as in runs.';
COMMENT ON COLUMN left_out.recorded_name IS 'The case, as in series.';
