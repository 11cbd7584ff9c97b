"""Record this release for tests/test_releases.py: python tests/releasing.py VERSION"""

import json
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import typer.main

from nightbench.cli import app
from nightbench.config import Config
from nightbench.config.suites import SUITE_KEYS
from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery.outbox import Channels
from scenes import CONFIG, Project, history_csv

RELEASES = Path(__file__).parent / "releases"
SETTINGS = '[report]\nurl = "https://bench.example/lib"\n[aliases]\nplus = "add"\n'
# It names its device, so that the series go on whatever machine runs the tests.
COMMAND = """'''
python3 bench.py
echo '{"nightbench": 1, "device": "Sample Card"}' >> "$NIGHTBENCH_RESULTS"
'''"""
MACROS = ["case_history('mul')", "compare_backends('default', 'other')", "fast_p(1)"]


def commands(group=None, words=()):
    """Each command by name, with its options."""
    found = {}
    for name, command in getattr(group or typer.main.get_command(app), "commands", {}).items():
        options = (option for each in command.params for option in each.opts + each.secondary_opts)
        found[" ".join([*words, name])] = {each for each in options if each.startswith("--")}
        found |= commands(command, [*words, name])
    return found


def ask(project, query):
    return json.loads(project.cli("sql", query, "--format=json").stdout)


def surface(project):
    """Every option, setting, and table or column."""
    schema = Config.model_json_schema()
    tables = {"Config": schema, **schema["$defs"]}
    listed = ask(project, "FROM dictionary")
    return {
        *(f"{name} {option}" for name, options in commands().items() for option in options),
        *(f"{name}.{key}" for name, table in tables.items() for key in table.get("properties", ())),
        *(f"Suite.{key}" for key in SUITE_KEYS),
        *(f"{row['name']} {row['column_name'] or ''} {row['type']}" for row in listed),
    }


def live_a_little(project):
    """Leave something of every kind in the home folder."""
    project.configure(SETTINGS, CONFIG.replace('"python3 -S bench.py"', COMMAND))
    (files := project.path / "earlier/results").mkdir(parents=True)
    history_csv(files / "old.csv", {"plus": [10, 11, None, 0]}, backend="other")
    solution = {"case": "L1_P1", "speedup": 2, "details": {"level": 1, "problem": 1}}
    (files / "kernels.jsonl").write_text(json.dumps(solution))
    project.cli("import", files)
    project.commit(div=5, pow="unsupported", sub=8, neg=3, exp=7, log=9, abs=2, sin=4)
    for _ in range(5):
        project.commit()
    project.commit("Check the bounds", abs=3, sin=2)
    project.cli("backfill", f"{project.first}..main")
    # What no commit holds: a large shift, a small one, a flaky case and a spike.
    project.weather(sub=[1.5] * 500, neg=[1.03] * 500, exp=["error"], log=[2])
    for _ in range(3):
        project.commit()
        project.cli("run")
    project.commit("Branch more", log=18)
    project.cli("run")
    project.commit("Branch less", log=9)
    project.commit("Unroll less", mul=25)
    project.commit("Round early", div="incorrect")
    project.cli("run")
    [(wrong,)] = project.sql("SELECT id FROM incidents WHERE kind = 'incorrect'")
    project.cli("incidents", "mute", wrong, "--until=2999-01-01", "--reason=a fix is on its way")
    [(shift,)] = project.sql("SELECT id FROM incidents WHERE kind = 'environment'")
    project.cli("incidents", "ack", shift, "--reason=a new driver")
    watch(project.config, project.home, Channels(), datetime.now(UTC))


def record(project, folder):
    for derived in ("cache", "locks", "report"):
        shutil.rmtree(project.home.root / derived)
    folder.mkdir(parents=True)
    shutil.make_archive(str(folder / "home"), "zip", project.home.root)
    shutil.copy(project.config_path, folder)
    project.repository.git("bundle", "create", "--quiet", str(folder / "lib.bundle"), "main")
    listed = "SELECT name FROM dictionary WHERE type IN ('table', 'view') AND name <> 'dictionary'"
    sources = [name for (name,) in project.sql(listed)] + MACROS
    answers = {source: ask(project, f"FROM {source}") for source in sources}
    (folder / "answers.json").write_text(json.dumps(answers) + "\n")
    (folder / "surface.txt").write_text("\n".join(sorted(surface(project))) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sample = Project(Path(scratch))
        live_a_little(sample)
        record(sample, RELEASES / sys.argv[1])
