"""What each release stored and offered still works. tests/releasing.py recorded it."""

import json
import shutil

import pytest

from releasing import RELEASES, ask, surface
from scenes import Project

# A rebuild may number the rows anew.
NUMBERS = {"run_no", "line_no"}


@pytest.fixture(params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def project(release, tmp_path):
    project = Project(tmp_path)
    project.repository.git("fetch", "--quiet", str(release / "lib.bundle"), "main")
    project.repository.git("reset", "--quiet", "--hard", "FETCH_HEAD")
    shutil.copy(release / "nightbench.toml", tmp_path)
    shutil.unpack_archive(release / "home.zip", project.home.root)
    return project


def rounded(value):
    return float(f"{value:.9g}") if isinstance(value, float) else value


@pytest.mark.slow_variants
@pytest.mark.parametrize("warehouse", ["kept", "rebuilt", "lost"])
def test_every_answer_is_the_same(project, release, warehouse):
    if warehouse == "lost":
        project.home.warehouse.unlink()
    if warehouse != "kept":
        project.cli("rebuild")
    answers = json.loads((release / "answers.json").read_text())
    assert len(answers["results"]) > 20
    for source, then in answers.items():
        columns = sorted({column for row in then for column in row} - NUMBERS)
        before, after = (
            sorted(repr([rounded(row[column]) for column in columns]) for row in rows)
            for rows in (then, ask(project, f"FROM {source}"))
        )
        assert after == before, source


def test_nothing_that_it_offered_is_gone(project, release):
    assert set((release / "surface.txt").read_text().splitlines()) - surface(project) == set()


def test_its_nights_go_on_and_nothing_is_told_twice(project):
    project.cli("report")
    assert "mul slower" in (project.home.report / "index.html").read_text()
    assert project.cli("watchdog").exit_code in (0, 1)
    told = len(project.emails())
    project.repository.commit()
    project.cli("run")
    assert len(project.emails()) == told
    assert ("incorrect", "muted") in project.sql("SELECT kind, state FROM incidents")


@pytest.mark.slow
def test_its_incidents_keep_their_states_and_culprits_through_a_night(project, release):
    stored = json.loads((release / "answers.json").read_text())["incidents"]
    then = sorted((each["id"], each["state"], each["culprit_commit"]) for each in stored)
    query = "SELECT id, state, culprit_commit FROM incidents ORDER BY id"
    emails = len(project.emails())
    assert project.cli("report").exit_code == 0
    assert project.sql(query) == then
    pages = {path.stem for path in project.home.report.rglob("*.html")}
    assert {each["id"] for each in stored} <= pages
    project.repository.commit()
    assert project.cli("run").exit_code == 1
    # What slowed the recording machine is not here, so its incident ends.
    ended = {each["id"] for each in stored if each["kind"] == "environment"}
    now = [(id, "resolved" if id in ended else state, culprit) for id, state, culprit in then]
    assert project.sql(query) == now
    assert len(project.emails()) == emails
