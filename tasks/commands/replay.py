"""What history alone would have alerted, night by night. It changes and sends nothing."""

import logging
from collections.abc import Iterator

from nightbench.checks.history import verdict
from nightbench.checks.history.metrics import too_little_history
from nightbench.config import Config, detection_of
from nightbench.home import Home
from nightbench.records.findings import Finding
from nightbench.warehouse import queries
from nightbench.warehouse.store import reading

log = logging.getLogger(__name__)


def replay(config: Config | None, home: Home) -> Iterator[tuple[str, Finding]]:
    """Each finding with its project, in the order in which a suite's were detected."""
    unjudged = 0
    with reading(home) as db:
        for project, suite in queries.suites(db):
            policy = detection_of(config, project)
            runs = queries.suite_runs(db, project, suite, None)
            for device in sorted({run.device for run in runs}):
                history = queries.read_history(db, queries.on_device(runs, device))
                if history.series:
                    unjudged += too_little_history(history)
                    placed = (
                        (
                            history.columns[(f.raised or f.first_bad).run_id],
                            repr(f.series),
                            f.kind,
                            n,
                            f,
                        )
                        for n, f in enumerate(verdict.replay(history, policy))
                    )
                    yield from ((project, each[-1]) for each in sorted(placed))
    if unjudged:
        log.info("%d series have too little history to be judged", unjudged)
