-- Reads the tables `kept_runs` and `kept_imports`.

DELETE FROM imports WHERE import_id NOT IN (FROM kept_imports);
DELETE FROM runs WHERE CASE WHEN source = 'pipeline' THEN run_id NOT IN (FROM kept_runs)
    ELSE split_part(run_id, '.', 1) NOT IN (FROM kept_imports) END;
DELETE FROM validations WHERE run_id NOT IN (SELECT run_id FROM runs);
DELETE FROM left_out WHERE run_id NOT IN (SELECT run_id FROM runs);
DELETE FROM rejected_rows WHERE run_id NOT IN (SELECT run_id FROM runs);
DELETE FROM measurements WHERE run_no NOT IN (SELECT run_no FROM runs);
DELETE FROM series WHERE series_no NOT IN (SELECT series_no FROM measurements);

-- An alias may have joined a series to one that is gone. `follow_aliases` joins them again.
UPDATE series SET case_name = recorded_name, case_version = recorded_version, line_no = series_no;
