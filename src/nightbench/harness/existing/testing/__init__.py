"""Runs a pytest suite of tests as it is, and reports each test as a case."""
