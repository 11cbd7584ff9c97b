"""The manual is whole, and what it tells people to type works."""

import re
import shlex
import shutil
import tomllib

import pytest
from pydantic import BaseModel

from nightbench.config import Config, tables
from releasing import commands
from scenes import CONFIG, ROOT, history_csv

PAGES = {
    path: path.read_text(encoding="utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}
# These run until they are stopped, and tests/dags/test_up.py runs them so.
SERVERS = ("up",)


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
    names = {"Suite": "suites", "Worker": "workers", "Override": "detection"}
    models = [
        each
        for each in vars(tables).values()
        if isinstance(each, type) and issubclass(each, BaseModel) and each.model_fields
    ]
    assert len(models) > 10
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


def typed(text):
    lines = (line for block in blocks(text, "sh") for line in block.splitlines())
    ours = (line.partition(" > ")[0] for line in lines if line.startswith("nightbench "))
    return [shlex.split(line, comments=True)[1:] for line in ours]


def set_the_scene(project, name):
    """What the page takes for granted. Returns the values that stand for its examples."""
    for _ in range(10):
        project.commit()
    if name == "README":
        project.path, project.config_path = (p := project.repository.path), p / "nightbench.toml"
        return {}
    if name == "kernelbench":
        shutil.copytree(ROOT / "examples/kernelbench", project.path, dirs_exist_ok=True)
        project.cli("run", "--no-report")
        return {
            "PROBLEM.py": "problems/level1/1_Diagonal_matmul.py",
            "SOLUTION.py": "solutions/level_1_problem_1_sample_0_kernel.py",
        }
    project.repository.git("tag", "v1.0", "HEAD~2")
    project.repository.git("branch", "my-branch")
    project.nights(1)
    project.commit(mul="incorrect")
    project.cli("run", "--no-report")
    (project.path / "results").mkdir()
    history_csv(project.path / "results/a.csv", {"gelu": [1, 2]})
    (project.path / "old.csv").write_text(blocks(page("importing"), "csv")[0])
    return {"4b5cf7a2": project.sql("SELECT id FROM incidents")[0][0], "2027-03-01": "2999-01-01"}


@pytest.mark.parametrize("path", sorted(p for p in PAGES if typed(PAGES[p])), ids=lambda p: p.stem)
def test_the_commands_of_a_page_work(project, path, monkeypatch):
    examples = set_the_scene(project, path.stem)
    monkeypatch.chdir(project.path)
    for words in typed(PAGES[path]):
        asked = [examples.get(word, word) for word in words] + ["--help"] * (words[0] in SERVERS)
        result = project.cli(*asked)
        verdict = words[0] in ("backfill", "bisect", "doctor")
        assert result.exit_code in ((0, 1) if verdict else (0,)), (words, result.output)
        assert result.stdout, words
