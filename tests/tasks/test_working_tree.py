"""`compare main` measures what is not committed, and writes nothing to the checkout."""

import json
import os
import shutil
import subprocess

import pytest

from nightbench.records import NightbenchError
from nightbench.tasks.execution import snapshot as snapshots
from nightbench.tasks.execution.mirror import Mirror
from scenes import CONFIG, Repository, call_main, files_of, without

WRONG = json.dumps({"add": 10, "mul": "incorrect"})


def snapshot(project, folder=None):
    folder = folder or project.repository.path
    before, mirror = (
        files_of(project.repository.path) | files_of(folder),
        Mirror(project.home, str(folder)),
    )
    mirror.update()
    tree = snapshots.snapshot(mirror)
    assert files_of(project.repository.path) | files_of(folder) == before
    return mirror, tree


def built(project, folder=None):
    """The text of each file, as a build of the working tree gets it."""
    mirror, tree = snapshot(project, folder)
    with project.home.scratch() as target:
        mirror.check_out(tree.sha, target)
        files = (p for p in target.rglob("*") if p.is_file() and ".git" not in p.parts)
        found = {str(path.relative_to(target)): path.read_text() for path in files}
    return {k: v for k, v in found.items() if k not in ("bench.py", "times.json", ".gitmodules")}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize("split", ["--no-split-index", "--split-index"])
def test_every_kind_of_change_is_in_it(project, split):
    repository, root, odd = project.repository, project.repository.path, os.fsdecode(b"caf\xe9 *")
    names = ["edited", "staged", "both", "deleted", "removed", "assumed", "skipped", "swap", "kept"]
    repository.commit({**dict.fromkeys(names, "old"), ".gitignore": "*.log"})
    repository.git("rm", "--quiet", "removed")
    repository.git("update-index", "--assume-unchanged", "assumed")
    repository.git("update-index", "--skip-worktree", "skipped")
    write(root, {"staged": "staged", "both": "half", "forced.log": "forced", "intended": "new"})
    for name in ("staged", "forced.log"):
        os.utime(root / name, (1, 1))  # so that git trusts the index, and does not read the file
    repository.git("add", "--force", "staged", "both", "forced.log")
    repository.git("add", "--intent-to-add", "intended")
    repository.git("update-index", split)
    (root / "deleted").unlink()
    (root / "swap").unlink()
    new = dict.fromkeys(["edited", "both", "assumed", "skipped", "swap/file", "a/b", odd], "newer")
    write(root, {**new, "a.log": "", "private": "", ".git/info/exclude": "private"})
    assert built(project) == new | {
        "staged": "staged",
        "forced.log": "forced",
        "intended": "new",
        "kept": "old",
        ".gitignore": "*.log",
    }


def test_the_same_state_is_the_same_commit(project):
    assert snapshot(project)[1].sha == project.first
    write(project.repository.path, {"new": "1"})
    first = snapshot(project)[1].sha
    project.repository.git("add", "new")
    shutil.rmtree(project.home.root)
    assert snapshot(project)[1].sha == first != project.first
    (project.repository.path / "new").chmod(0o755)
    assert snapshot(project)[1].sha != first


def test_it_is_compared_with_where_it_left_the_base(project):
    project.repository.git("branch", "feature")
    project.commit(add=1)
    project.repository.git("checkout", "--quiet", "--detach", "feature")
    write(project.repository.path, {"times.json": json.dumps({"add": 10, "mul": 40})})
    before, result = files_of(project.repository.path), project.cli("compare", "main")
    assert result.exit_code == 1
    assert f"regression from `{project.first[:10]}` to the working tree\n" in result.stdout
    assert "1 slower, 1 unchanged" in result.stdout
    assert snapshot(project)[1].sha[:10] not in result.output
    assert files_of(project.repository.path) == before


@pytest.mark.slow
def test_in_a_merge_what_is_merged_is_no_change(project, caplog):
    git = project.repository.git
    git("branch", "feature")
    tip = project.repository.commit({"notes": "theirs", "merged": "theirs"})
    git("checkout", "--quiet", "feature")
    project.repository.commit({"notes": "ours"})
    with pytest.raises(subprocess.CalledProcessError):
        git("merge", "main")
    write(project.repository.path, {"notes": "both"})
    assert built(project) == {"notes": "both", "merged": "theirs"}
    assert "notes has a conflict" in caplog.text
    mirror, tree = snapshot(project)
    assert mirror.git("merge-base", "main", tree.sha) == tip


@pytest.mark.parametrize("index", ["--no-sparse-index", "--sparse-index"])
def test_what_a_sparse_partial_clone_leaves_out_is_not_deleted(project, index):
    project.repository.commit({"in/a": "old", "out/b": "far"})
    project.repository.git("config", "uploadpack.allowFilter", "true")
    url = project.repository.path.as_uri()
    project.repository.git("clone", "--quiet", "--sparse", "--filter=blob:none", url, "../work")
    (work := Repository.at(project.path / "work")).git("sparse-checkout", "set", index, "in")
    assert snapshot(project, work.path)[1].is_clean
    write(work.path, {"in/a": "new"})
    assert built(project, work.path) == {"in/a": "new", "out/b": "far"}


def test_a_merged_folder_that_a_sparse_index_leaves_out_is_not_deleted(project):
    git = project.repository.git
    git("branch", "feature")
    project.repository.commit({"out/deep/a": "theirs"})
    git("checkout", "--quiet", "feature")
    project.repository.commit({"out/deep/b": "ours"})
    git("sparse-checkout", "set", "--sparse-index", "in")
    git("merge", "--no-commit", "main")
    assert built(project) == {"out/deep/a": "theirs", "out/deep/b": "ours"}


