"""Nothing is lost: under readers, rival loaders, kills, full disks and other releases."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

import faults
from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.commands.history import rebuild
from nightbench.warehouse import schema, store
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.loader import attempt, load_failures
from nightbench.warehouse.parsing.source import Options
from releasing import RELEASES
from scenes import NIGHTBENCH, history_csv, rows

KILLS = 20
OLD_CLIENT = Path(sys.prefix, "duckdb1")

children = multiprocessing.get_context("forkserver")
children.set_forkserver_preload(["pandas", "pyarrow.compute", "pydantic", "pytest"])


def count(home):
    [(results,)] = rows(home, "SELECT count(*) FROM results")
    return results


def in_child(function, *arguments):
    child = children.Process(target=function, args=arguments)
    child.start()
    child.join()
    return child.exitcode


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    import_paths(home, [history_csv(tmp_path / "first.csv", {"a": [1, 2]})], Options())
    return home


@pytest.fixture
def more(tmp_path):
    return history_csv(tmp_path / "more.csv", {f"case{n}": [n + 1] * 10 for n in range(100)})


@pytest.mark.slow
def test_a_loader_killed_at_any_point_leaves_it_whole_and_a_rerun_completes(home, more, tmp_path):
    def killed(at_line):
        copy = Home(shutil.copytree(home.root, tmp_path / f"copy{at_line}"))
        counted = children.Value("i", 0, lock=False)
        return copy, in_child(faults.import_and_die, copy, more, at_line, counted), counted.value

    _, _, steps = killed(-1)
    seen = set()
    for at_line in range(steps - 1, 0, -steps // KILLS):
        copy, status, _ = killed(at_line)
        assert status == -9
        seen.add(count(copy))
        import_paths(copy, [more], Options())
        assert count(copy) == 1002
        assert len(list(copy.imports.glob("*.json"))) == 2
    assert seen == {2, 1002}


def test_a_file_that_cannot_grow_leaves_it_whole(home, more):
    size = home.warehouse.stat().st_size
    for room in (1000, size // 2, size):
        assert in_child(faults.import_with_room, home, more, room) == 2
        assert count(home) == 2
    import_paths(home, [more], Options())
    assert count(home) == rebuild(home) == 1002


@pytest.mark.slow
def test_a_full_disk_is_named_and_a_rerun_completes(home, more, tmp_path):
    (tmp_path / "disk").mkdir()
    script = """
        mount -t tmpfs -o size=$1 none disk || exit 77
        cp -r home disk
        $0 import more.csv --home disk/home; echo $?
        $0 sql 'SELECT count(*) AS n FROM results' --format csv --home disk/home
        mount -o remount,size=64m disk
        $0 import more.csv --home disk/home
    """
    room = str(2 * home.warehouse.stat().st_size + 64_000)
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, NIGHTBENCH, room]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    if done.returncode == 77 or done.stderr.startswith("unshare"):
        pytest.skip("this user may not mount a small disk")
    assert done.stdout.splitlines() == ["2", "n", "2", "Added 1,000 results."]
    assert "No space left" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_reader_neither_blocks_a_load_nor_sees_half_of_it(home, more):
    with duckdb.connect(home.warehouse, read_only=True) as reader:
        subprocess.run([NIGHTBENCH, "import", more, "--home", home.root], check=True)
        assert reader.execute("SELECT count(*) FROM results").fetchall() == [(2,)]
    with store.writing(home) as db:
        db.execute("DELETE FROM measurements")
        assert count(home) == 1002
    assert count(home) == 0


@pytest.mark.slow
def test_loaders_queue(home, tmp_path):
    files = [history_csv(tmp_path / f"{n}.csv", {f"case{n}": [1, 2, 3]}) for n in range(3)]
    loaders = [subprocess.Popen([NIGHTBENCH, "import", f, "--home", home.root]) for f in files]
    assert [loader.wait() for loader in loaders] == [0, 0, 0]
    assert count(home) == 11


@pytest.mark.skipif(not OLD_CLIENT.exists(), reason="`make test` installs DuckDB 1.x")
@pytest.mark.parametrize("release", [None, "0.1.0", "0.2.0"])
def test_an_old_client_reads_every_view(home, release, tmp_path):
    if release:
        home = Home(tmp_path / release)
        shutil.unpack_archive(RELEASES / release / "home.zip", home.root)
        import_paths(home, [tmp_path / "first.csv"], Options())
    script = """if True:
        import duckdb, sys
        db = duckdb.connect(sys.argv[1], read_only=True)
        for (view,) in db.execute("SELECT name FROM dictionary WHERE type = 'view'").fetchall():
            db.execute(f"FROM {view}").fetchall()
        db.execute("FROM overall_change('b6589', '356a1'), compare_backends('default', 'default')")
        print(duckdb.__version__[0], len(db.execute("FROM case_history('a')").fetchall()))
    """
    command = [sys.executable, "-c", script, home.warehouse]
    env = os.environ | {"PYTHONPATH": str(OLD_CLIENT)}
    assert subprocess.check_output(command, env=env, text=True) == "1 2\n"


def test_a_newer_warehouse_is_refused_untouched(home, more):
    with store.writing(home) as db:
        db.execute("INSERT INTO schema_version VALUES (999)")
    before = home.warehouse.read_bytes()
    for use in (count, rebuild, lambda home: import_paths(home, [more], Options())):
        with pytest.raises(NightbenchError, match="newer nightbench"):
            use(home)
    assert home.warehouse.read_bytes() == before


def test_a_migration_makes_a_backup_and_a_failed_one_changes_nothing(home, monkeypatch):
    before, known = home.warehouse.read_bytes(), schema.migrations()
    monkeypatch.setattr(schema, "migrations", lambda: [*known, "DROP TABLE runs; nonsense"])
    with pytest.raises(NightbenchError):
        count(home)
    assert home.warehouse.read_bytes() == before
    monkeypatch.setattr(schema, "migrations", lambda: [*known, "CREATE TABLE newer AS FROM runs"])
    assert len(rows(home, "FROM newer")) == 2
    assert (home.backups / f"schema-{len(known)}.duckdb").read_bytes() == before


def test_the_views_follow_their_text(home, monkeypatch):
    known = schema.views()
    with monkeypatch.context() as patch:
        patch.setattr(schema, "views", lambda: known + "CREATE VIEW newer AS FROM results;")
        assert len(rows(home, "FROM newer")) == 2
        written = home.warehouse.stat().st_mtime_ns
        assert count(home) == 2
        assert home.warehouse.stat().st_mtime_ns == written
    assert rows(home, "FROM dictionary WHERE name = 'newer'") == []
    assert not home.backups.exists()


def test_a_migration_defines_no_view_or_macro():
    assert not re.search(r"\b(VIEW|MACRO)\b", "".join(schema.migrations()))


def test_a_log_that_a_writing_client_left_does_not_break_the_next_file(home, more):
    home.warehouse.chmod(0o644)
    script = "import duckdb, os, sys; db = duckdb.connect(sys.argv[1]); "
    script += "db.execute('DELETE FROM measurements'); os._exit(0)"
    subprocess.run([sys.executable, "-c", script, home.warehouse], check=True)
    import_paths(home, [more], Options())
    assert count(home) == 1002


def test_an_attempt_that_the_database_refuses_leaves_nothing_of_itself(home):
    with store.writing(home) as db:
        with attempt(db, home, home.runs / "odd"):
            db.execute("DELETE FROM measurements")
            db.execute("INSERT INTO incident_records VALUES ('no JSON')")
        assert list(load_failures(db)) == ["runs/odd"]
    assert count(home) == 2
