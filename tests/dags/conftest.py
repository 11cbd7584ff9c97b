import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from nightbench.deploy.embedded import EmbeddedAirflow
from nightbench.tasks.execution.process import tail
from scenes import Project


class Airflow(EmbeddedAirflow):
    def states(self):
        """Of the latest DAG run and each of its tasks."""
        with closing(sqlite3.connect(self.folder / "airflow.db")) as db:
            [(run_id, state)] = db.execute(
                "SELECT run_id, state FROM dag_run ORDER BY id DESC LIMIT 1"
            )
            tasks = db.execute(
                "SELECT task_id || coalesce(' ' || rendered_map_index, ''), state "
                "FROM task_instance WHERE run_id = ?",
                [run_id],
            )
            return {"": state, **dict(tasks)}

    def most_tries(self):
        with closing(sqlite3.connect(self.folder / "airflow.db")) as db:
            return db.execute("SELECT max(try_number) FROM task_instance").fetchone()[0]

    def troubles(self):
        """The tasks that have not succeeded, and the end of every log."""
        with closing(sqlite3.connect(self.folder / "airflow.db")) as db:
            tasks = db.execute(
                "SELECT dag_id, task_id, state, try_number FROM task_instance "
                "WHERE state != 'success'"
            ).fetchall()
        logs = [*self.folder.glob("*.log"), *self.folder.glob("logs/dag_id=*/**/*.log")]
        return "\n".join([*(f"{log}:\n{tail(log)}" for log in logs), str(tasks)])

    @contextmanager
    def database_busy(self, seconds):
        """Holds its write lock, as a commit to a stalled disk does."""
        path = self.folder / "airflow.db"
        with closing(sqlite3.connect(path, timeout=60, check_same_thread=False)) as db:
            db.execute("BEGIN IMMEDIATE")
            release = threading.Timer(seconds, db.rollback)
            release.start()
            yield
            release.join()


@pytest.fixture(scope="session")
def migrated(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("airflow"))
    airflow = Airflow(project.config_path, project.home)
    airflow.prepare()
    return airflow.folder


@pytest.fixture
def airflow(project, migrated):
    ours = Airflow(project.config_path, project.home)
    ours.folder.mkdir(parents=True)
    for database in migrated.glob("airflow.db*"):
        shutil.copy(database, ours.folder)
    return ours
