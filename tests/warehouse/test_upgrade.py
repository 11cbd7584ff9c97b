"""An older home folder is converted once, by whatever uses it first, and loses nothing."""

import json
import multiprocessing
import shutil
import subprocess
import sys

import pytest

import faults
from nightbench.home import Home, load
from nightbench.records import FORMAT_VERSION, NightbenchError
from nightbench.tasks.commands.history import rebuild
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.importing.stored import StoredImport
from nightbench.warehouse.upgrade import steps, upgrade
from nightbench.warehouse.upgrade.files import format_of, rewrite
from releasing import RELEASES
from scenes import NIGHTBENCH, history_csv, rows

KILLS = 12
ANSWERS = "SELECT * EXCLUDE (run_no, line_no) FROM results ORDER BY ALL"


def released(release, folder):
    shutil.unpack_archive(RELEASES / release / "home.zip", folder)
    return Home(folder)


def stated(home):
    return format_of(home.state / "format.json")


def files(home, pattern="**/*"):
    found = filter(lambda path: path.is_file(), home.root.glob(pattern))
    return {path.relative_to(home.root): path.read_bytes() for path in found}


@pytest.mark.parametrize(
    "command", ["incidents", "report", "rebuild", "watchdog", "replay", "scores"]
)
def test_a_command_upgrades_before_it_reads(project, command, monkeypatch):
    def stop(home):
        raise NightbenchError("a step ran")

    released("0.2.0", project.home.root).warehouse.unlink()
    monkeypatch.setattr(steps, "STEPS", [(FORMAT_VERSION, stop)])
    with pytest.raises(NightbenchError, match=r"cannot upgrade .* a step ran"):
        project.cli(command)
    assert stated(project.home) == 2


def test_an_unattended_night_emails_an_upgrade_that_fails(project, monkeypatch):
    released("0.2.0", project.home.root)
    before = len(project.emails())
    monkeypatch.setattr(steps, "STEPS", [(FORMAT_VERSION, lambda home: home.root.read_bytes())])
    with pytest.raises(NightbenchError, match="cannot upgrade"):
        project.cli("run")
    assert len(project.emails()) == before + 1


def test_a_step_runs_once_with_a_backup_and_the_warehouse_follows(tmp_path, monkeypatch):
    def step(home):
        rewrite(home, path, FORMAT_VERSION, lambda content: content | {"incidents": []})
        ran.append(home)

    home, ran = released("0.2.0", tmp_path), []
    before = (path := home.state / "incidents.json").read_bytes()
    monkeypatch.setattr(steps, "STEPS", [(2, step), (FORMAT_VERSION, step)])
    upgrade(home)
    upgrade(home)
    assert ran == [home]
    assert rows(home, "FROM incidents") == []
    backup = home.backups / f"before-format-{FORMAT_VERSION}" / "state/incidents.json"
    assert backup.read_bytes() == before


def test_a_file_is_rewritten_once_and_keeps_its_time(tmp_path, caplog):
    def change(content):
        return {"n": content["n"] + 1}

    (path := tmp_path / "a.json").write_text('{"n": 1, "format_version": 2}')
    written = path.stat().st_mtime_ns
    for _ in range(2):
        rewrite(Home(tmp_path), path, 3, change)
    assert json.loads(path.read_text()) == {"n": 2, "format_version": 3}
    assert path.stat().st_mtime_ns == written
    path.write_text("{")
    rewrite(Home(tmp_path), path, 3, change)
    assert "a.json is damaged" in caplog.text
    path.write_text('{"format_version": 2}')
    with pytest.raises(NightbenchError, match=r"repair or delete .*a\.json"):
        rewrite(Home(tmp_path), path, 3, change)


def test_a_folder_with_no_history_is_left_alone(tmp_path):
    upgrade(Home(tmp_path / "absent"))
    upgrade(Home(tmp_path))
    assert list(tmp_path.iterdir()) == []


def test_a_current_folder_needs_no_step_and_no_duckdb(project, tmp_path):
    project.cli("import", history_csv(tmp_path / "a.csv", {"a": [1]}))
    script = """if True:
        import pathlib, sys
        from nightbench.cli.options import open_home
        open_home(pathlib.Path(sys.argv[1]))
        assert "duckdb" not in sys.modules
    """
    with project.home.lock("warehouse"):
        subprocess.run([sys.executable, "-c", script, project.home.root], check=True, timeout=60)
    assert stated(project.home) == FORMAT_VERSION
    assert not project.home.backups.exists()


def test_a_newer_folder_is_refused_untouched(tmp_path):
    home = released("0.2.0", tmp_path)
    (home.state / "format.json").write_text('{"format_version": 99}')
    before = files(home)
    with pytest.raises(NightbenchError, match="newer nightbench"):
        upgrade(home)
    assert files(home) == before


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_what_a_release_imported_is_not_added_again(release, tmp_path):
    home = released(release, tmp_path / "home")
    upgrade(home)
    before = rows(home, ANSWERS)
    for path in home.imports.glob("*.json"):
        stored = load(path, StoredImport)
        (file := tmp_path / stored.file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(home.imports / "files" / stored.contents[stored.file], file)
        [outcome] = import_paths(home, [file], stored.options)
        assert (outcome.added, outcome.stored) == (0, False)
        if release == "0.2.0":
            assert StoredImport(**vars(stored) | {"format_version": FORMAT_VERSION}).id == path.stem
    assert rows(home, ANSWERS) == before


@pytest.mark.slow
def test_commands_that_start_together_upgrade_once(tmp_path):
    home = released("0.1.0", tmp_path)
    command = [NIGHTBENCH, "incidents", "--home", home.root]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    children = [subprocess.Popen(command, **pipes) for _ in range(3)]
    listed, said = zip(*(child.communicate() for child in children), strict=True)
    assert [child.returncode for child in children] == [0, 0, 0]
    assert len(set(listed)) == 1
    assert "".join(said).count("Upgrading") == 1


@pytest.mark.slow
def test_an_upgrade_killed_at_any_point_is_completed_by_the_next(tmp_path):
    children = multiprocessing.get_context("forkserver")
    children.set_forkserver_preload(["pandas", "pyarrow.compute", "pydantic", "pytest"])

    def killed(at_line):
        home = released("0.1.0", tmp_path / f"at{at_line}")
        counted = children.Value("i", 0, lock=False)
        child = children.Process(target=faults.upgrade_and_die, args=(home, at_line, counted))
        child.start()
        child.join()
        return home, child.exitcode, counted.value

    whole, _, lines = killed(-1)
    expected, backups = rows(whole, ANSWERS), files(whole, "backups/[!.]*/*/*.json")
    for at_line in range(lines, 0, -lines // KILLS):
        home, status, _ = killed(at_line)
        assert status == -9
        upgrade(home)
        assert home.converted.exists()
        assert files(home, "state/*.json") == files(whole, "state/*.json")
        assert files(home, "backups/[!.]*/*/*.json") == backups
        assert rows(home, ANSWERS) == expected
        rebuild(home)
        assert rows(home, ANSWERS) == expected
