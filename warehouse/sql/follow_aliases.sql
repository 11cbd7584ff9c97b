-- Reads the Arrow table `renamed`: project, suite, recorded_name, case_name.

UPDATE series SET case_name = recorded_name, case_version = recorded_version, line_no = series_no
WHERE case_name <> recorded_name OR case_version <> recorded_version OR line_no <> series_no;

UPDATE series SET case_name = renamed.case_name FROM renamed
WHERE series.project = renamed.project AND series.suite = renamed.suite
    AND series.recorded_name = renamed.recorded_name;

-- A version is often a hash of source that holds the name. So where one name follows another, the
-- old name's last version and the new name's first are the same case.
UPDATE series SET case_version = joined.case_version, line_no = joined.line_no
FROM (
    WITH lives AS (
        SELECT series_no, min(place) AS born
        FROM measurements JOIN timeline USING (run_no)
        WHERE series_no IN (SELECT series_no FROM series SEMI JOIN renamed USING (project, case_name))
        GROUP BY ALL
    ), steps AS (
        SELECT
            *,
            dense_rank() OVER (
                ORDER BY project, suite, case_name, backend, clock, cache, device, unit,
                    bigger_is_better,
                    -- BUSY_TIME of records/results.py. It is another quantity, under any name.
                    ends_with(recorded_version, '+busy')
            ) AS family
        FROM series JOIN lives USING (series_no)
    ), edits AS (
        SELECT
            *,
            (recorded_name = lag(recorded_name) OVER (PARTITION BY family ORDER BY born, series_no))
            AS edited
        FROM steps
    ), eras AS (
        SELECT *, count(*) FILTER (edited) OVER (PARTITION BY family ORDER BY born, series_no) AS era
        FROM edits
    )
    SELECT
        series_no,
        arg_max(recorded_version, born) OVER (PARTITION BY family, era) AS case_version,
        min(series_no) OVER (PARTITION BY family, era) AS line_no
    FROM eras
) AS joined
WHERE series.series_no = joined.series_no;
