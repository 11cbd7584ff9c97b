"""The manual is whole, and what it tells people to type works."""

import re
import shlex
import shutil
import tomllib

import numpy as np
import pytest
from pydantic import BaseModel

from histories import SERIES
from nightbench.checks.history.changepoint.detector import scan
from nightbench.checks.incidents.states import TRANSITIONS
from nightbench.checks.investigation.paired import PairedTest
from nightbench.checks.investigation.probes import Side, side_of
from nightbench.config import Config, detection, tables
from nightbench.config.suites import SUITE_KEYS
from nightbench.records.metrics import Metric
from releasing import commands
from scenes import CONFIG, ROOT, history_csv

PAGES = {
    path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}
# These run until they are stopped, and tests/dags/test_up.py runs them so.
SERVERS = ("up",)
# Their commands start PyTorch, or many processes.
SLOW_PAGES = ("README", "existing-benchmarks", "kernelbench", "suites")


def page(name):
    return PAGES[ROOT / "docs" / f"{name}.md"]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_every_command_and_option_is_listed_and_no_other():
    rows = re.findall(r"^\| `([a-z][a-z -]*)[^`]*` \|([^|]*)\|", page("commands"), re.MULTILINE)
    listed = {name.strip(): set(re.findall(r"--[\w-]+", options)) for name, options in rows}
    shared = {"--home", "--config", "--format"}
    assert listed == {name: options - shared for name, options in commands().items()}


def test_every_setting_is_described_under_its_table():
    sections = dict(re.findall(r"## `\[(\w+)(.*?)(?=\n## |\Z)", page("config"), re.DOTALL))
    assert set(Config.model_fields) - set(sections) == {"project", "repositories"}
    names = {"Worker": "workers", "Environment": "environments", "Override": "detection"}
    models = [
        each
        for each in (vars(tables) | vars(detection)).values()
        if isinstance(each, type) and issubclass(each, BaseModel) and each.model_fields
    ]
    assert len(models) >= 10
    assert [key for key in SUITE_KEYS if f"`{key}`" not in sections["suites"]] == []
    for model in models:
        text = sections[names.get(model.__name__, model.__name__.lower())]
        assert [key for key in model.model_fields if f"`{key}`" not in text] == [], model


