-- The problems that `fast_p` counts, in each model's latest run of each level.
SELECT
    r.project, r.suite, r.device, backend, case_name AS "case", status,
    coalesce(reason, '') AS reason, speedup,
    json_extract_string(details, 'level') AS level,
    json_extract_string(details, 'problem')::INTEGER AS problem,
    coalesce(json_extract_string(details, 'problem_file'), '') AS file,
    coalesce(json_extract_string(details, '$.flags[*]'), []) AS flags
FROM results AS r JOIN timeline USING (run_no)
WHERE on_branch AND json_extract_string(details, 'problem') IS NOT NULL
    AND coalesce(json_extract_string(details, 'sample'), '0') = '0'
    AND NOT coalesce(json_type(details, 'problem_file') = 'NULL', false)
    AND backend <> 'reference' AND NOT starts_with(backend, 'reference-')
QUALIFY occasion = arg_max(occasion, place) OVER (PARTITION BY r.project, backend, r.device, level)
ORDER BY r.project, level, backend, r.device, problem
