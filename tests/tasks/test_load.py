import json
import shutil

from nightbench.tasks.load import load_night
from nightbench.tasks.pin import pin
from nightbench.tasks.pipeline import measure_night, run_suites
from scenes import CONFIG, history_csv

LINES = """
{"nightbench": 1, "planned": [{"case": "good"}, {"case": "lost"}]}
{"case": "good", "samples_us": [1, 2, 3, 4, 5]}
{"case": "nan", "samples_us": [1, NaN, 3]}
{"case": "mistyped", "sample_us": [1, 2, 3]}
{"case": "wrong", "status": "incorrect", "samples_us": [1, 1, 1], "error_ratio": 40}
{"case": "score", "value": 7, "unit": "points", "bigger_is_better": true}
{"case": "cut sh
"""


def test_bad_rows_are_kept_with_their_reason_and_good_ones_load(project):
    project.repository.commit({"lines": LINES})
    project.configure(
        base=CONFIG.replace('"python3 -S bench.py"', "'cp lines \"$NIGHTBENCH_RESULTS\"'")
    )
    measure_night(project.config, project.home)
    assert project.sql("SELECT case_name, status, median_us, iqr_us FROM results ORDER BY 1") == [
        ("(unreadable line)", "error", None, None),
        ("good", "ok", 3, 2),
        ("lost", "missing", None, None),
        ("mistyped", "error", None, None),
        ("nan", "error", None, None),
        ("score", "ok", None, None),
        ("wrong", "incorrect", None, None),
    ]
    assert project.sql("SELECT expectation FROM validations WHERE NOT passed ORDER BY 1") == [
        ("planned cases returned",),
        ("schema",),
        ("times are finite",),
    ]
    rejected = dict(project.sql("SELECT reason, content FROM rejected_rows"))
    assert len(rejected) == 3
    assert json.loads(rejected["invalid value: a time is absent or not finite"])["case"] == "nan"


def test_loading_twice_adds_nothing(project):
    night = measure_night(project.config, project.home)
    before = project.sql("FROM results"), project.sql("FROM validations")
    load_night(project.config, project.home, night)
    assert (project.sql("FROM results"), project.sql("FROM validations")) == before


def test_a_suite_that_never_came_back_is_missing(project):
    load_night(project.config, project.home, pin(project.config, project.home, "tonight"))
    assert project.sql("SELECT suite, status FROM results") == [("ops", "missing")]


def test_runs_follow_ancestry_not_arrival(project):
    commits = [project.first, project.commit(), project.commit()]
    for n in (2, 0, 1):
        measure_night(project.config, project.home, commits[n])
    assert project.sql("SELECT commit_sha FROM timeline ORDER BY place") == [(c,) for c in commits]


ODD_LINES = r"""
{"nightbench": 1, "device": "caf\udce9", "environment": {"\udce9": "a\u0000b"}}
{"case": "text", "status": "incorrect", "reason": "caf\udce9", "details": {"a": "\udce9"}}
{"case": "huge", "median_us": 1, "peak_memory_bytes": 18446744073709551615}
{"case": "a\u0000b", "status": "error"}
{"case": "good", "median_us": 1}
"""


def test_odd_text_and_numbers_stop_no_night(project):
    project.repository.commit({"lines": ODD_LINES})
    project.configure(
        base=CONFIG.replace('"python3 -S bench.py"', "'cp lines \"$NIGHTBENCH_RESULTS\"'")
    )
    assert project.cli("run").exit_code == 1
    assert project.cli("rebuild").exit_code == 0
    assert dict(project.sql("SELECT case_name, status FROM results")) == {
        "text": "incorrect",
        "huge": "error",
        "(unreadable line)": "error",
        "good": "ok",
    }


def test_what_cannot_be_read_is_named_and_stops_nothing(project, tmp_path, caplog):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1]}))
    measure_night(project.config, project.home)
    [run], [copy] = project.home.runs.iterdir(), project.home.imports.glob("files/*")
    whole = {path: path.read_bytes() for path in (run / "manifest.json", copy)}
    for path in whole:
        path.write_bytes(b"\xff\xfe\x00")
    assert project.cli("rebuild").exit_code == 2
    caplog.clear()
    measure_night(project.config, project.home)
    assert caplog.text.count("Left out") == len(project.sql("FROM load_failures")) == 2
    assert project.sql("SELECT count(*) FROM results") == [(2,)]
    for path, original in whole.items():
        path.write_bytes(original)
    measure_night(project.config, project.home)
    assert project.sql("FROM load_failures") == []
    assert project.sql("SELECT count(*) FROM results") == [(7,)]


def test_a_run_of_tonight_that_cannot_be_read_is_missing(project):
    night = pin(project.config, project.home, "tonight")
    run_suites(project.config, project.home, night)
    (project.home.runs / night.run_id("local", "ops") / "results.jsonl").unlink()
    load_night(project.config, project.home, night)
    [(status, reason)] = project.sql("SELECT status, reason FROM results")
    assert status == "missing"
    assert "results.jsonl" in reason


def test_a_copy_of_a_runs_folder_adds_nothing_to_a_rebuild(project):
    project.nights(1)
    [run] = project.home.runs.iterdir()
    shutil.copytree(run, run.with_name(f"{run.name}.bak"))
    project.cli("rebuild")
    assert project.sql("SELECT count(*) FROM results") == [(2,)]
