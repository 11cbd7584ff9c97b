"""Airflow wiring. One short DAG file for each project is all that an Airflow needs:

from nightbench.dags import project_dags  # Airflow DAGs

project_dags("/srv/mylib/nightbench.toml")
"""

import logging
import os
from pathlib import Path

from airflow.sdk import DAG

from nightbench.dags.backfill import backfill_dag
from nightbench.dags.compare import compare_dag
from nightbench.dags.nightly import nightly_dags
from nightbench.dags.watchdog import watchdog_dag
from nightbench.dags.wiring import linked
from nightbench.home import Home
from nightbench.tasks.delivery.last_config import default_home, load_and_remember, recall

log = logging.getLogger(__name__)


def project_dags(
    config: str | os.PathLike[str], home: str | os.PathLike[str] | None = None
) -> list[DAG]:
    """Define a project's DAGs. `home` defaults to NIGHTBENCH_HOME, else to beside the config.

    While the config does not load there is only the watchdog, which sends the error.
    """
    path = Path(config).absolute()
    folder = Home(Path(home)) if home else default_home(path)
    try:
        policy = linked(load_and_remember(path, folder))
    except Exception as error:
        if not (last := recall(path, folder)):
            raise
        log.error("Only the watchdog of %s is defined: %s", last.project, error)
        return [watchdog_dag(path, last, folder)]
    watchdog = watchdog_dag(path, policy, folder)
    others = [backfill_dag, *([compare_dag] if policy.repository else [])]
    return [*nightly_dags(policy, folder), *(define(policy, folder) for define in others), watchdog]
