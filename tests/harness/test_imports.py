"""Which imported files count as part of a suite."""

import importlib
import sys

from nightbench.harness.environment.imports import OutsideImports


def test_a_package_is_installed_wherever_its_metadata_lies(tmp_path, monkeypatch):
    (tmp_path / "target/installed-1.0.dist-info").mkdir(parents=True)
    (tmp_path / "helpers").mkdir()
    files = [tmp_path / "target/installed.py", tmp_path / "helpers/loose.py"]
    for file in files:
        file.touch()
        monkeypatch.syspath_prepend(file.parent)
    imports = OutsideImports(tmp_path / "cases/cases.py")
    imports.new_files()
    for file in files:
        importlib.import_module(file.stem)
    found = imports.new_files()
    for file in files:
        del sys.modules[file.stem]
    assert [name.rpartition("/")[2] for name in found] == ["loose.py"]
