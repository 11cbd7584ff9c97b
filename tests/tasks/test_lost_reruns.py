"""A rerun that fails or settles nothing loses neither a regression nor what is known of it."""

import pytest

from nightbench.records import NightbenchError
from nightbench.tasks import confirm
from scenes import body

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents"


def test_a_slowdown_is_emailed_by_its_second_night_though_the_confirm_stage_fails(
    project, monkeypatch
):
    def fail(runner):
        raise NightbenchError("the GPU fell off the bus")

    project.nights(1)
    monkeypatch.setattr(confirm, "confirm_night", fail)
    project.commit(mul=60)
    for _ in range(2):
        project.commit()
        with pytest.raises(NightbenchError, match="off the bus"):
            project.cli("run", "--no-report")
    first, second = project.emails()
    assert "local.confirm" in body(first)
    assert "the GPU fell off the bus" in body(first)
    assert "mul slower (3.0x)" in second["Subject"]
    assert [state for _, state, _ in project.sql(INCIDENTS)] == ["open"]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("build", "budget", "obstacle"),
    [("false", 600, "does not build now"), ("true", 0, "time budget")],
)
def test_an_inconclusive_bisect_keeps_the_culprit(project, build, budget, obstacle):
    project.nights(1)
    guilty, _ = project.commit(mul=60), project.commit()
    project.cli("run", "--no-report")
    [(incident,)] = project.sql("SELECT id FROM incidents")
    known = project.sql("FROM findings")
    project.configure(f"[build]\ncommand = '{build}'")
    result = project.cli("bisect", incident, "--budget", budget)
    assert obstacle in result.stdout.partition("This attempt added nothing")[2]
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]
    assert project.sql("FROM findings") == known
