import os
import shutil
import socket
import subprocess
import sys

import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nightbench.home import Home
from nightbench.records import NightbenchError
from nightbench.tasks.execution.mirror import Mirror
from nightbench.tasks.pin import pin
from scenes import CONFIG, NIGHTBENCH, Repository, alive, wait_until, without


def test_every_kind_of_ref_becomes_a_full_sha(project):
    second = project.commit()
    project.repository.git("tag", "--annotate", "--message", "v1", "v1", project.first)
    project.repository.git("update-ref", "refs/pull/7/head", project.first)
    mirror = Mirror.of(project.config, project.home)
    mirror.update()
    for ref in ("v1", "HEAD~1", "main^", project.first[:8], "refs/pull/7/head"):
        assert mirror.resolve(ref) == project.first
    assert mirror.resolve("main") == mirror.resolve("HEAD") == second


def test_what_is_known_of_a_commit_follows_a_fetch_and_a_deleted_mirror(project):
    mirror, later = mirror_of(project), project.commit()
    assert mirror.known([later]) == {}
    assert mirror.between(project.first, "main") == {}
    mirror.update()
    assert mirror.known([later]) == {later: later}
    assert mirror.between(project.first, "main") == {later: [project.first]}
    shutil.rmtree(mirror.path)
    project.repository.git("reset", "--hard", project.first)
    mirror.update()
    assert mirror.known([later]) == {}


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


def mirror_of(project):
    mirror = Mirror.of(project.config, project.home)
    mirror.update()
    return mirror


def with_repository(project, keys):
    project.configure(base=CONFIG.replace('ref = "main"', f'ref = "main"\n{keys}'))


@pytest.mark.parametrize(
    "leftover",
    ["refs/heads/main.lock", "packed-refs.lock", "packed-refs.new", "objects/pack/tmp_pack_1"],
)
def test_what_a_killed_fetch_left_stops_no_later_one(project, leftover):
    project.repository.git("branch", "short-lived")
    mirror = mirror_of(project)
    mirror.git("pack-refs", "--all")
    (mirror.path / leftover).parent.mkdir(exist_ok=True)
    (mirror.path / leftover).touch()
    project.repository.git("branch", "--delete", "short-lived")
    tip = project.commit()
    assert mirror_of(project).resolve("main") == tip
    assert not (mirror.path / leftover).exists()


