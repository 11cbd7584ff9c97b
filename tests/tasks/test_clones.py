"""Clones as people and CI have them. Each is only ever read."""

import json
import shutil

import pytest

from nightbench.records import NightbenchError
from nightbench.tasks.execution.mirror import Mirror
from scenes import CONFIG, Repository, files_of

KINDS = {
    "shallow": ["--depth=1"],
    "blobless": ["--filter=blob:none"],
    "treeless": ["--filter=tree:0"],
    "shallow and blobless": ["--depth=1", "--filter=blob:none"],
}


def clone(project, *options, name="clone"):
    """Clones the project's repository, and makes the config track the clone."""
    origin = project.repository
    origin.git("config", "uploadpack.allowFilter", "true")
    shutil.rmtree(project.path / name, ignore_errors=True)
    origin.git("clone", "--quiet", *options, origin.path.as_uri(), f"../{name}")
    return track(project, name)


def track(project, name):
    project.configure(base=CONFIG.replace('url = "lib"', f'url = "{name}"'))
    return Repository.at(project.path / name)


def as_actions_checks_out(project, *options):
    """Detached at the pull request, with no local branch."""
    origin, work = project.repository, Repository(project.path / "work")
    origin.git("config", "uploadpack.allowFilter", "true")
    work.git("remote", "add", "origin", origin.path.as_uri())
    work.git("fetch", "--quiet", "--no-tags", "origin", *options)
    work.git("checkout", "--quiet", "--detach", "origin/feature")
    return track(project, "work")


def worktree(project):
    project.repository.git("worktree", "add", "--quiet", "--detach", "../linked")
    return track(project, "linked")


def make(project, kind):
    if kind == "detached":
        project.repository.git("branch", "feature")
        return as_actions_checks_out(project)
    return worktree(project) if kind == "worktree" else clone(project, *KINDS[kind])


def mirror_of(project):
    mirror = Mirror.of(project.config, project.home)
    mirror.update()
    return mirror


def times_at(project, ref, folder):
    mirror = mirror_of(project)
    mirror.check_out(mirror.resolve(ref), folder)
    assert Repository.at(folder).git("status", "--porcelain") == ""
    return json.loads((folder / "times.json").read_text())


def go_offline(project):
    project.repository.path.rename(project.path / "gone")


@pytest.mark.parametrize("kind", [*KINDS, "worktree", "detached"])
@pytest.mark.slow_variants
def test_an_old_commit_is_checked_out(project, kind, tmp_path):
    project.repository.git("tag", "--annotate", "--message=v1", "v1", project.commit(mul=30))
    project.commit(mul=40)
    before = files_of(make(project, kind).path)
    assert times_at(project, "main~2", tmp_path / "old")["mul"] == 20
    assert times_at(project, "main", tmp_path / "new")["mul"] == 40
    assert files_of(mirror_of(project).clone.folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*KINDS, "worktree", "detached"])
def test_backfill_run_and_compare_name_the_culprit(project, kind):
    project.commit()
    guilty = project.commit(mul="incorrect")
    project.commit()
    folder = make(project, kind).path
    before = files_of(folder), files_of(project.repository.path)
    assert project.cli("backfill", "HEAD~3..HEAD", "--every=3", "--no-report").exit_code == 1
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql("SELECT culprit_commit FROM incidents") == [(guilty,)]
    assert project.cli("compare", "main~2...HEAD").exit_code == 1
    assert (files_of(folder), files_of(project.repository.path)) == before


@pytest.mark.slow
def test_nights_that_each_get_a_new_shallow_clone_have_one_history(project):
    clone(project, "--depth=1")
    assert project.cli("run", "--no-report").exit_code == 0
    _, guilty, _ = project.commit(), project.commit(mul=60), project.commit()
    clone(project, "--depth=1")
    assert project.cli("run", "--no-report").exit_code == 1
    assert project.sql("SELECT culprit_commit FROM incidents") == [(guilty,)]