def test_every_environment_variable_is_described():
    code = (p for f in ("src", "tasks", "dags", "warehouse") for p in (ROOT / f).rglob("*.py"))
    used = {name for path in code for name in re.findall(r"NIGHTBENCH_[A-Z_]+", path.read_text())}
    for path in ROOT.glob("docker/*/compose.yaml"):
        used |= set(re.findall(r"\$\{([A-Z_]+)", path.read_text()))
    manual = "".join(PAGES.values())
    assert {name for name in used if f"`{name}" not in manual} == set()


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            found = (path.parent / target).resolve() if target else path
            assert found.exists(), (path, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[found].lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    readme = PAGES[ROOT / "README.md"]
    assert all(f"docs/{path.name}" in readme for path in ROOT.glob("docs/*.md"))


def test_every_piece_of_config_is_valid():
    pieces = [piece for text in PAGES.values() for piece in blocks(text, "toml")]
    assert pieces
    for piece in pieces:
        Config.model_validate(tomllib.loads(CONFIG) | tomllib.loads(piece))


def test_the_worked_example_shows_what_the_code_computes():
    text = " ".join(page("detection").split())
    past = [float(time) for time in blocks(page("detection"), "text")[0].split()]
    threshold = np.log1p([0.015])

    (suspect,) = scan(np.log([[*past, 106.1]]), threshold, suspects_from=len(past))
    assert f"the median, {np.exp(suspect.before):.2f} µs" in text
    assert f"is {suspect.spread:.2%}" in text
    (change,) = scan(np.log([[*past, 106.1, 105.7, 106.4]]), threshold)
    assert change.first_bad == suspect.first_bad == len(past)

    rows = re.findall(r"commit, µs \|(.*)\|", page("detection"))
    good, bad = ([float(time) for time in row.split("|")] for row in rows)
    test = PairedTest(series=SERIES, metric=Metric.VALUE, detection=detection.Detection())
    rerun = test.of_values(good, bad)
    size, low, high = (f"{ratio - 1:+.1%}" for ratio in (rerun.ratio, *rerun.interval))
    assert f"is {rerun.verdict}, at {size} with an interval of {low} to {high}" in text
    sides = [side_of(*map(np.log, (own, good, bad))) for own in ([100.4], [106.3, 105.8])]
    assert sides == [Side.GOOD, Side.BAD]


def test_the_table_of_states_is_the_one_in_the_code():
    rows = dict(
        re.findall(r"^\| `([a-z ]+)` \|[^|]*\|[^|]*\|([^|]*)\|$", page("detection"), re.MULTILINE)
    )
    for state, events in TRANSITIONS.items():
        ends = {"dismissed", "fixed", "retired"}
        assert set(re.findall(r"`([a-z ]+)`", rows[state])) == set(events.values()) - ends, state


def test_every_source_path_that_is_named_exists():
    folders = "benchmarks|checks|dags|docker|examples|src|tasks|tests|warehouse"
    named = set(re.findall(rf"`((?:{folders})/[a-z_/.-]*)`", "".join(PAGES.values())))
    generated = {"docker/hub/.env", "docker/gpu-host/.env"}
    assert {path for path in named - generated if not (ROOT / path).exists()} == set()


def typed(text):
    lines = (line for block in blocks(text, "sh") for line in block.splitlines())
    ours = (line.partition(" > ")[0] for line in lines if line.startswith("nightbench "))
    return [shlex.split(line, comments=True)[1:] for line in ours]


def set_the_scene(project, name):
    """Make only what the page takes for granted. Returns the values that replace its examples."""
    if name == "existing-benchmarks":
        test = "import lib\ndef test_size(benchmark): benchmark(lib.size, 1)"
        project.repository.commit({"lib.py": "size = abs", "bench/test_size.py": test})
    if name in ("README", "existing-benchmarks"):
        for _ in range(10 if name == "README" else 0):
            project.commit()
        project.path, project.config_path = (p := project.repository.path), p / "nightbench.toml"
    if name == "explanations":
        project.commit(mul=40)
    if name == "kernelbench":
        shutil.copytree(ROOT / "examples/kernelbench", project.path, dirs_exist_ok=True)
        project.cli("run", "--no-report")
        return {
            "PROBLEM.py": "problems/level1/1_Diagonal_matmul.py",
            "SOLUTION.py": "solutions/level_1_problem_1_sample_0_kernel.py",
        }
    if name == "importing":
        (project.path / "results").mkdir()
        history_csv(project.path / "results/a.csv", {"gelu": [1, 2]})
        (project.path / "old.csv").write_text(blocks(page("importing"), "csv")[0])
        table = "kernel,mode,size,provider,median,p80\nnorm,forward,8,ours,1.5,2"
        (project.path / "kernels.csv").write_text(table)
    if name in ("alerts", "detection", "report", "sql"):
        project.nights(1)
    if name in ("alerts", "detection"):
        project.repository.git("tag", "v1.0", project.first)
        project.repository.git("branch", "my-branch")
        project.commit(mul="incorrect")
        project.cli("run", "--no-report")
        incident = project.sql("SELECT id FROM incidents")[0][0]
        return {"4b5cf7a2": incident, "2027-03-01": "2999-01-01"}
    return {}


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=pytest.mark.slow if path.stem in SLOW_PAGES else ())
        for path in sorted(PAGES)
        if typed(PAGES[path])
    ],
)
def test_the_commands_of_a_page_work(project, path, monkeypatch):
    examples = set_the_scene(project, path.stem)
    monkeypatch.chdir(project.path)
    # `init` then writes NumPy cases, which spares each process the seconds of importing torch.
    monkeypatch.setattr("nightbench.cli.start._packages_of", lambda python: ())
    for words in typed(PAGES[path]):
        asked = [examples.get(word, word) for word in words] + ["--help"] * (words[0] in SERVERS)
        result = project.cli(*asked)
        verdict = words[0] in ("backfill", "bisect", "doctor")
        assert result.exit_code in ((0, 1) if verdict else (0,)), (words, result.output)
        assert result.stdout, words
