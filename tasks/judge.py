"""Judging a loaded night against the runs before it."""

from nightbench.checks import incidents
from nightbench.checks.correctness import failing_cases, failing_suite
from nightbench.checks.latency import slowdowns
from nightbench.config import Config
from nightbench.home import Home, save
from nightbench.records.findings import Finding, Incident, Outcome, State
from nightbench.records.results import UNKNOWN
from nightbench.records.runs import Night
from nightbench.tasks.checkout import Mirror
from nightbench.warehouse import queries, state
from nightbench.warehouse.store import writing

OUTCOME_NAME = "outcome.json"


def judge(config: Config, home: Home, night: Night) -> Outcome:
    findings: list[Finding] = []
    judged: set[tuple[str, str]] = set()
    failed = []
    with writing(home) as db:
        for suite in dict.fromkeys(suite for _, suite in night.assignments):
            runs = queries.suite_runs(db, night.project, suite, night.night_id)
            tonight = {run.worker: run for run in runs if run.night_id == night.night_id}
            failed += [f"{suite} on {worker}" for worker, run in tonight.items() if run.failure]
            for worker in tonight:
                findings += failing_suite([run for run in runs if run.worker == worker])
            judged.add((suite, UNKNOWN))
            for device in {run.device for run in tonight.values()}:
                history = queries.history(db, [run for run in runs if run.device == device])
                findings += failing_cases(history) + slowdowns(history)
                if not history.runs[-1].failure:
                    judged.add((suite, device))
        shas = {sha for finding in findings if (sha := finding.first_bad.commit_sha)}
        commits = Mirror.of(config, home).commits(shas) if night.pins else {}
        updated = incidents.update(state.read_incidents(home), findings, night, judged, commits)
        state.write_incidents(db, home, updated)
        outcome = Outcome(
            counts=queries.status_counts(db, night.night_id),
            failed_suites=tuple(failed),
            incidents=tuple(each for each in updated if _stands(each, night)),
        )
    save(home.night(night.night_id) / OUTCOME_NAME, outcome)
    return outcome


def _stands(incident: Incident, night: Night) -> bool:
    return incident.project == night.project and incident.state == State.OPEN