def test_a_half_made_mirror_is_completed_and_a_checkout_around_it_is_left_alone(project, tmp_path):
    around = Repository(tmp_path / "around")
    own = around.commit()
    mirror = Mirror(Home(around.path / ".nightbench"), str(project.repository.path))
    mirror.path.mkdir(parents=True)
    (mirror.path / "HEAD").write_text("ref: refs/heads/master\n")
    (mirror.path / "config.lock").touch()
    assert mirror.known([own]) == {}
    mirror.update()
    assert mirror.resolve("HEAD") == project.first
    assert around.git("rev-parse", "main") == own


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends the children")
def test_a_fetch_does_not_outlive_a_night_that_is_killed(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/lib"
        project.configure(base=CONFIG.replace('url = "lib"', f'url = "{url}"'))
        night = subprocess.Popen([NIGHTBENCH, "run"], cwd=project.path)
        silent.settimeout(120)
        with silent.accept()[0]:
            children = psutil.Process(night.pid).children(recursive=True)
            night.kill()
            night.wait()
            assert children
            wait_until(lambda: not any(map(alive, children)))


def test_a_sha256_repository_is_measured_though_its_mirror_began_as_sha1(project):
    shutil.rmtree(project.repository.path / ".git")
    project.repository.git("init", "--quiet", "--initial-branch=main", "--object-format=sha256")
    mirror = Mirror.of(project.config, project.home)
    project.repository.git("init", "--quiet", "--bare", "--object-format=sha1", str(mirror.path))
    project.nights(1)
    guilty = project.commit(mul="incorrect")
    project.commit()
    assert project.cli("run", "--no-report").exit_code == 1
    assert len(guilty) == 64
    assert project.sql("SELECT culprit_commit FROM incidents") == [(guilty,)]


def test_a_commit_on_no_branch_is_fetched_by_its_sha256(project):
    shutil.rmtree(project.repository.path / ".git")
    project.repository.git("init", "--quiet", "--initial-branch=main", "--object-format=sha256")
    project.commit()
    dropped = project.commit()
    project.repository.git("reset", "--quiet", "--hard", "HEAD~1")
    assert mirror_of(project).resolve(dropped) == dropped


def test_a_work_tree_shares_no_file_with_the_mirror(project, tmp_path):
    mirror_of(project).check_out(project.first, tmp_path / "tree")
    files = [path for path in (tmp_path / "tree").rglob("*") if path.is_file()]
    assert {path.stat().st_nlink for path in files} == {1}


def add_submodule(repository, source, path):
    repository.git("submodule", "--quiet", "add", "--", f"../{source.path.name}", path)
    return repository.commit()


def test_a_submodule_can_be_left_out_by_its_repository_or_by_the_config(project, tmp_path):
    gone, middle = Repository(project.path / "gone"), Repository(project.path / "middle")
    gone.commit()
    add_submodule(middle, gone, "docs")
    add_submodule(project.repository, middle, "middle")
    add_submodule(project.repository, gone, "private")
    project.repository.git("config", "--file=.gitmodules", "submodule.private.update", "none")
    project.repository.git("update-index", "--add", "--cacheinfo", f"160000,{project.first},stray")
    (project.repository.path / "stray").mkdir()  # a submodule that .gitmodules does not list
    sha = project.commit()
    shutil.rmtree(gone.path)
    whole = mirror_of(project)
    with pytest.raises(NightbenchError, match=r"(?s)submodule middle/docs.*skip_submodules"):
        whole.check_out(sha, tmp_path / "whole")

    with_repository(project, 'skip_submodules = "*/docs"')
    mirror_of(project).check_out(sha, tmp_path / "tree")
    assert (tmp_path / "tree/middle/notes").exists()
    assert not [*(tmp_path / "tree/private").iterdir(), *(tmp_path / "tree/middle/docs").iterdir()]
    assert mirror_of(project).tree(sha) != whole.tree(sha)


@pytest.fixture
def lfs():
    if not shutil.which("git-lfs"):
        without("LFS", "git-lfs is not installed")

    def commit(repository, content):
        repository.git("lfs", "install", "--local")
        attributes = "*.bin filter=lfs diff=lfs merge=lfs -text\n"
        sha = repository.commit({".gitattributes": attributes, "weights.bin": content})
        assert repository.git("show", "HEAD:weights.bin").startswith("version https://git-lfs")
        return sha

    return commit


@pytest.mark.parametrize("installed", [True, False])
def test_lfs_files_are_checked_out_and_kept(project, lfs, tmp_path, monkeypatch, installed):
    inner = Repository(project.path / "inner")
    lfs(inner, "inner weights")
    lfs(project.repository, "weights")
    sha = add_submodule(project.repository, inner, "inner")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    if installed:
        project.repository.git("lfs", "install", "--skip-repo")
    for tree in (tmp_path / "first", tmp_path / "second"):
        files = {path for path in project.repository.path.rglob("*") if path.is_file()}
        mirror_of(project).check_out(sha, tree)
        assert files == {path for path in project.repository.path.rglob("*") if path.is_file()}
        assert (tree / "weights.bin").read_text() == "weights"
        assert (tree / "inner/weights.bin").read_text() == "inner weights"
        assert (tree / "weights.bin").stat().st_nlink == 1
        shutil.rmtree(project.repository.path / ".git/lfs", ignore_errors=True)


def test_what_a_local_clone_lacks_comes_from_its_origin(project, lfs, tmp_path, monkeypatch):
    (inner := Repository(project.path / "inner")).commit({"kernel.cu": "pinned"})
    project.repository.git("submodule", "--quiet", "add", f"../{inner.path.name}")
    old, _ = (lfs(project.repository, content) for content in ("old weights", "new weights"))
    monkeypatch.setenv("GIT_LFS_SKIP_SMUDGE", "1")
    project.repository.git("clone", "--quiet", ".", str(clone := tmp_path / "elsewhere/clone"))
    files = set(clone.rglob("*"))
    Mirror(project.home, str(clone)).check_out(old, tmp_path / "tree")
    assert (tmp_path / "tree/weights.bin").read_text() == "old weights"
    assert (tmp_path / "tree/inner/kernel.cu").read_text() == "pinned"
    assert {path for path in set(clone.rglob("*")) - files if path.is_file()} == set()


def test_pointer_files_are_built_only_when_the_config_says_so(project, lfs, tmp_path):
    sha = lfs(project.repository, "weights")
    shutil.rmtree(project.repository.path / ".git/lfs")
    whole = mirror_of(project)
    with pytest.raises(NightbenchError, match="cannot get the Git LFS files"):
        whole.check_out(sha, tmp_path / "whole")
    with_repository(project, "lfs = false")
    mirror_of(project).check_out(sha, tmp_path / "tree")
    assert (tmp_path / "tree/weights.bin").read_text().startswith("version https://git-lfs")
    assert mirror_of(project).tree(sha) != whole.tree(sha)


def test_lfs_files_without_git_lfs_are_an_error(project, tmp_path, monkeypatch):
    sha = project.repository.commit({"a.bin": "version https://git-lfs.github.com/spec/v1\n"})
    (project.repository.path / ".gitattributes").write_text("*.bin filter=lfs\n")
    project.repository.git("add", ".gitattributes")
    project.repository.git("commit", "--quiet", "--message", "Track *.bin")
    (tools := tmp_path / "tools").mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    mirror = mirror_of(project)
    monkeypatch.setenv("PATH", str(tools))
    mirror.check_out(sha, tmp_path / "plain")
    with pytest.raises(NightbenchError, match="takes git-lfs"):
        mirror.check_out(mirror.resolve("main"), tmp_path / "tree")


ODD = st.sampled_from([b"\r", b"\xe9", b"\x1b[2J", b"\xe2\x80\xa8", b"\xed\xb3\xa9", b"\x1c", b" "])
RAW_TEXT = st.lists(ODD | st.binary(max_size=4), max_size=6).map(b"".join)


def test_any_author_and_subject_become_one_line_of_text(project):
    tree = project.repository.git("rev-parse", "HEAD^{tree}").encode()
    mirror = mirror_of(project)

    @settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @given(RAW_TEXT, RAW_TEXT, st.sampled_from([b"", b"encoding latin1\n", b"encoding none\n"]))
    @example(b"", b"", b"")
    @example(b"A", b"long " * 100_000, b"")
    def check(author, message, encoding):
        who = author.replace(b"\n", b"") + b" <a@example.com> 1 +0000\n"
        content = b"tree %s\nauthor %scommitter %s%s\n%s" % (tree, who, who, encoding, message)
        store = ["git", "--git-dir", mirror.path, "hash-object", "-wtcommit", "--literally"]
        sha = subprocess.check_output([*store, "--stdin"], input=content).decode().strip()
        found = mirror.commits([sha, project.first])
        assert (found[sha].sha, found[project.first].subject) == (sha, "A change")
        for text in (found[sha].author, found[sha].subject):
            assert len(text.encode()) <= 4000
            assert len(text.splitlines()) <= 1
            assert "\x1b" not in text

    check()


def test_any_ref_is_a_commit_or_a_clear_error(project):
    project.repository.git("branch", os.fsdecode(b"caf\xe9"))
    project.repository.git("branch", "café")
    mirror = mirror_of(project)
    assert mirror.resolve("café") == mirror.resolve("refs/heads/main^0") == project.first
    starts = st.sampled_from(["", "main", "refs/", "HEAD", "^main", "--all", "main..", ":/"])

    @settings(derandomize=True, database=None, deadline=None, max_examples=60)
    @given(starts, RAW_TEXT.map(os.fsdecode))
    @example("caf", "\udce9")
    @example("^main", "")
    def check(start, rest):
        try:
            assert mirror.resolve(start + rest) == project.first
            (start + rest).encode()  # it goes into the night's plan
        except NightbenchError as error:
            assert "ref" in str(error).encode().decode()

    check()


@pytest.mark.parametrize("path", [b"caf\xe9", b"a\rb", b"[x]*", b":colon", b"a.b/c d", b"end "])
def test_a_submodule_may_have_any_path(project, tmp_path, path):
    inner, name = Repository(project.path / "inner"), os.fsdecode(path)
    pinned = inner.commit({"kernel.cu": "pinned"})
    modules = b'[submodule "%s"]\npath = "%s"\nurl = ../inner\n' % (path, path)
    (project.repository.path / ".gitmodules").write_bytes(modules)
    project.repository.git("add", ".gitmodules")
    project.repository.git("update-index", "--add", "--cacheinfo", f"160000,{pinned},{name}")
    project.repository.git("commit", "--quiet", "--message", "Add it")
    mirror = mirror_of(project)
    mirror.check_out(mirror.resolve("main"), tmp_path / "tree")
    assert (tmp_path / "tree" / name / "kernel.cu").read_text() == "pinned"
