"""Whole nights that must name the right commit, or none."""

import shlex

import pytest

from scenes import CONFIG, PYTHON_SUITE, body, reproduce

INCIDENTS = "SELECT kind, state, culprit_commit FROM incidents ORDER BY opened_at, kind"


def run(project, *options):
    return project.cli("run", "--no-report", *options).exit_code


@pytest.mark.slow
def test_a_new_compiler_is_not_blamed_on_the_commit_that_was_first_built_with_it(project):
    compiler = project.path / "cc"
    project.configure(f"[build]\ncommand = 'sh \"{compiler}\"'")
    compiler.write_text("true")
    project.nights(2)
    before = project.repository.git("rev-parse", "main")
    compiler.write_text("sed -i s/20/40/ times.json")
    project.commit("Reword the README")
    assert [run(project), run(project)] == [0, 1]
    assert project.sql(INCIDENTS) == [("environment", "open", None)]
    assert project.cli("compare", before, "main").exit_code == 0


@pytest.mark.slow
def test_a_compiler_that_broke_is_not_blamed_on_a_commit(project):
    compiler = project.path / "cc"
    project.configure(f"[build]\ncommand = 'sh \"{compiler}\"'")
    compiler.write_text("true")
    project.nights(1)
    compiler.write_text("false")
    innocent = project.commit("Reword the README")
    assert run(project) == 1
    [message] = project.emails()
    assert innocent[:10] not in message["Subject"]
    assert "Reword" not in body(message)
    assert "the build broke" in reproduce(project).stdout


@pytest.mark.slow
def test_each_commit_that_breaks_a_case_is_named_even_if_the_case_is_flaky(project):
    project.nights(1)
    culprits = []
    for _ in range(3):
        culprits.append(project.commit(mul="incorrect"))
        assert run(project) == 1
        project.commit(mul=20)
        assert run(project) == 0
    project.weather(mul=["incorrect"])
    run(project)
    culprits.append(project.commit(mul="incorrect"))
    run(project)
    assert [row[2] for row in project.sql(INCIDENTS)] == [*culprits[:3], None, culprits[3]]
    assert len(project.emails()) == 5


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "idle"), [("incorrect", 1), (40, 1), ("error", 15)])
def test_a_branch_that_broke_twice_is_blamed_for_the_second_time(project, fault, idle):
    project.nights(1)
    project.repository.git("checkout", "--quiet", "-b", "side")
    project.commit(mul=fault)
    for _ in range(idle + 2):
        project.repository.commit({"other": project.repository.git("rev-parse", "HEAD")})
    project.commit(mul=20)
    guilty = project.commit(mul=fault)
    assert run(project, "--ref", "side") == 1
    assert [row[2] for row in project.sql(INCIDENTS)] == [guilty]


def test_a_culprit_that_no_night_measured_is_in_the_table_of_commits(project):
    project.nights(1)
    project.commit("Unroll less", mul=40), project.commit()
    run(project)
    query = "SELECT subject FROM incidents JOIN commits ON commit_sha = culprit_commit"
    assert project.sql(query) == [("Unroll less",)]


@pytest.mark.slow_variants
@pytest.mark.parametrize("setting", ["ignore = true", "min_change = '20%'"])
def test_an_incident_that_the_config_no_longer_counts_is_closed_until_it_does(project, setting):
    project.nights(1)
    project.commit(mul=22)
    assert run(project) == 1
    project.configure(f"[[detection.overrides]]\ncases = 'mul'\n{setting}")
    assert [run(project), run(project)] == [0, 0]
    assert [row[1] for row in project.sql(INCIDENTS)] == ["resolved"]
    project.configure()
    assert run(project) == 1


CASES = """
from nightbench import case

@case(backends=["numpy"], {})
def total():
    return 1
"""


