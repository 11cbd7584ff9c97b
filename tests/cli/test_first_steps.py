"""What newcomers do in their own checkout."""

import pytest

from nightbench.home import Home
from scenes import Repository, call_main, rows

CASES = """
import mylib
from nightbench import case

@case(inputs=lambda rng: [rng.standard_normal(8)], reference=abs, backends=["numpy"])
def size(x):
    return mylib.{}(x)
"""
STATUSES = "SELECT status, count(DISTINCT commit_sha) FROM results GROUP BY 1 ORDER BY 1"


@pytest.fixture
def checkout(tmp_path):
    checkout = Repository(tmp_path / "mylib")
    checkout.commit({"python/mylib/__init__.py": "size = abs"})
    checkout.commit()
    (checkout.path / "nightbench_cases.py").write_text(CASES.format("size"))
    assert "kept nightbench_cases.py" in call_main("init", cwd=checkout.path).stdout
    checkout.home = Home(checkout.path / ".nightbench")
    return checkout


@pytest.mark.slow
def test_a_short_history_is_measured_whole_and_again_once_a_typo_is_mended(checkout):
    with (checkout.path / "nightbench.toml").open("a") as config:
        config.write("[[detection.overrides]]\nmin_change = 1e9\n")  # its times are real, and noisy

    def backfill(function):
        (checkout.path / "nightbench_cases.py").write_text(CASES.format(function))
        return call_main("backfill", "HEAD~10..HEAD", cwd=checkout.path)

    assert "size failing from the first run" in backfill("sise").stdout
    assert backfill("size").returncode == 0
    assert rows(checkout.home, STATUSES) == [("error", 2), ("ok", 2)]
    assert "2 of the commits are measured already" in backfill("size").stderr
    assert call_main("report", "--run=latest", cwd=checkout.path).stdout.count("## Provenance") == 1


def test_a_subfolder_shares_the_history_which_git_does_not_see(checkout):
    (checkout.path / "python/mylib/__init__.py").write_text("size = None")
    night = call_main("run", cwd=checkout.path / "python")
    assert "uncommitted changes, which are not measured" in night.stderr
    assert rows(checkout.home, STATUSES) == [("ok", 1)]
    assert ".nightbench" not in checkout.git("status", "--porcelain")


def test_a_library_off_the_path_is_not_left_to_an_installed_copy(checkout):
    config = checkout.path / "nightbench.toml"
    config.write_text(config.read_text().replace("python_path", "# python_path"))
    night = call_main("run", cwd=checkout.path)
    assert (night.returncode, "add 'python' to build.python_path" in night.stdout) == (1, True)


@pytest.mark.slow
def test_a_package_that_only_shares_a_name_can_be_left_to_the_installed_one(checkout):
    checkout.commit({"stubs/numpy/__init__.py": ""})
    (checkout.path / "nightbench_cases.py").write_text("import numpy" + CASES.format("size"))
    assert "'numpy' to build.installed" in call_main("run", cwd=checkout.path).stdout
    config = checkout.path / "nightbench.toml"
    config.write_text(config.read_text().replace("[build]", "[build]\ninstalled = ['numpy']"))
    assert call_main("run", cwd=checkout.path).returncode == 0
