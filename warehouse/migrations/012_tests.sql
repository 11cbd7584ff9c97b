-- What a test took, and how precise its comparisons were.

ALTER TABLE measurements ADD COLUMN duration_us DOUBLE;
ALTER TABLE measurements ADD COLUMN relative_error DOUBLE;
