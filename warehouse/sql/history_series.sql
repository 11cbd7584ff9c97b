SELECT
    series_no, suite, device, case_name AS "case", case_version AS version, backend, clock, cache, unit,
    bigger_is_better, coalesce(reason, '') AS reason, former
FROM series JOIN (
    SELECT line_no AS series_no, arg_max(reason, col) AS reason
    FROM measurements JOIN wanted USING (run_no) JOIN series USING (series_no)
    GROUP BY line_no
) USING (series_no) LEFT JOIN (
    SELECT line_no AS series_no, list({'case': recorded_name, 'version': recorded_version}) AS former
    FROM series WHERE recorded_name <> case_name GROUP BY ALL
) USING (series_no)
WHERE case_name <> '*'
ORDER BY backend, clock, cache, case_name, case_version, unit, bigger_is_better
