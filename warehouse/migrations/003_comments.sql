-- What `FROM dictionary` and duckdb_columns() show.

COMMENT ON TABLE runs IS 'One suite, at one commit, on one device.';
COMMENT ON COLUMN runs.run_no IS 'Joins runs, timeline and results. May change in a rebuild.';
COMMENT ON COLUMN runs.run_id IS 'The run. For nightbench''s own, the name of its folder under runs/.';
COMMENT ON COLUMN runs.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN runs.suite IS 'The suite within the project.';
COMMENT ON COLUMN runs.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN runs.commit_sha IS 'The measured commit, or NULL if unknown.';
COMMENT ON COLUMN runs.measured_at IS 'In UTC, or NULL if unknown.';
COMMENT ON COLUMN runs.source IS 'pipeline, or the format that the run was imported from.';
COMMENT ON COLUMN runs.night_id IS 'The pass of the pipeline that made the run.';
COMMENT ON COLUMN runs.worker IS 'The worker, as the config names it.';
COMMENT ON COLUMN runs.forked_from IS 'For a run of another branch, the commit at which that left the tracked one.';
COMMENT ON COLUMN runs.shard IS 'For one share of a sharded suite, the model of the cards that shared it.';
COMMENT ON COLUMN runs.pins IS 'The SHA of each pinned repository.';
COMMENT ON COLUMN runs.environment IS 'Driver, libraries, CPU, image and timing policy.';
COMMENT ON COLUMN runs.failure IS 'Why the suite as a whole did not finish.';
COMMENT ON COLUMN runs.note IS 'What a reader should know about where the numbers came from.';
COMMENT ON COLUMN runs.nightbench_version IS 'The release that recorded the run.';

COMMENT ON TABLE series IS 'Like against like: what is compared from run to run.';
COMMENT ON COLUMN series.series_no IS 'Joins series and measurements. May change in a rebuild.';
COMMENT ON COLUMN series.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN series.suite IS 'The suite within the project.';
COMMENT ON COLUMN series.case_name IS 'The case, under its current name. `*` stands for a whole suite that failed.';
COMMENT ON COLUMN series.case_version IS 'Changes when the case is edited, which starts a new series.';
COMMENT ON COLUMN series.backend IS 'What ran the case, such as pytorch-cuda.';
COMMENT ON COLUMN series.clock IS 'wall: what a caller waits. device: time on the GPU.';
COMMENT ON COLUMN series.cache IS 'hot, or cold when L2 was flushed before each call.';
COMMENT ON COLUMN series.device IS 'The model of the GPU or CPU.';
COMMENT ON COLUMN series.unit IS 'us for every time. Any other metric keeps its own.';
COMMENT ON COLUMN series.bigger_is_better IS 'True for a metric such as a throughput.';
COMMENT ON COLUMN series.recorded_name IS 'The name that the case had when it was measured.';
COMMENT ON COLUMN series.recorded_version IS 'The version that the case had when it was measured.';
COMMENT ON COLUMN series.line_no IS 'The series_no that stands for this series and its aliases together.';

COMMENT ON TABLE measurements IS 'The figures behind the view results.';
COMMENT ON COLUMN measurements.run_no IS 'Joins runs and measurements. May change in a rebuild.';
COMMENT ON COLUMN measurements.series_no IS 'Joins series and measurements. May change in a rebuild.';
COMMENT ON COLUMN measurements.status IS 'ok, verified_only, unsupported, incorrect, error or missing.';
COMMENT ON COLUMN measurements.reason IS 'Why the status is not ok.';
COMMENT ON COLUMN measurements.tainted IS 'The measurement was disturbed, and enters no baseline.';
COMMENT ON COLUMN measurements.value IS 'The figure in its unit: the median, for a time.';
COMMENT ON COLUMN measurements.iqr_us IS 'The interquartile range of the samples, in microseconds.';
COMMENT ON COLUMN measurements.error_ratio IS 'The worst error as a share of the tolerance. Above 1 is incorrect.';
COMMENT ON COLUMN measurements.speedup IS 'The reference''s time over this one.';
COMMENT ON COLUMN measurements.peak_memory_bytes IS 'The most device memory that one call held.';
COMMENT ON COLUMN measurements.control_us IS 'The time of the fixed control that was sampled alongside.';
COMMENT ON COLUMN measurements.samples_us IS 'Every sample, in microseconds per call, where the source kept them.';
COMMENT ON COLUMN measurements.details IS 'Further facts, as JSON: the timing method, for one.';
COMMENT ON COLUMN measurements.measured_at IS 'In UTC. Only where it differs from the run''s.';

COMMENT ON TABLE validations IS 'The outcome of each data-quality check on each of the pipeline''s runs.';
COMMENT ON COLUMN validations.run_id IS 'The run. For nightbench''s own, the name of its folder under runs/.';
COMMENT ON COLUMN validations.expectation IS 'The check.';
COMMENT ON COLUMN validations.passed IS 'Whether it held.';
COMMENT ON COLUMN validations.failures IS 'How many rows failed it.';

COMMENT ON TABLE rejected_rows IS 'Rows that failed validation. Each also stands in results, as an error.';
COMMENT ON COLUMN rejected_rows.run_id IS 'The run. For nightbench''s own, the name of its folder under runs/.';
COMMENT ON COLUMN rejected_rows.reason IS 'What was wrong.';
COMMENT ON COLUMN rejected_rows.content IS 'The row as it came.';

COMMENT ON TABLE commits IS 'Where each measured commit stands in the ancestry of the tracked ref.';
COMMENT ON COLUMN commits.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN commits.commit_sha IS 'The measured commit, or NULL if unknown.';
COMMENT ON COLUMN commits.position IS 'Counted from the root. Off the branch: where the commit left it.';
COMMENT ON COLUMN commits.on_branch IS 'False for a side branch, or a commit that a force-push orphaned.';
COMMENT ON COLUMN commits.author IS 'The author''s name.';
COMMENT ON COLUMN commits.subject IS 'The first line of the message.';

COMMENT ON TABLE imports IS 'Files that were imported. Copies lie under imports/.';
COMMENT ON COLUMN imports.import_id IS 'The start of the run_id of each of its runs.';
COMMENT ON COLUMN imports.file IS 'The file''s name, with two folders.';
COMMENT ON COLUMN imports.format IS 'As it was recognised.';
COMMENT ON COLUMN imports.imported_at IS 'In UTC.';
COMMENT ON COLUMN imports.results IS 'How many results it added.';

COMMENT ON TABLE aliases IS 'Renamed cases.';
COMMENT ON COLUMN aliases.project IS 'The project, from the config or the import.';
COMMENT ON COLUMN aliases.old_name IS 'The earlier name.';
COMMENT ON COLUMN aliases.new_name IS 'The name under which its history goes on.';
COMMENT ON COLUMN aliases.from_config IS 'True if the config gives it, false if the alias command did.';

COMMENT ON TABLE incident_records IS 'The data behind the view incidents.';
COMMENT ON COLUMN incident_records.record IS 'The whole incident, as JSON.';

COMMENT ON TABLE schema_version IS 'The migrations that were applied.';
COMMENT ON COLUMN schema_version.version IS 'The migration''s number.';
