"""Reading the warehouse."""

from nightbench.warehouse.queries.counts import read_counts
from nightbench.warehouse.queries.history import (
    at_head,
    branch_runs,
    commit_shas,
    orphaned_runs,
    read_history,
    run_ids,
    status_counts,
    suite_runs,
    suites,
    tainted_count,
)

__all__ = [
    "at_head",
    "branch_runs",
    "commit_shas",
    "orphaned_runs",
    "read_counts",
    "read_history",
    "run_ids",
    "status_counts",
    "suite_runs",
    "suites",
    "tainted_count",
]
