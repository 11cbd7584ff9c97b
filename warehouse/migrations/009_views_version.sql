-- Which text the views and macros were made from.

CREATE TABLE views_version (digest VARCHAR NOT NULL);
COMMENT ON TABLE views_version IS 'The views and macros are made again when their text changes.';
COMMENT ON COLUMN views_version.digest IS 'The SHA-256 of that text.';
