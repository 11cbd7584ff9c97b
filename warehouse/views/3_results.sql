-- Results, and the kernels of each.

CREATE VIEW results AS
SELECT
    s.project, s.suite, s.case_name, s.backend, s.clock, s.cache, s.device,
    r.commit_sha, coalesce(m.measured_at, r.measured_at) AS measured_at,
    m.status, m.reason, m.tainted,
    CASE WHEN s.unit = 'us' THEN m.value END AS median_us,
    m.iqr_us, m.error_ratio, m.speedup, m.peak_memory_bytes, m.control_us,
    m.value, s.unit, s.bigger_is_better, s.case_version, s.recorded_name, r.run_id, r.source,
    m.samples_us, m.details::JSON AS details, m.run_no, s.line_no, m.mean_us, m.compile_us,
    m.launches, m.synchronisations, m.bytes_to_host, m.bytes_from_host, m.compilations,
    m.python_calls, m.c_calls,
    coalesce(json_extract(m.details, 'params'), params_in(s.recorded_name)) AS params,
    env_of(s.suite) AS env, r.branch, m.duration_us, m.relative_error
FROM measurements AS m JOIN series AS s USING (series_no) JOIN runs AS r USING (run_no);
COMMENT ON VIEW results IS 'One row for each run and series. Start here.';
COMMENT ON COLUMN results.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN results.suite IS 'The suite within the project. In a named environment it is SUITE@ENV.';
COMMENT ON COLUMN results.case_name IS 'The case, under its current name. `*` stands for a whole suite that failed.';
COMMENT ON COLUMN results.backend IS 'What ran the case, such as pytorch-cuda.';
COMMENT ON COLUMN results.clock IS 'wall: what a caller waits. device: for how long the GPU is busy.';
COMMENT ON COLUMN results.cache IS 'hot, or cold when L2 was flushed before each call.';
COMMENT ON COLUMN results.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN results.commit_sha IS 'The measured commit, or NULL if unknown.';
COMMENT ON COLUMN results.measured_at IS 'In UTC, or NULL if unknown.';
COMMENT ON COLUMN results.status IS 'ok, verified_only, unsupported, incorrect, error or missing.';
COMMENT ON COLUMN results.reason IS 'Why the status is not ok.';
COMMENT ON COLUMN results.tainted IS 'The measurement was disturbed, and enters no baseline.';
COMMENT ON COLUMN results.median_us IS 'The median time of one call, in microseconds. Only for a time that is ok.';
COMMENT ON COLUMN results.iqr_us IS 'The interquartile range of the samples, in microseconds.';
COMMENT ON COLUMN results.error_ratio IS 'The worst error as a share of the tolerance. Above 1 is incorrect.';
COMMENT ON COLUMN results.speedup IS 'The reference''s time over this one.';
COMMENT ON COLUMN results.peak_memory_bytes IS 'The most memory that one call held, beyond its inputs.';
COMMENT ON COLUMN results.control_us IS 'The time of the fixed control that was sampled alongside.';
COMMENT ON COLUMN results.value IS 'The figure in its unit: the median, for a time.';
COMMENT ON COLUMN results.unit IS 'us for every time. Any other metric keeps its own.';
COMMENT ON COLUMN results.bigger_is_better IS 'True for a metric such as a throughput. NULL if the direction is unknown.';
COMMENT ON COLUMN results.case_version IS 'Changes when the case is edited, which starts a new series.';
COMMENT ON COLUMN results.recorded_name IS 'The name that the case had when it was measured.';
COMMENT ON COLUMN results.run_id IS 'The run. For nightbench''s own, the name of its folder under runs/.';
COMMENT ON COLUMN results.source IS 'pipeline, or the format that the run was imported from.';
COMMENT ON COLUMN results.samples_us IS 'Every sample, in microseconds per call, where the source kept them.';
COMMENT ON COLUMN results.details IS 'Further facts, as JSON: the timing method, for one.';
COMMENT ON COLUMN results.run_no IS 'Joins runs, timeline and results. May change in a rebuild.';
COMMENT ON COLUMN results.line_no IS 'The series_no that stands for this series and its aliases together.';
COMMENT ON COLUMN results.mean_us IS 'The mean of the samples without the slowest 5%, in microseconds. Only for a time that is ok and has at least five samples.';
COMMENT ON COLUMN results.compile_us IS 'What the first call took beyond a later one, with empty compile caches.';
COMMENT ON COLUMN results.launches IS 'Kernels, copies and memsets in one call. On a CPU, operators.';
COMMENT ON COLUMN results.synchronisations IS 'How often one call waits for the GPU.';
COMMENT ON COLUMN results.bytes_to_host IS 'What one call copies from the GPU to the host.';
COMMENT ON COLUMN results.bytes_from_host IS 'What one call copies from the host to the GPU.';
COMMENT ON COLUMN results.compilations IS 'How often one call compiles, after warm-up.';
COMMENT ON COLUMN results.python_calls IS 'Calls of Python functions in one call.';
COMMENT ON COLUMN results.c_calls IS 'Calls of C functions from Python in one call.';
COMMENT ON COLUMN results.duration_us IS 'How long a test took, with its fixtures, in microseconds.';
COMMENT ON COLUMN results.relative_error IS 'The largest error among the comparisons that a test passed, as a share of the values.';
COMMENT ON COLUMN results.params IS 'The case''s parameters, as a JSON object.';
COMMENT ON COLUMN results.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN results.branch IS 'The branch that was measured, or NULL if the run did not record one.';

