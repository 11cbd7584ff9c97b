"""Where Airflow serves its UI. The plugin and the report's web app both link to it."""

from urllib.parse import urlsplit

from airflow.sdk.configuration import conf


def airflow_path() -> str:
    """The path of Airflow's UI, which ends in a slash."""
    return urlsplit(conf.get("api", "base_url", fallback="") or "").path.rstrip("/") + "/"
