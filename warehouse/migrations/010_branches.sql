-- The branch of each run, and the names by which SQL may ask for a commit.

ALTER TABLE runs ADD COLUMN branch VARCHAR;
COMMENT ON COLUMN runs.branch IS 'The branch that was measured, or NULL if the run did not record one.';

CREATE TABLE refs (
    project VARCHAR NOT NULL,
    name VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    commit_sha VARCHAR NOT NULL
);
COMMENT ON TABLE refs IS 'The branches and tags that the repository had at the last night or import.';
COMMENT ON COLUMN refs.project IS 'The project, from the config.';
COMMENT ON COLUMN refs.name IS 'Without refs/heads/, origin/ or refs/tags/.';
COMMENT ON COLUMN refs.kind IS 'tracked for the tracked branch, and otherwise branch or tag.';
COMMENT ON COLUMN refs.commit_sha IS 'Where it stood, which need not be a measured commit.';
