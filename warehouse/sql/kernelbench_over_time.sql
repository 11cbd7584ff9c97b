SELECT scores.* FROM fast_p(1) AS scores JOIN timeline USING (run_id)
WHERE on_branch
ORDER BY place