@pytest.mark.slow
def test_a_new_parameter_blames_no_commit_and_one_command_joins_the_histories(project):
    project.configure("[[detection.overrides]]\nignore = true", base=PYTHON_SUITE)
    (project.path / "cases.py").write_text(CASES.format(""))
    run(project)
    (project.path / "cases.py").write_text(CASES.format("params={'n': [1, 2]}"))
    innocent = project.commit()
    assert run(project) == 1
    [message] = project.emails()
    assert message["Subject"] == "[lib] total missing since the suite changed"
    assert innocent[:10] not in body(message)
    assert "file cases.py changed" in body(message)
    assert "To reproduce" not in body(message)
    [command] = (line for line in body(message).splitlines() if "nightbench alias" in line)
    project.cli(*shlex.split(command)[1:])
    assert run(project) == 0
    counts = project.sql("SELECT count(*) FROM results GROUP BY case_name ORDER BY 1")
    assert counts == [(2,), (3,)]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        (None, "missing"),
        ("error", "error"),
        ("unsupported", "unsupported"),
        ({"median_us": 20, "peak_memory_bytes": 2**24, "error_ratio": 0.02}, "memory"),
        ({"median_us": 20, "peak_memory_bytes": 2**20, "error_ratio": 0.9}, "precision"),
    ],
)
def test_the_printed_command_shows_the_finding(project, result, verdict):
    project.commit(mul={"median_us": 20, "peak_memory_bytes": 2**20, "error_ratio": 0.02})
    project.nights(3 if verdict == "precision" else 1)
    guilty, _ = project.commit(mul=result), project.commit()
    run(project)
    assert project.sql(INCIDENTS) == [(verdict, "open", guilty)]
    shown = reproduce(project)
    assert (shown.exit_code, f") | {verdict}" in shown.stdout) == (1, True)


def test_a_rerun_says_whether_the_budget_limited_it(project):
    project.configure("[detection]\nconfirm_budget_s = 0", base=CONFIG)
    project.nights(1)
    project.commit(mul=40)
    text = project.cli("run", "--no-report").stdout
    assert "the time budget for reruns ran out" in text
    assert "noisy" not in text


@pytest.mark.slow
@pytest.mark.parametrize("speed", [0.5, 2], ids=["all look good", "all look bad"])
def test_the_culprit_is_named_when_the_machines_speed_moves_after_the_rerun(project, speed):
    project.nights(1)
    _, _, guilty, _ = project.commit(), project.commit(), project.commit(mul=40), project.commit()
    project.weather(mul=[1] * 9 + [speed] * 200)  # The night and four pairs come first.
    run(project)
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]


@pytest.mark.slow
def test_a_commit_that_lay_between_the_levels_is_tried_again(project):
    project.nights(1)
    _, guilty = project.commit(), project.commit(mul=40)
    times = [40, *[20, 40, 40, 20] * 2, *[(20 * 40) ** 0.5] * 6]  # the night, the rerun, one commit
    project.weather(mul=[{"median_us": time} for time in times])
    run(project)
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]


@pytest.mark.slow
def test_the_culprit_is_named_when_a_case_is_faster_without_the_other_suspects(project):
    bench = (project.repository.path / "bench.py").read_text()
    alone = "time = time / 2 if wanted == ['mul'] else time\n        # Weather"
    project.repository.commit({"bench.py": bench.replace("# Weather", alone)})
    project.nights(1)
    _, guilty, _, _ = project.commit(), project.commit(mul=40), project.commit(), project.commit()
    project.weather(add=[2])  # So both are rerun, and only mul is bisected.
    run(project)
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]


@pytest.mark.slow
def test_a_range_that_a_misled_search_gave_is_not_reported(project):
    project.configure("[build]\ncommand = 'sh build.sh'")
    project.repository.commit({"build.sh": "true"})
    project.nights(1)
    guilty, _ = project.commit(mul=40), project.commit()
    project.repository.commit({"build.sh": "false"})
    project.repository.commit({"build.sh": "true"})
    project.weather(mul=[1] * 9 + [0.5] * 200)
    run(project)
    assert project.sql(INCIDENTS) == [("slower", "open", guilty)]


@pytest.mark.slow
@pytest.mark.parametrize("by_a_commit", [False, True])
def test_a_speed_up_is_credited_to_a_commit_only_if_the_commit_changed(project, by_a_commit):
    project.nights(8)
    if by_a_commit:
        before = project.repository.git("rev-parse", "main")
        credit = f" between {before[:10]} and {project.commit(add=5)[:10]}"
    else:
        project.weather(add=[0.5] * 20)
        credit = ""
    said = "".join(project.cli("run", "--no-report").stdout for _ in range(6))
    assert f"Good news: add faster (-50.0%){credit}  [" in said
