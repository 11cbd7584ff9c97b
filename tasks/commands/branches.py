"""Which of `repository.branches` are due for a night of their own."""

import logging

from nightbench.artifacts import last_branch_nights, problems, read_outcome
from nightbench.config import Config
from nightbench.home import Home
from nightbench.records.plans import Omission
from nightbench.records.runs import Night
from nightbench.tasks.execution.branches import Branches
from nightbench.tasks.execution.mirror import Mirror

log = logging.getLogger(__name__)


def due_branches(config: Config, home: Home, tracked: Night) -> dict[str, str]:
    """The ref to measure for each, by name, after this night of the tracked branch."""
    if not (config.repository and config.repository.branches):
        return {}
    branches, listed = Branches(Mirror.of(config, home)), list[str]()
    for pattern in config.repository.branches:
        if not (names := branches.matching(pattern)):
            url = branches.mirror.url
            log.warning("repository.branches: %r matches no branch of %s", pattern, url)
        listed += names
    last, due = last_branch_nights(home, config.project), {}
    for name in dict.fromkeys(each for each in listed if each != tracked.tracked_branch):
        if reason := _why_due(home, last.get(name), branches.tips[name].sha):
            log.info("The branch %s is due: %s", name, reason)
            due[name] = branches.tips[name].ref
        else:
            log.info("The branch %s has not moved", name)
    return due


def _why_due(home: Home, last: Night | None, tip: str) -> str | None:
    if last is None:
        return "it has not been measured yet"
    if last.commit_sha != tip:
        return "it has moved"
    outcome = read_outcome(home, last.night_id)
    if not outcome or outcome.failed_suites or problems(home, last.night_id):
        return "its last night failed"
    if any(each.why != Omission.SET_ASIDE for each in outcome.left_out):
        return "its last night left something out"
    return "its last night left a finding unsettled" if outcome.unsettled else None
