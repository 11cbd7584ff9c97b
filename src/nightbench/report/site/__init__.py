"""The report: a static site that works from a file, with no server and no network."""
