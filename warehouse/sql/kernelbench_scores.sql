SELECT scores.* EXCLUDE (run_id) FROM fast_p($p) AS scores JOIN timeline USING (run_id)
WHERE on_branch
QUALIFY place = max(place) OVER (
    PARTITION BY scores.project, scores.suite, backend, scores.device, level
)
ORDER BY scores.project, scores.suite, backend, scores.device, level
