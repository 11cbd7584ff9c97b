"""An Airflow of nightbench's own, in a folder, driven through its command line."""

import json
import logging
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nightbench.config import Config, load_config
from nightbench.home import USUAL_NAME, Home, write_whole
from nightbench.records import NightbenchError
from nightbench.tasks.execution.log_follower import Follower
from nightbench.tasks.execution.process import ending, run_logged, tail

log = logging.getLogger(__name__)

AIRFLOW = (sys.executable, "-P", "-m", "nightbench.deploy.launch")
COMMAND_TIMEOUT_S = 3600
# For the database's lock, and for the API server's answer to a task. Both default to 5 s, which a
# build on the same machine can use up. The scheduler then exits, or the task fails.
PATIENCE_S = 120
DAG_FILE = """from nightbench.dags import project_dags  # Airflow DAGs

project_dags({config!a}, home={home!a})
"""


def pools(config: Config) -> dict[str, dict[str, object]]:
    """One slot for each GPU, as `airflow pools import` reads it."""
    return {
        pool.name: {"slots": pool.slots, "description": "One measurement at a time"}
        for pool in map(config.pool_of, config.workers)
    }


def require_airflow() -> None:
    if find_spec("airflow") is None:
        raise NightbenchError("this needs Airflow: pip install 'nightbench[airflow]'")


@dataclass(frozen=True)
class EmbeddedAirflow:
    config_path: Path
    home: Home
    # The configs of further projects. Each has its home folder beside it.
    also: tuple[Path, ...] = ()

    @property
    def projects(self) -> list[tuple[Path, Home]]:
        others = [(path, Home(path.resolve().parent / USUAL_NAME)) for path in self.also]
        return [(self.config_path, self.home), *others]

    @property
    def folder(self) -> Path:
        return self.home.airflow

    @property
    def log(self) -> Path:
        return self.folder / "commands.log"

    def env(self) -> dict[str, str]:
        """Another Airflow's settings must not reach this one, least of all its database."""
        database = f"sqlite:///{self.folder / 'airflow.db'}?timeout={PATIENCE_S}"
        return {k: v for k, v in os.environ.items() if not k.startswith("AIRFLOW__")} | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW_CONFIG": str(self.folder / "airflow.cfg"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.folder / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": database,
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
            "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": str(PATIENCE_S),
        }

    @property
    def address_file(self) -> Path:
        """Holds the web server's address while `nightbench up` runs."""
        return self.folder / "address"

    def _run_checked(self, *arguments: str) -> None:
        command = [*AIRFLOW, *arguments]
        status = run_logged(command, log=self.log, timeout_s=COMMAND_TIMEOUT_S, env=self.env())
        if status != 0:
            raise NightbenchError(
                f"airflow {' '.join(arguments[:2])} {ending(status, COMMAND_TIMEOUT_S)}. "
                f"The end of {self.log}:\n{tail(self.log)}"
            )

    def _write_dag_files(self) -> None:
        """One for each project, so that a config that does not load spoils no other."""
        files = {
            self.folder / "dags" / f"configured{n or ''}.py": (str(path.absolute()), str(home.root))
            for n, (path, home) in enumerate(self.projects)
        }
        for stale in {*self.folder.glob("dags/configured*.py")} - files.keys():
            stale.unlink()
        for file, (config, home) in files.items():
            write_whole(file, DAG_FILE.format(config=config, home=home).encode())

    def prepare(self) -> None:
        require_airflow()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds Airflow's secrets
        self._write_dag_files()
        self._run_checked("db", "migrate")
        every = {k: v for path, _ in self.projects for k, v in pools(load_config(path)).items()}
        (self.folder / "pools.json").write_text(json.dumps(every))
        self._run_checked("pools", "import", str(self.folder / "pools.json"))

    def run_dag(self, dag_id: str, **params: object) -> bool:
        """One manual run, in one process, whose stages are logged here. True if it succeeded."""
        self._write_dag_files()
        self.log.unlink(missing_ok=True)
        follower = Follower(self.log)

        def relay() -> None:
            for line in follower.new_lines():
                with suppress(ValueError, TypeError, KeyError):  # not every line is a log record
                    record = json.loads(line)
                    if re.match(r"nightbench\.(?!output)", record["logger"]):
                        log.info("%s", record["event"])

        status = run_logged(
            [*AIRFLOW, "dags", "test", dag_id, "--conf", json.dumps(params)],
            log=self.log,
            timeout_s=COMMAND_TIMEOUT_S,
            env=self.env() | {"AIRFLOW__LOGGING__JSON_LOGS": "true"},
            tick=relay,
        )
        relay()
        return status == 0
