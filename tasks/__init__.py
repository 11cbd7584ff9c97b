"""The stages of a night, as plain functions that both the DAGs and the CLI call."""