def test_a_shallow_clone_with_no_origin_can_be_deepened_later(project, tmp_path):
    project.commit(mul=40)
    work = clone(project, "--depth=1")
    work.git("remote", "remove", "origin")
    with pytest.raises(NightbenchError, match=r"'main~1'.*shallow clone.*--unshallow"):
        mirror_of(project).resolve("main~1")
    assert times_at(project, "main", tmp_path / "new")["mul"] == 40
    work.git("fetch", "--quiet", "--unshallow", project.repository.path.as_uri(), "main")
    assert times_at(project, "main~1", tmp_path / "old")["mul"] == 20


def test_a_mirror_keeps_its_history_when_the_clone_becomes_shallow(project):
    clone(project)
    mirror_of(project)
    project.commit()
    clone(project, "--depth=1").git("remote", "remove", "origin")
    assert mirror_of(project).resolve("main~1") == project.first


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow_variants
def test_what_a_clone_has_needs_no_origin(project, kind, tmp_path):
    project.commit(mul=40)
    work = clone(project, *KINDS[kind])
    go_offline(project)
    work.commit({"times.json": '{"mul": 50}'})
    assert times_at(project, "main", tmp_path / "new")["mul"] == 50
    assert times_at(project, "main~1", tmp_path / "old")["mul"] == 40
    with pytest.raises(NightbenchError, match="shallow clone"):
        times_at(project, "main~2", tmp_path / "first")


@pytest.mark.slow_variants
@pytest.mark.parametrize("kind", list(reversed(KINDS)))
def test_a_mirror_outlasts_gits_housekeeping_and_its_clone(project, kind, tmp_path):
    project.commit(mul=30)
    dropped = clone(project, *KINDS[kind]).commit({"times.json": '{"mul": 50}'})
    mirror_of(project)
    project.commit(mul=40)
    clone(project, *KINDS[kind])
    mirror_of(project).git("gc", "--quiet")
    assert times_at(project, dropped, tmp_path / "dropped")["mul"] == 50
    assert times_at(project, project.first, tmp_path / "first")["mul"] == 20


def test_only_the_files_of_measured_commits_are_fetched(project, tmp_path):
    project.commit(mul=30)
    unused = project.repository.git("rev-parse", "HEAD:times.json")
    project.commit(mul=40)
    clone(project, "--filter=blob:none")
    times_at(project, "main~2", tmp_path / "old")
    assert mirror_of(project).look_up([unused]) == [(unused, "missing")]


@pytest.mark.parametrize("options", [[], ["--depth=1", "+feature:refs/remotes/origin/feature"]])
@pytest.mark.slow_variants
def test_a_pull_request_is_compared_with_a_branch_that_only_its_origin_has(project, options):
    project.repository.git("checkout", "--quiet", "-b", "feature")
    project.commit(mul="incorrect")
    project.repository.git("checkout", "--quiet", "main")
    tip = project.commit()
    as_actions_checks_out(project, *options)
    assert mirror_of(project).resolve("main") == mirror_of(project).resolve("origin/main") == tip
    result = project.cli("compare", "main...HEAD")
    assert (result.exit_code, f"from `{project.first[:10]}`" in result.stdout) == (1, True)


def test_a_local_branch_never_borrows_the_history_of_its_origin(project):
    project.commit()
    clone(project).git("reset", "--quiet", "--hard", project.first)
    with pytest.raises(NightbenchError, match="no ref or commit"):
        mirror_of(project).resolve("main~1")


@pytest.fixture
def inner(project):
    (inner := Repository(project.path / "inner")).commit({"kernel.cu": "pinned"})
    project.repository.git("submodule", "--quiet", "add", "../inner")
    project.commit()
    return inner


def kernel(project, folder):
    times_at(project, "main", folder)
    return (folder / "inner/kernel.cu").read_text()


def test_a_relative_url_starts_at_the_origin_whatever_lies_beside_the_clone(
    project, inner, tmp_path
):
    Repository(project.path / "work/inner").commit()
    clone(project, "--origin=upstream", name="work/lib")
    assert kernel(project, tmp_path / "tree") == "pinned"


def test_a_submodules_commit_need_not_be_pushed(project, inner, tmp_path):
    work = clone(project, "--recurse-submodules", "--shallow-submodules", name="work/lib")
    Repository.at(work.path / "inner").commit({"kernel.cu": "local"})
    work.commit()
    shutil.rmtree(inner.path)
    before = files_of(work.path)
    assert kernel(project, tmp_path / "tree") == "local"
    assert files_of(work.path) == before
