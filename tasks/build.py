"""The build stage: all of a worker's preparation that needs no GPU."""

import logging

from nightbench.tasks.execution.suite_runner import SuiteRunner

log = logging.getLogger(__name__)


def build_night(runner: SuiteRunner) -> str:
    """Build the image and the commit in each environment, and let each suite prepare itself.

    Returns why the commit builds in none, or "". The measure stage stores each failure.
    """
    if not runner.suites:
        return ""
    builds = {suite: runner.build(suite, runner.night.pins) for suite in runner.suites}
    failures = list(dict.fromkeys(built.failure for built in builds.values() if built.failure))
    for failure in failures:
        log.warning("The build broke on %s: %s", runner.worker, failure.splitlines()[0])
    if not (ready := [suite for suite, built in builds.items() if not built.failure]):
        return "\n".join(failures[:1])
    for suite in ready:
        runner.prepare(suite, builds[suite])
    log.info("%s is ready to measure %s", runner.worker, ", ".join(ready))
    return ""
