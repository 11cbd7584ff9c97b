-- Compile time, the counts of a call, and its kernels.

ALTER TABLE measurements ADD COLUMN compile_us DOUBLE;
ALTER TABLE measurements ADD COLUMN launches BIGINT;
ALTER TABLE measurements ADD COLUMN synchronisations BIGINT;
ALTER TABLE measurements ADD COLUMN bytes_to_host BIGINT;
ALTER TABLE measurements ADD COLUMN bytes_from_host BIGINT;
ALTER TABLE measurements ADD COLUMN compilations BIGINT;
ALTER TABLE measurements ADD COLUMN python_calls BIGINT;
ALTER TABLE measurements ADD COLUMN c_calls BIGINT;
ALTER TABLE measurements ADD COLUMN kernels STRUCT(
    name VARCHAR, time_us DOUBLE, launches BIGINT, grid BIGINT[], block BIGINT[], registers BIGINT,
    shared_memory_bytes BIGINT, local_memory_bytes BIGINT, spills BIGINT, config VARCHAR
)[];
COMMENT ON COLUMN measurements.compile_us IS 'What the first call took beyond a later one, with empty compile caches.';
COMMENT ON COLUMN measurements.launches IS 'Kernels, copies and memsets in one call. On a CPU, operators.';
COMMENT ON COLUMN measurements.synchronisations IS 'How often one call waits for the GPU.';
COMMENT ON COLUMN measurements.bytes_to_host IS 'What one call copies from the GPU to the host.';
COMMENT ON COLUMN measurements.bytes_from_host IS 'What one call copies from the host to the GPU.';
COMMENT ON COLUMN measurements.compilations IS 'How often one call compiles, after warm-up.';
COMMENT ON COLUMN measurements.python_calls IS 'Calls of Python functions in one call.';
COMMENT ON COLUMN measurements.c_calls IS 'Calls of C functions from Python in one call.';
COMMENT ON COLUMN measurements.kernels IS 'What the view kernels shows.';