def test_a_submodules_changes_are_in_it(project):
    (inner := Repository(project.path / "inner")).commit({"a": "old", "b": "old"})
    project.repository.git("submodule", "--quiet", "add", "../inner", "sub")
    project.repository.commit({"top": ""})
    assert snapshot(project)[1].is_clean
    (sub := Repository.at(project.repository.path / "sub")).commit({"a": "not pushed"})
    write(sub.path, {"b": "edited", "c": "new"})
    assert built(project) == {"top": "", "sub/a": "not pushed", "sub/b": "edited", "sub/c": "new"}
    assert inner.git("show", "HEAD:a") == "old"


def test_lfs_files_are_in_it(project):
    if not shutil.which("git-lfs"):
        without("LFS", "git-lfs is not installed")
    project.repository.git("lfs", "install", "--local")
    files = {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "old", "b.bin": "old"}
    project.repository.commit(files)
    project.repository.git("worktree", "add", "--quiet", "../linked")
    linked = project.path / "linked"
    assert snapshot(project, linked)[1].is_clean
    write(linked, changes := {"a.bin": "edited", "c.bin": "new", "d.bin": "staged"})
    Repository.at(linked).git("add", "d.bin")
    assert built(project, linked) == files | changes


def test_large_files_and_other_repositories_are_named_and_left_out(project):
    with (project.repository.path / "weights.pt").open("wb") as file:
        file.truncate(2**36)
    Repository(project.repository.path / "other").commit()
    result = project.cli("compare", "main", "--budget=0")
    assert "left out of the working tree: other/; weights.pt." in result.stdout


def test_too_many_untracked_files_are_refused(project, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_NEW_FILES", 2)
    write(project.repository.path, {"env/a": "", "env/b": "", "new.py": "pass"})
    with pytest.raises(NightbenchError, match=r"3 untracked files.*share in env:.*gitignore"):
        project.cli("compare", "main")


def test_our_own_files_are_no_change(project):
    root = project.repository.path
    config = (
        CONFIG.replace('"lib"\nref', '"."\nref') + '[suites.py]\nkind = "python"\npath = "cases"'
    )
    write(root, {"nightbench.toml": config, "cases/a.py": "", "history/runs/x": ""})
    (root / "sub").mkdir()
    for refs, is_told in ((["main"], True), (["main", "HEAD"], False)):
        done = call_main("compare", *refs, "--budget=0", "--home=../history", cwd=root / "sub")
        assert done.returncode == 3, done.stderr
        assert ("The working tree has no changes" in done.stdout) == is_told
        assert "uncommitted" not in done.stdout


@pytest.mark.parametrize("change", ["times.json", "new.py"])
@pytest.mark.slow_variants
def test_a_comparison_of_head_says_that_it_leaves_changes_out(project, change):
    write(project.repository.path, {change: WRONG})
    for b, is_told in (("HEAD", True), ("main", True), (project.first, False)):
        result = project.cli("compare", project.first, b, "--budget=0")
        assert ("uncommitted changes, which are left out" in result.stdout) == is_told


@pytest.mark.slow
def test_the_linked_worktree_that_one_stands_in_is_measured(project, monkeypatch):
    project.repository.git("worktree", "add", "--quiet", "--detach", "../a $worktree")
    write(linked := project.path / "a $worktree", {"times.json": WRONG, "deep/file": ""})
    monkeypatch.chdir(linked / "deep")
    assert project.cli("compare", "main").exit_code == 1


@pytest.mark.slow
def test_a_remote_url_needs_a_clone_to_stand_in(project, monkeypatch):
    project.configure(base=CONFIG.replace('url = "lib"', 'url = "https://example.invalid/a/lib"'))
    monkeypatch.chdir(project.repository.path)
    with pytest.raises(NightbenchError, match="run this in a clone of it, or name two commits"):
        project.cli("compare", "main")
    project.repository.git("remote", "add", "upstream", "git@example.invalid:a/lib.git")
    write(project.repository.path, {"times.json": WRONG})
    assert project.cli("compare", "main").exit_code == 1


def test_it_gets_no_comment(project, github):
    with pytest.raises(NightbenchError, match=r"--comment is for a pushed commit.*main\.\.\.HEAD"):
        project.cli("compare", "main", "--comment")
    assert not github.statuses


@pytest.mark.slow
def test_both_ends_run_its_benchmarks_and_explain_takes_the_same_form(project):
    test = "import lib\ndef test_{}(benchmark): benchmark(lib.total, 200)\n".format
    library = "def total(n): return sum(range(n))"
    project.repository.commit({"lib.py": library, "bench/test_a.py": test("old")})
    suite = 'kind = "pytest"\npath = "bench"'
    project.configure(
        base=CONFIG.replace('kind = "command"\ncommand = "python3 -S bench.py"', suite)
    )
    changes = {"lib.py": library.replace("(n))", "(50 * n))"), "bench/test_b.py": test("new")}
    write(project.repository.path, changes)
    result = project.cli("compare", "main", "--case=*new*", "--format=json")
    assert [row["verdict"] for row in json.loads(result.stdout)] == ["slower"]
    assert "Both ends run the benchmarks as they are in the working tree" in result.stderr
    result = project.cli("explain", "main", "--case=*new*")
    assert "lib.py (+1 -1)" in result.stdout
    assert "to the working tree" in result.stderr
