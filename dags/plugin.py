"""The Airflow plugin, which Airflow finds by its entry point."""

from typing import Any

from airflow.plugins_manager import AirflowPlugin

from nightbench.dags.base_path import airflow_path
from nightbench.dags.timetable import NightlyTimetable

PREFIX = "/nightbench"


class _Report:
    """Every Airflow process loads the plugin, and only the API server needs the web app."""

    async def __call__(self, *request: Any) -> None:
        from nightbench.dags.web import app

        await app(*request)


class NightbenchPlugin(AirflowPlugin):
    name = "nightbench"
    timetables = [NightlyTimetable]  # noqa: RUF012
    fastapi_apps = [{"name": name, "app": _Report(), "url_prefix": PREFIX}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": name,
            "destination": "nav",
            "url_route": name,
            "href": f"{airflow_path()}{name}/",
        }
    ]
