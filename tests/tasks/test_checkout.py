import pytest

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.checkout import Mirror
from nightbench.tasks.pin import pin
from scenes import CONFIG, Repository


def test_every_kind_of_ref_becomes_a_full_sha(project):
    second = project.commit()
    project.repository.git("tag", "--annotate", "--message", "v1", "v1", project.first)
    project.repository.git("update-ref", "refs/pull/7/head", project.first)
    mirror = Mirror.of(project.config, project.home)
    mirror.update()
    for ref in ("v1", "HEAD~1", "main^", project.first[:8], "refs/pull/7/head"):
        assert mirror.resolve(ref) == project.first
    assert mirror.resolve("main") == mirror.resolve("HEAD") == second


def test_a_pinned_night_ignores_later_pushes(project):
    night = pin(project.config, project.home, "tonight")
    project.commit()
    assert pin(project.config, project.home, "tonight") == night
    assert night.commit_sha == project.first


def test_the_users_checkout_is_neither_touched_nor_measured(project):
    (project.repository.path / "times.json").write_text('{"uncommitted": 1}')

    def files():
        return {p: p.read_bytes() for p in project.repository.path.rglob("*") if p.is_file()}

    before = files()
    project.cli("run")
    assert files() == before
    assert project.sql("SELECT case_name FROM results ORDER BY 1") == [("add",), ("mul",)]


def test_nested_submodules_come_at_their_pinned_commits(tmp_path):
    inner, middle, outer = (Repository(tmp_path / name) for name in ("inner", "middle", "outer"))
    inner.commit({"kernel.cu": "pinned"})
    middle.git("submodule", "--quiet", "add", "../inner", "deep")
    middle.commit()
    outer.git("submodule", "--quiet", "add", "../middle", "third party/middle")
    sha = outer.commit()
    inner.commit({"kernel.cu": "later"})
    Mirror(Home(tmp_path / "home"), str(outer.path)).check_out(sha, tmp_path / "tree")
    assert (tmp_path / "tree/third party/middle/deep/kernel.cu").read_text() == "pinned"


def test_a_shallow_clone_can_be_measured(project):
    tip = project.commit()
    project.repository.git(
        "clone", "--quiet", "--depth=1", project.repository.path.as_uri(), "../s"
    )
    project.configure(base=CONFIG.replace('url = "lib"', 'url = "s"'))
    assert project.cli("run").exit_code == 0
    assert project.sql("SELECT DISTINCT commit_sha FROM results") == [(tip,)]


def test_a_login_in_the_url_is_not_shown_or_stored(project, monkeypatch, mailbox):
    monkeypatch.setenv("TOKEN", "s3cr3t")
    url = f"http://bot:${{TOKEN}}@127.0.0.1:{mailbox.port}/lib.git"  # nothing listens there
    project.configure(base=CONFIG.replace('url = "lib"', f'url = "{url}"'))
    with pytest.raises(NightbenchError, match="cannot reach the repository") as raised:
        project.cli("run")
    assert "s3cr3t" not in str(raised.value)
    stored = (p.read_bytes() for p in project.home.root.rglob("*") if p.is_file())
    assert not any(b"s3cr3t" in content for content in stored)