CREATE VIEW latest AS
SELECT results.* FROM results SEMI JOIN (
    SELECT arg_max(line_no, place) AS line_no, arg_max(run_no, place) AS run_no
    FROM series JOIN (
        SELECT series_no, arg_max(run_no, place) AS run_no, max(place) AS place
        FROM measurements JOIN timeline USING (run_no) WHERE on_branch GROUP BY series_no
    ) USING (series_no)
    WHERE case_name <> '*'
    GROUP BY project, suite, case_name, backend, clock, cache, device, unit
) USING (line_no, run_no);
COMMENT ON VIEW latest IS 'Each case''s last result on the tracked branch, with the columns of results.';

CREATE VIEW kernels AS
SELECT
    s.project, s.suite, s.case_name, s.backend, s.clock, s.cache, s.device,
    r.commit_sha, coalesce(m.measured_at, r.measured_at) AS measured_at,
    unnest(m.kernels, max_depth := 2),
    s.case_version, r.run_id, m.run_no, s.line_no, env_of(s.suite) AS env, r.branch
FROM measurements AS m JOIN series AS s USING (series_no) JOIN runs AS r USING (run_no);
COMMENT ON VIEW kernels IS 'One row for each result, kernel and launch configuration. On a CPU, for each operator.';
COMMENT ON COLUMN kernels.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN kernels.suite IS 'The suite within the project.';
COMMENT ON COLUMN kernels.case_name IS 'The case, under its current name. `*` stands for a whole suite that failed.';
COMMENT ON COLUMN kernels.backend IS 'What ran the case, such as pytorch-cuda.';
COMMENT ON COLUMN kernels.clock IS 'wall: what a caller waits. device: for how long the GPU is busy.';
COMMENT ON COLUMN kernels.cache IS 'hot, or cold when L2 was flushed before each call.';
COMMENT ON COLUMN kernels.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN kernels.commit_sha IS 'The measured commit, or NULL if unknown.';
COMMENT ON COLUMN kernels.measured_at IS 'In UTC, or NULL if unknown.';
COMMENT ON COLUMN kernels.name IS 'The kernel, the operator, or a kind of copy.';
COMMENT ON COLUMN kernels.time_us IS 'Of all its launches in one call, in microseconds.';
COMMENT ON COLUMN kernels.launches IS 'How often one call launches it.';
COMMENT ON COLUMN kernels.grid IS 'Blocks along x, y and z.';
COMMENT ON COLUMN kernels.block IS 'Threads in a block along x, y and z.';
COMMENT ON COLUMN kernels.registers IS 'For each thread.';
COMMENT ON COLUMN kernels.shared_memory_bytes IS 'For each block, static and dynamic.';
COMMENT ON COLUMN kernels.local_memory_bytes IS 'For each thread.';
COMMENT ON COLUMN kernels.spills IS 'Spilled registers, where the compiler reports them.';
COMMENT ON COLUMN kernels.config IS 'What Triton''s autotuner chose.';
COMMENT ON COLUMN kernels.case_version IS 'Changes when the case is edited, which starts a new series.';
COMMENT ON COLUMN kernels.run_id IS 'The run. For nightbench''s own, the name of its folder under runs/.';
COMMENT ON COLUMN kernels.run_no IS 'Joins runs, timeline and results. May change in a rebuild.';
COMMENT ON COLUMN kernels.env IS 'The named environment that the suite ran in, or default.';
COMMENT ON COLUMN kernels.branch IS 'The branch that was measured, or NULL if the run did not record one.';
COMMENT ON COLUMN kernels.line_no IS 'The series_no that stands for this series and its aliases together.';
