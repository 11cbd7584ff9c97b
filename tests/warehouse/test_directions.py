"""Which way is better is known, or given, or left unjudged."""

import json
from datetime import UTC, datetime

import pytest

from imported import data_js
from nightbench.home import save
from nightbench.records import FORMAT_VERSION
from nightbench.records.runs import Run
from nightbench.tasks.commands.replay import replay
from nightbench.warehouse.store import writing

FALLING = [100] * 12 + [80] * 8
SERIES = "SELECT case_name, bigger_is_better FROM series ORDER BY ALL"


def kinds(project):
    return [finding.kind for _, finding in replay(None, project.home)]


def directions(project):
    """Which a rebuild must not change."""
    found = project.sql(SERIES)
    project.cli("rebuild")
    assert project.sql(SERIES) == found
    return found


def native(path, *lines):
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_an_unknown_direction_is_unjudged_until_it_is_given(project, tmp_path, caplog):
    file = data_js(tmp_path / "data.js", FALLING, unit="x")
    project.cli("import", file)
    assert "--bigger-is-better x or --smaller-is-better x" in caplog.text
    assert directions(project) == [("a", None)]
    assert kinds(project) == []
    project.cli("report")
    pages = "".join(path.read_text() for path in project.home.report.rglob("*.html"))
    pages = pages.replace('<option value="better">better</option>', "")
    assert "the direction is unknown" in pages
    assert not any(word in pages for word in ("is better", "% better", "% worse", ">better<"))

    for option, kind in [("bigger", "slower"), ("smaller", "faster"), ("bigger", "slower")]:
        assert "Added 0" in project.cli("import", file, f"--{option}-is-better", "x").stdout
        assert kinds(project) == [kind]
    caplog.clear()
    project.cli("import", data_js(tmp_path / "data.js", [*FALLING, 80], unit="x"))
    assert "direction is unknown" not in caplog.text
    assert directions(project) == [("a", True)]
    assert project.sql("SELECT count(*) FROM results") == [(21,)]


def test_a_case_counts_before_its_unit_and_a_time_never_turns(project, tmp_path):
    lines = [{"case": case, "value": 1, "unit": "%"} for case in ("hits", "loss[1]", "loss[2]")]
    file = native(tmp_path / "a.jsonl", *lines, {"case": "time", "median_us": 1})
    bigger = ["--bigger-is-better", "%", "--bigger-is-better", "time"]
    project.cli("import", file, "--smaller-is-better", "loss*", *bigger)
    expected = [("hits", True), ("loss[1]", False), ("loss[2]", False), ("time", False)]
    assert directions(project) == expected


def test_a_series_takes_the_last_direction_that_a_file_states(project, tmp_path):
    steps = [
        ({}, None),
        ({"bigger_is_better": False}, False),
        ({"bigger_is_better": True}, True),
        ({"status": "error"}, True),
        ({}, True),
    ]
    for value, (more, expected) in enumerate(steps):
        line = {"case": "a", "value": value, "unit": "points", **more}
        project.cli("import", native(tmp_path / "a.jsonl", line))
        assert project.sql(SERIES) == [("a", expected)]
    assert directions(project) == [("a", True)]


def guess_as_format_1_did(home):
    """It gave every metric a direction. The next command upgrades the folder."""
    with writing(home) as db:
        db.execute("UPDATE series SET bigger_is_better = false, directed_at = NULL")
    for path in (*home.imports.glob("*.json"), *home.runs.glob("*/manifest.json")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 1}))
    (home.state / "format.json").unlink(missing_ok=True)


@pytest.mark.parametrize(("unit", "expected"), [("TOPS", True), ("x", None)])
def test_new_results_replace_a_direction_that_format_1_guessed(project, tmp_path, unit, expected):
    project.cli("import", data_js(tmp_path / "data.js", [1, 2], unit=unit))
    guess_as_format_1_did(project.home)
    project.cli("rebuild")
    assert project.sql(SERIES) == [("a", False)]
    project.cli("import", data_js(tmp_path / "data.js", [1, 2, 3], unit=unit))
    assert directions(project) == [("a", expected)]


def test_an_export_keeps_a_direction_unknown_beside_a_time(project, tmp_path):
    lines = [{"case": "a", "median_us": 1}, {"case": "a", "value": 2, "unit": "x"}]
    project.cli("import", native(tmp_path / "a.jsonl", *lines))
    project.cli("export", tmp_path / "all.csv")
    assert project.cli("import", tmp_path / "all.csv").exit_code == 0
    assert project.sql(SERIES) == [("a", False), ("a", None)]


def test_a_nightly_series_of_format_1_stays_judged_and_a_new_one_is_named(project, caplog):
    def night(day, cases, version):
        folder, when = project.home.runs / f"night{day}", datetime(2026, 1, day, tzinfo=UTC)
        run = Run(run_id=folder.name, measured_at=when, format_version=version)
        save(folder / "manifest.json", run)
        native(folder / "results.jsonl", *({"case": c, "value": 1, "unit": "tiles"} for c in cases))
        caplog.clear()
        project.cli("rebuild")

    night(1, "a", FORMAT_VERSION)
    guess_as_format_1_did(project.home)
    night(2, "ab", FORMAT_VERSION)
    assert project.sql(SERIES) == [("a", False), ("b", None)]
    assert "'tiles' are not judged" in caplog.text
    night(3, "a", version=1)  # as one that a storage delivers late
    assert project.sql("SELECT count(*) FROM results WHERE NOT bigger_is_better") == [(3,)]
