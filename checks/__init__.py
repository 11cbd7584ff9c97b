"""Verdicts, free of I/O: data quality, latency and correctness."""
