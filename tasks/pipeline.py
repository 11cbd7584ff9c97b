"""The order of a night's stages, and the driver that runs them without Airflow.

The DAGs import this module, and Airflow parses them often. So the stages that need DuckDB, SciPy or
Great Expectations are imported only when they run.
"""

import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from nightbench.artifacts import (
    RERUN_STAGES,
    Problems,
    StageTimes,
    plan_path,
    problems_path,
    read_judgement,
    stages_path,
)
from nightbench.config import Config
from nightbench.home import Home, load, save
from nightbench.records import NightbenchError
from nightbench.records.incidents import Outcome
from nightbench.records.plans import LeftOut, Omission, Selection
from nightbench.records.runs import Night, StageTime
from nightbench.tasks.build import build_night
from nightbench.tasks.delivery import outbox
from nightbench.tasks.execution import preload
from nightbench.tasks.execution.gpu_lock import require_one_machine
from nightbench.tasks.execution.overlap import has_spare_cores
from nightbench.tasks.execution.progress import PROGRESS
from nightbench.tasks.execution.stage_times import load_stage_times, timed
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.measure import expect, run_suite, stored_run
from nightbench.tasks.pin import new_night_id, pin

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_CAUSE_CHARS = 6000


class Stage(StrEnum):
    """The stages, in the order in which both drivers run them. Each has a module of its name."""

    PIN = "pin"
    BUILD = "build"
    MEASURE = "measure"
    LOAD = "load"
    JUDGE = "judge"
    CONFIRM = "confirm"
    BISECT = "bisect"
    EXPLAIN = "explain"
    CONCLUDE = "conclude"
    REPORT = "report"
    NOTIFY = "notify"

    def through(self, last: "Stage") -> list["Stage"]:
        """This stage and those after it, up to and including `last`."""
        stages = list(Stage)
        return stages[stages.index(self) : stages.index(last) + 1]

    def task_id(self, worker: str | None = None) -> str:
        """The name of the stage in Airflow, and in the email about its failure."""
        return f"{worker}.{self}" if worker else self.value


# These also run after a failure, because they are how people learn of it.
RUN_AFTER_FAILURE = (Stage.REPORT, Stage.NOTIFY)
# And these after Ctrl-C, to keep and report what was measured. They need no GPU.
RUN_AFTER_INTERRUPTION = (Stage.LOAD, Stage.JUDGE, Stage.CONCLUDE, Stage.REPORT)
# The most of a command's remaining time that each may take, by the name of its own budget.
SHARES = {
    "confirm_budget_s": 0.6,
    "bisect_budget_s": 1.0,
    "explain_budget_s": 0.3,
    "lines_budget_s": 0.5,
}


def in_order(by_stage: Mapping[Stage, T]) -> list[T]:
    return [by_stage[stage] for stage in Stage if stage in by_stage]


def cause_of(error: BaseException) -> str:
    """The text that the email and the report give for a failed stage."""
    return str(error)[:MAX_CAUSE_CHARS] or repr(error)


