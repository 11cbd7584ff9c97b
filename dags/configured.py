"""The Airflow DAGs of the project that NIGHTBENCH_CONFIG names, for this folder as a bundle."""

import os

from nightbench.dags import project_dags

project_dags(os.environ.get("NIGHTBENCH_CONFIG", "nightbench.toml"))
