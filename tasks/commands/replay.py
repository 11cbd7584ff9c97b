"""What history alone would have alerted, night by night. It changes and sends nothing."""

import logging
from collections.abc import Iterator

from nightbench.checks.history.metrics import too_little_history
from nightbench.checks.judging import replay as judging
from nightbench.config import Config, detection_of
from nightbench.home import Home
from nightbench.records.findings import Finding
from nightbench.records.history import on_device
from nightbench.warehouse import queries
from nightbench.warehouse.store import reading

log = logging.getLogger(__name__)


def replay(config: Config | None, home: Home) -> Iterator[tuple[str, Finding]]:
    """Each finding with its project, in the order in which a suite's were detected."""
    unjudged = 0
    with reading(home) as db:
        for project, suite in queries.suites(db):
            detection = detection_of(config, project)
            runs = queries.suite_runs(db, project, suite, None)
            for device in sorted({run.device for run in runs}):
                history = queries.read_history(db, on_device(runs, device))
                if history.series:
                    unjudged += too_little_history(history)
                    yield from ((project, each) for each in judging.replay(history, detection))
    if unjudged:
        log.info("%d series have too little history to be judged", unjudged)