@dataclass
class LocalDriver:
    """Runs the stages of one night in this process, and keeps what they produce."""

    config: Config
    home: Home
    ref: str | None = None
    selection: Selection = Selection()
    # When everything must end, reruns too, by time.monotonic().
    deadline: float = math.inf
    night_id: str = field(default_factory=new_night_id)
    night: Night | None = None
    outcome: Outcome | None = None
    report: Path | None = None
    email: Path | None = None
    errors: dict[str, Exception] = field(default_factory=dict)  # by task id
    times: list[StageTime] = field(default_factory=list)
    interrupted: bool = False
    # The nights that are measured next, which this one may begin.
    later: Sequence["LocalDriver"] = ()

    @classmethod
    def resume(
        cls, config: Config, home: Home, night: Night, deadline: float = math.inf
    ) -> "LocalDriver":
        """For a night that is already pinned."""
        return cls(config, home, deadline=deadline, night_id=night.night_id, night=night)

    def run(self, stages: Collection[Stage]) -> None:
        """Run these stages in the pipeline's order. The first error stops them, and is raised."""
        for stage in (stage for stage in Stage if stage in stages):
            worker = None
            try:
                for worker, suite in self._tasks(stage):
                    if stage in (Stage.BUILD, Stage.MEASURE) and time.monotonic() > self.deadline:
                        break
                    with (
                        timed(stage, worker, suite, self.times.append),
                        PROGRESS.step(f"the {stage} stage"),
                    ):
                        self._run_task(stage, worker, suite)
            except Exception as error:
                self.errors[stage.task_id(worker)] = error
                raise

    def run_night(self, stages: Collection[Stage]) -> Exception | None:
        """Like `run`, but a failure is stored, reported and emailed. Returns the first error.

        A night goes on without an investigation that fails, so that its findings are not lost.
        After Ctrl-C it is `interrupted`, and ends with what it has. A second Ctrl-C is raised.
        """
        first: Exception | None = None
        is_aborted = False
        for stage in (stage for stage in Stage if stage in stages):
            if is_aborted and stage not in RUN_AFTER_FAILURE:
                continue
            try:
                self._run_or_wind_up(stage)
            except Exception as error:
                if first:
                    log.error("The %s stage failed too: %s", stage, error)
                first = first or error
                is_aborted |= stage not in RERUN_STAGES
                if stage != Stage.NOTIFY:
                    self._store_problems()
        self.store_times()
        load_stage_times(self.home, [self.night_id])
        return first

    def _run_or_wind_up(self, stage: Stage) -> None:
        if self.interrupted and stage not in RUN_AFTER_INTERRUPTION:
            return
        try:
            self.run([stage])
        except KeyboardInterrupt:
            if self.interrupted or not self.night or not self._has_anything_to_keep():
                raise
            self.interrupt()
            self._run_or_wind_up(stage)

    def _has_anything_to_keep(self) -> bool:
        night = self._pinned
        return not night.assignments or any(self.home.runs.glob(f"{night.cases_of}*"))

    def interrupt(self) -> None:
        log.warning("Interrupted. Keeping what was measured. Press Ctrl-C again to end at once")
        self.interrupted = True
        self.give_up(Omission.INTERRUPTION)

    def give_up(self, why: Omission) -> None:
        """The suites that have no run yet are left out, and so are not missing."""
        night = self._pinned
        kept = [
            each for each in night.assignments if (self.home.runs / night.run_id(*each)).exists()
        ]
        left_out = (
            LeftOut(worker=w, suite=s, cases=night.plan.work(w, s).portion.names, why=why)
            for w, s in night.assignments
            if (w, s) not in kept
        )
        plan = replace(night.plan, left_out=(*night.plan.left_out, *left_out), why=why)
        self.night = replace(
            night, assignments=tuple(kept), plan=plan, interrupted=self.interrupted
        )
        save(plan_path(self.home, self.night_id), self.night)

    def store_times(self) -> None:
        """Add those of the stages that have run to the night's file of them."""
        path = stages_path(self.home, self.night_id)
        with suppress(OSError, NightbenchError):  # a full disk must not hide the night's outcome
            earlier = load(path, StageTimes).times if path.exists() else ()
            save(path, StageTimes(self.config.project, self.night_id, [*earlier, *self.times]))
            self.times.clear()

    @property
    def failure_was_emailed(self) -> bool:
        """Whether the outbox has the night's email, and that names the stage that failed first."""
        named = bool(self.errors.keys() - {Stage.NOTIFY.task_id()})
        return named and outbox.find(self.home, self.night_id) is not None

    @property
    def _pinned(self) -> Night:
        assert self.night, "the pin stage has not run"
        return self.night

    @cached_property
    def _runners(self) -> dict[str | None, SuiteRunner]:
        return {
            worker: SuiteRunner(self.config, self.home, self._pinned, worker)
            for worker in self.config.workers
        }

    def _investigator(self, worker: str | None) -> SuiteRunner:
        """With budgets that end by the deadline."""
        detection, left_s = self.config.detection, max(self.deadline - time.monotonic(), 0)
        budgets = {
            key: min(getattr(detection, key), share * left_s) for key, share in SHARES.items()
        }
        config = self.config.model_copy(update={"detection": detection.model_copy(update=budgets)})
        return replace(self._runners[worker], config=config)

    def _tasks(self, stage: Stage) -> Sequence[tuple[str | None, str | None]]:
        """The worker and the suite of each of a stage's tasks, where it has them."""
        if stage == Stage.MEASURE:
            return self._pinned.assignments
        if stage == Stage.BUILD:
            return [(worker, None) for worker in dict(self._pinned.assignments)]
        if stage in Stage.CONFIRM.through(Stage.EXPLAIN):
            suspected = read_judgement(self.home, self.night_id).workers
            return [(worker, None) for worker in self.config.workers if worker in suspected]
        return [(None, None)]

    def _run_task(self, stage: Stage, worker: str | None, suite: str | None) -> None:
        config, home = self.config, self.home
        match stage:
            case Stage.PIN:
                require_one_machine(config)
                self.night = pin(
                    config, home, self.night_id, self.ref, selection=self.selection, resume=True
                )
                expect(home, self.night)
            case Stage.BUILD:
                build_night(self._runners[worker])
            case Stage.MEASURE:
                assert suite
                self._measure(self._runners[worker], suite)
            case Stage.LOAD:
                preload.wait()
                from nightbench.tasks.load import load_night

                load_night(config, home, self._pinned)
            case Stage.JUDGE:
                from nightbench.tasks.judge import judge

                judge(config, home, self._pinned)
            case Stage.CONFIRM:
                from nightbench.tasks.confirm import confirm_night

                confirm_night(self._investigator(worker))
            case Stage.BISECT:
                from nightbench.tasks.bisect import bisect_night

                bisect_night(self._investigator(worker))
            case Stage.EXPLAIN:
                from nightbench.tasks.explain import explain_night

                explain_night(self._investigator(worker))
            case Stage.CONCLUDE:
                from nightbench.tasks.conclude import conclude

                self.outcome = conclude(config, home, self._pinned)
            case Stage.REPORT:
                from nightbench.tasks.report import write_report

                self.report = write_report(config, home)
            case Stage.NOTIFY:
                from nightbench.tasks.notify import notify

                self.email = notify(config, home, self.night_id, outbox.Channels.of(config.alerts))

    def _measure(self, runner: SuiteRunner, suite: str) -> None:
        if has_spare_cores(self.config.workers[runner.worker]):
            if all(map(has_spare_cores, self.config.workers.values())):
                preload.start()
            if stored_run(self.home, runner.night.run_id(runner.worker, suite)):
                return  # It has overlapped with an earlier one.
        later = [each._runners[runner.worker] for each in self.later]
        run_suite(runner, suite, self.deadline, later)

    def _store_problems(self) -> None:
        causes = {task_id: cause_of(error) for task_id, error in self.errors.items()}
        with suppress(OSError):  # a full disk must not hide the error that is being stored
            found = Problems(self.config.project, causes, self.ref)
            save(problems_path(self.home, self.night_id), found)


def run_suites(config: Config, home: Home, *nights: Night, deadline: float = math.inf) -> None:
    """Build and measure nights that are already pinned, in this order, until the deadline."""
    for night in nights:
        expect(home, night)
    drivers = [LocalDriver.resume(config, home, night, deadline) for night in nights]
    for n, driver in enumerate(drivers):
        driver.later = drivers[n + 1 :]
        try:
            driver.run(Stage.BUILD.through(Stage.MEASURE))
        finally:
            driver.store_times()


def measure_night(config: Config, home: Home, ref: str | None = None) -> Night:
    """Add a night to the history without judging it."""
    driver = LocalDriver(config, home, ref)
    driver.run(Stage.PIN.through(Stage.LOAD))
    assert driver.night
    return driver.night


def settle_night(config: Config, home: Home, night: Night) -> Outcome:
    """Judge a loaded night, and update the incidents."""
    driver = LocalDriver.resume(config, home, night)
    driver.run(Stage.JUDGE.through(Stage.CONCLUDE))
    assert driver.outcome
    return driver.outcome
