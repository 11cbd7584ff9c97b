"""What release 0.1.0 loaded stays as it was, although today's readers would differ."""

import shutil
from dataclasses import replace

import duckdb
import pytest

from nightbench.home import Home, load
from nightbench.records import NightbenchError
from nightbench.tasks.commands.history import rebuild
from nightbench.warehouse.importing import import_paths
from nightbench.warehouse.importing.stored import StoredImport
from nightbench.warehouse.upgrade import upgrade
from releasing import RELEASES
from scenes import history_csv, rows

ANSWERS = "SELECT * EXCLUDE (run_no, line_no) FROM results ORDER BY ALL"
CACHES = "SELECT DISTINCT cache FROM results ORDER BY ALL"
OLD_CSV = "d46a8a01ba1eec61"


@pytest.fixture
def home(tmp_path):
    """Its results are `cold`, and today's readers take the same files for `hot`."""
    home = Home(tmp_path / "home")
    shutil.unpack_archive(RELEASES / "0.1.0" / "home.zip", home.root)
    with duckdb.connect(home.warehouse) as db:
        db.execute("UPDATE series SET cache = 'cold'")
    return home


def import_again(home, folder):
    stored = load(home.imports / f"{OLD_CSV}.json", StoredImport)
    file = shutil.copy(home.imports / "files" / stored.contents[stored.file], folder / "moved.csv")
    return lambda **more: import_paths(home, [file], replace(stored.options, **more))[0].added


def damage_the_rows(path):
    """The file still opens."""
    with duckdb.connect(path, read_only=True) as db:
        query = "SELECT max(block_id) FROM pragma_storage_info('measurements')"
        [(block,)] = db.execute(query).fetchall()
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(3 * 4096 + block * 2**18 + 100)
        file.write(b"damage")


def test_it_survives_a_rebuild_and_a_repeated_import(home, tmp_path):
    def originals():
        found = (*home.runs.glob("*/*"), *home.imports.glob("**/*"))
        return {path: path.read_bytes() for path in found if path.is_file()}

    before, again = originals(), import_again(home, tmp_path)
    upgrade(home)
    answers = rows(home, ANSWERS)
    assert again() == 0
    home.warehouse.unlink()
    assert rebuild(home) == len(answers)
    assert again() == 0
    assert rows(home, ANSWERS) == answers
    assert rows(home, CACHES) == [("cold",)]
    assert originals() == before
    assert again(suite="other") == 3


def test_later_results_beside_it_are_still_read_from_their_files(home, tmp_path):
    options = load(home.imports / f"{OLD_CSV}.json", StoredImport).options
    import_paths(home, [history_csv(tmp_path / "new.csv", {"new": [1, 2]})], options)
    answers = rows(home, ANSWERS)
    upgrade(home)
    with duckdb.connect(home.converted, read_only=True) as db:
        assert db.execute(CACHES).fetchall() == [("cold",)]
    rebuild(home)
    assert rows(home, ANSWERS) == answers


def test_deleting_an_import_or_a_run_still_undoes_it(home, tmp_path):
    upgrade(home)
    again, run = import_again(home, tmp_path), min(home.runs.iterdir())
    (home.imports / f"{OLD_CSV}.json").unlink()
    shutil.rmtree(run)
    rebuild(home)
    assert rows(home, f"FROM runs WHERE run_id = '{run.name}' OR source = 'history'") == []
    assert rows(home, f"FROM validations WHERE run_id = '{run.name}'") == []
    assert again() == 3


@pytest.mark.parametrize(
    "lose",
    [lambda path: path.unlink(), lambda path: path.write_text("x" * 20_000), damage_the_rows],
    ids=["missing", "unreadable", "damaged"],
)
@pytest.mark.parametrize("has_backup", [False, True])
def test_without_its_warehouse_a_backup_or_the_files_serve(home, lose, has_backup, caplog):
    if has_backup:
        home.backups.mkdir()
        shutil.copy(home.warehouse, home.backups / "schema-3.duckdb")
    with duckdb.connect(home.warehouse, read_only=True) as db:
        [(results,)] = db.execute("SELECT count(*) FROM results").fetchall()
    lose(home.warehouse)
    upgrade(home)
    assert ("taken from" if has_backup else "holds 9 of the 9 runs and imports") in caplog.text
    assert rebuild(home) == results
    assert rows(home, CACHES) == [("cold" if has_backup else "hot",)]


def test_a_damaged_conversion_stops_a_rebuild_and_says_what_to_do(home):
    upgrade(home)
    damage_the_rows(home.converted)
    with pytest.raises(NightbenchError, match="restore it from a backup, or delete it"):
        rebuild(home)
    assert rows(home, CACHES) == [("cold",)]
    home.converted.unlink()
    rebuild(home)
    assert rows(home, CACHES) == [("hot",)]
