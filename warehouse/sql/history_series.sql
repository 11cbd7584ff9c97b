SELECT
    suite, device, case_name AS "case", case_version AS version, backend, clock, cache, unit,
    bigger_is_better, coalesce(reason, '') AS reason
FROM series JOIN (
    SELECT series_no, arg_max(reason, col) AS reason
    FROM measurements JOIN wanted USING (run_no)
    GROUP BY series_no
) USING (series_no)
WHERE case_name <> '*'
ORDER BY series_no
