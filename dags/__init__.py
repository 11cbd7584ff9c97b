"""Airflow wiring. One short DAG file for each project is all that an Airflow needs:

from nightbench.dags import project_dags  # Airflow DAGs

project_dags("/srv/mylib/nightbench.toml")
"""

import os
from pathlib import Path

from airflow.sdk import DAG

from nightbench.config import load_config
from nightbench.dags.backfill import backfill_dag
from nightbench.dags.nightly import nightly_dag
from nightbench.dags.watchdog import watchdog_dag
from nightbench.home import USUAL_NAME, Home


def project_dags(
    config: str | os.PathLike[str], home: str | os.PathLike[str] | None = None
) -> list[DAG]:
    """Define a project's DAGs. `home` defaults to NIGHTBENCH_HOME, else to beside the config."""
    policy = load_config(config)
    folder = Home(Path(home or os.environ.get("NIGHTBENCH_HOME") or policy.folder / USUAL_NAME))
    return [define(policy, folder) for define in (nightly_dag, backfill_dag, watchdog_dag)]
