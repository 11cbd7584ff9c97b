-- Reads the variable `import_id`.

CREATE OR REPLACE TEMP TABLE unloaded AS
SELECT run_no FROM runs
WHERE source <> 'pipeline' AND split_part(run_id, '.', 1) = getvariable('import_id');

DELETE FROM measurements WHERE run_no IN (FROM unloaded);
DELETE FROM runs WHERE run_no IN (FROM unloaded);
DELETE FROM directions
WHERE given_at IN (SELECT imported_at FROM imports WHERE import_id = getvariable('import_id'));
DELETE FROM imports WHERE import_id = getvariable('import_id');
