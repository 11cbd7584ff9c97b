"""The report in Airflow's API server. Airflow does not protect a plugin's routes, so this does.

Whoever may read a project's nightly DAG may read its report. Suite logs take the right to read its
task logs, and triage takes the right to edit it.
"""

import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user
from airflow.models.dag import DagModel
from airflow.models.serialized_dag import SerializedDagModel
from airflow.sdk.configuration import conf
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import (
    FileResponse,
    HTMLResponse,
    PlainTextResponse,
    RedirectResponse,
    Response,
)
from pydantic import BaseModel, Field
from sqlalchemy import select

from nightbench.dags.base_path import airflow_path
from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.records.incidents import State
from nightbench.records.runs import Run
from nightbench.report.templating import templates
from nightbench.tasks.commands import triage
from nightbench.tasks.report import MARKER
from nightbench.warehouse.result_file import MANIFEST_NAME
from nightbench.warehouse.upgrade import upgrade

WATCHDOG = re.compile(r"nightbench_(.+)_watchdog")
HEADERS = {
    # Pages hold text from commits and logs, and share their origin with Airflow's API.
    "Content-Security-Policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "private, no-cache",
    # Or another site could load a data file as its own script, with the reader's cookie.
    "Cross-Origin-Resource-Policy": "same-origin",
}
# An email's link may end in #SERIES, which only the browser knows.
LOG_IN = """const { login } = document.currentScript.dataset;
location.replace(`${login}?${new URLSearchParams({ next: location.href })}`);
"""

app = FastAPI(openapi_url=None)
User = Annotated[BaseUser, Depends(get_user)]


@app.middleware("http")
async def _with_headers(
    request: Request, respond: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = await respond(request)
    response.headers.update(HEADERS)
    return response


class Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


@app.exception_handler(Refused)
def _refused(request: Request, error: Refused) -> Response:
    return PlainTextResponse(error.reason, error.status)


@app.exception_handler(RequestValidationError)
def _invalid(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return PlainTextResponse(f"{first['loc'][-1]}: {first['msg']}", 400)


@app.exception_handler(HTTPException)
def _not_logged_in(request: Request, error: HTTPException) -> Response:
    """Only Airflow's `get_user` raises these."""
    return _notice("Log in to Airflow to see the report.", 401, login=True)


def _notice(text: str, status: int = 200, **context: object) -> Response:
    page = templates.get_template("notice.html")
    context = {"login": False, "projects": (), **context}
    return HTMLResponse(page.render(context, text=text, airflow=airflow_path()), status)


def _homes() -> dict[str, Home]:
    """The home folder of each project that has DAGs here."""
    homes = {}
    with create_session() as session:
        ours = DagModel.dag_id.startswith("nightbench_"), ~DagModel.is_stale
        for dag_id in session.scalars(select(DagModel.dag_id).where(*ours)).all():
            if (named := WATCHDOG.fullmatch(dag_id)) and (
                stored := SerializedDagModel.get(dag_id, session=session)
            ):
                try:
                    where = json.loads((stored.data or {})["dag"]["doc_md"])
                    homes[named[1]] = Home(Path(where["home"]))
                except (KeyError, TypeError, ValueError):
                    continue  # somebody else's DAG
    return homes


def _may(
    user: BaseUser,
    project: str,
    method: Literal["GET", "PUT"] = "GET",
    part: DagAccessEntity | None = None,
) -> bool:
    dag_id = f"nightbench_{project}"
    details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
    return get_auth_manager().is_authorized_dag(
        method=method, access_entity=part, details=details, user=user
    )


@dataclass(frozen=True)
class Reader:
    user: BaseUser
    home: Home


def _reader(project: str, user: User) -> Reader:
    """One report shows every project of a home folder, so its reader must be allowed them all."""
    homes = _homes()
    sharing = [name for name, home in homes.items() if home == homes.get(project)]
    if not all(_may(user, name) for name in sharing or [project]):
        raise Refused(403, f"You may not read the DAG nightbench_{project}, or one beside it.")
    if not sharing:
        raise Refused(404, f"This Airflow has no project {project}.")
    return Reader(user, homes[project])


Allowed = Annotated[Reader, Depends(_reader)]


@app.get("/login.js")
def log_in() -> Response:
    return Response(LOG_IN, media_type="text/javascript")


@app.get("/")
def projects(user: User) -> Response:
    names = sorted(name for name in _homes() if _may(user, name))
    if len(names) == 1:
        return RedirectResponse(f"{names[0]}/")
    text = "Choose a project." if names else "There is no project whose DAGs you may read."
    return _notice(text, projects=names)


@app.get("/{project}/static/live.js")
def live(reader: Allowed) -> Response:
    settings = json.dumps({"airflow": airflow_path()})
    return Response(f"goLive({settings});\n", media_type="text/javascript")


@app.get("/{project}/logs/{run_id}")
def suite_log(reader: Allowed, run_id: str) -> Response:
    manifest = _file(reader.home.runs, f"{run_id}/{MANIFEST_NAME}")
    if not _may(reader.user, load(manifest, Run).project, part=DagAccessEntity.TASK_LOGS):
        raise Refused(403, "You may not read this project's logs.")
    # A suite does not run if its build broke.
    name = "suite.log" if manifest.with_name("suite.log").exists() else "build.log"
    return FileResponse(_file(manifest.parent, name), media_type="text/plain; charset=utf-8")


class Triage(BaseModel):
    state: Literal["open", "acknowledged", "muted", "accepted"]
    reason: str = Field(default="", max_length=1000)
    until: date | None = None


def _from_our_page(request: Request) -> None:
    """A form on another site cannot set our header, and a script there cannot hide its origin."""
    ours = (request.headers.get("host"), urlsplit(conf.get("api", "base_url", fallback="")).netloc)
    origin = request.headers.get("origin")
    foreign = origin is not None and urlsplit(origin).netloc not in filter(None, ours)
    if foreign or "x-nightbench" not in request.headers:
        raise Refused(403, "Triage must come from the report's own page.")


@app.post("/{project}/incidents/{incident_id}", dependencies=[Depends(_from_our_page)])
def set_state(reader: Allowed, incident_id: str, asked: Triage) -> Response:
    state, user = State(asked.state), reader.user
    day = asked.until if state == State.MUTED else None
    until = datetime.combine(day, time(), UTC) if day else None
    try:
        upgrade(reader.home)
        incident = triage.find(reader.home, incident_id)
        if not _may(user, incident.project, "PUT"):
            raise Refused(403, f"Triage takes the right to edit nightbench_{incident.project}.")
        triage.set_state(reader.home, incident.id, state, asked.reason, until, user.get_name())
    except (NightbenchError, OSError) as error:
        raise Refused(400, str(error)) from None
    return Response(status_code=204)


@app.get("/{project}/{path:path}")
def page(reader: Allowed, path: str) -> Response:
    if not (reader.home.report / MARKER).exists():
        where = f"Each night writes it in {reader.home.report}, which this server must see."
        return _notice(f"There is no report yet. {where}", 404)
    return FileResponse(_file(reader.home.report, path or "index.html"))


def _file(folder: Path, path: str) -> Path:
    """A file that lies within `folder`, and is not hidden."""
    if re.fullmatch(r"\w[\w.-]{0,250}(/\w[\w.-]{0,250})?", path):
        file = (folder / path).resolve()
        if file.is_relative_to(folder.resolve()) and file.is_file():
            return file
    raise Refused(404, "There is no such file.")
