"""From a culprit to its lines and its patch, on real commits. The code counts its own work."""

import json
import shutil
import subprocess

import pytest

from nightbench.checks.lines.search import LineSearch
from nightbench.records import NightbenchError
from scenes import CONFIG, body

pytestmark = pytest.mark.lines

BENCH = """
import os, lib
with open(os.environ["NIGHTBENCH_RESULTS"], "w") as out:
    out.write('{"case": "work", "samples_us": %s}' % ([lib.work()] * 3))
"""
TESTS = '[suites.tests]\nkind = "tests"\npath = "tests"\n'
PLAIN = """\
def clean(x):
    return x


def work():
    steps = 100
    return steps
"""
SLOW = """\
def clean(x):
    return abs(x)


def work():
    steps = 100
    name = "<b>"
    steps += 300 * len(name)
    done = True
    return steps
"""


def start(project, files, more="", command="python3 -SB bench.py"):
    project.configure(more, base=CONFIG.replace("python3 -S bench.py", command))
    return project.repository.commit({"bench.py": BENCH, **files})


def lines_of(project, before, after, case="work", **options):
    a, b = start(project, before, **options), project.repository.commit(after)
    [row] = json.loads(project.cli("explain", a, b, f"--case={case}", "--format=json").stdout)
    return row["explanation"]["lines"]


def added(lines):
    return [(p["path"], p["line"], *map(str.strip, p["added"])) for p in lines["places"]]


def apply(project, patch):
    subprocess.run(["git", "apply"], cwd=project.repository.path, input=patch, check=True)


def test_an_alert_has_the_line_and_a_patch_that_applies_to_the_head(project):
    test = "import lib\ndef test_clean(): assert lib.clean(1) == 1\ndef test_work(): lib.work()\n"
    start(project, {"lib.py": PLAIN, "tests/test_lib.py": test}, TESTS)
    project.cli("run", "--no-report")
    project.repository.commit({"lib.py": SLOW, "NOTES.md": "It counts more.\n"})
    head = project.repository.commit({"lib.py": "# A later line.\n" + SLOW})
    project.cli("run")

    [email] = project.emails()
    [(incident,)] = project.sql("SELECT id FROM incidents")
    assert body(email).splitlines()[1:4] == [
        "  Where: lib.py:8 (all of the change)",
        "      + steps += 300 * len(name)",
        "  Undoing it on main gives 100 µs in place of 1 ms, and 2 checks pass: "
        f"revert-{incident}.patch",
    ]
    assert "+ steps += 300 * len(name)</pre>" in body(email, "html")
    [attachment] = email.iter_attachments()
    patch = attachment.get_payload(decode=True)
    assert attachment.get_filename() == f"revert-{incident}.patch"
    assert project.cli("incidents", "patch", incident).stdout_bytes == patch
    assert project.sql("SELECT guilty_lines, patch FROM explanations") == [
        (["lib.py:8"], patch.decode())
    ]
    page = (project.home.report / f"incidents/{incident}.html").read_text()
    assert page.count("<ins>+ steps += 300 * len(name)</ins>") == 1
    assert (project.home.report / f"incidents/{incident}-0.patch").read_bytes() == patch
    assert project.repository.git("for-each-ref", "--format=%(objectname)") == head
    assert not project.repository.git("status", "--porcelain")
    apply(project, patch)
    expected = "# A later line.\n" + SLOW.replace("    steps += 300 * len(name)\n", "")
    assert (project.repository.path / "lib.py").read_text() == expected


def sixty_hunks(language, guilty):
    """Twelve files of five functions, before and after a commit that changes each function."""

    def function(n, is_after):
        costs = 900 if is_after and n in guilty else 0
        if language == "py":
            more = f"    x += {costs}\n    x -= 0\n" * is_after
            return f"def f{n}(x):\n    x += 1\n{more}    return x\n\n\n"
        more = f"    x += {costs};\n    x -= 0;\n" * is_after
        return f"int f{n}(int x) {{\n    x += 1;\n{more}    return x;\n}}\n\n"

    def files(is_after):
        return {
            f"part{n}.{language}": "".join(function(5 * n + k, is_after) for k in range(5))
            for n in range(12)
        }

    return files(False), files(True)


CALLS = "\n".join(f"from part{n} import *" for n in range(12))
CALLS += f"\ndef work(): return {' + '.join(f'f{n}(0)' for n in range(60))}\n"
MAIN = "#include <stdio.h>\n" + "".join(f"int f{n}(int);\n" for n in range(60))
MAIN += f"""int main(void) {{
    printf("{{\\"case\\": \\"work\\", \\"samples_us\\": [%d]}}",
        {" + ".join(f"f{n}(0)" for n in range(60))});
}}
"""


@pytest.mark.parametrize("guilty", [37, 0, 59])
@pytest.mark.slow_variants
def test_one_guilty_hunk_among_sixty_takes_at_most_fifteen_mixtures(project, guilty):
    before, after = sixty_hunks("py", [guilty])
    found = lines_of(project, before | {"lib.py": CALLS}, after)
    assert added(found) == [(f"part{guilty // 5}.py", 7 * (guilty % 5) + 3, "x += 900")]
    assert found["mixtures"] <= 15
    assert (found["share"], found["revert"]["after"]) == (1, 60)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_so_it_does_in_c(project):
    before, after = sixty_hunks("c", [22])
    build = '[build]\ncommand = "cc -o work *.c"\n'
    command = "./work >$NIGHTBENCH_RESULTS"
    found = lines_of(project, before | {"main.c": MAIN}, after, more=build, command=command)
    assert added(found) == [("part4.c", 17, "x += 900;")]
    assert found["mixtures"] <= 15


def test_two_hunks_that_are_only_slow_together_are_both_named(project):
    def files(size, copies, note):
        lib = f"import sizes\n\ndef work():\n    return 100 + sizes.SIZE * {copies}\n"
        return {"lib.py": lib, "sizes.py": f"SIZE = {size}\nA = 1\nNOTE = {note}\n"}

    found = lines_of(project, files(0, 0, 1), files(50, 9, 2))
    assert sorted(added(found)) == [
        ("lib.py", 4, "return 100 + sizes.SIZE * 9"),
        ("sizes.py", 1, "SIZE = 50"),
    ]
    assert found["only_together"]
    assert found["revert"]["after"] == 100


@pytest.mark.slow
def test_two_causes_that_add_up_are_both_undone(project):
    before, after = sixty_hunks("py", [8, 44])
    found = lines_of(project, before | {"lib.py": CALLS}, after)
    assert sorted(added(found)) == [("part1.py", 24, "x += 900"), ("part8.py", 31, "x += 900")]
    assert not found["only_together"]


@pytest.mark.slow
def test_a_need_that_no_name_shows_keeps_two_edits_together(project):
    """The caller and the function both gain an argument."""
    before = {"lib.py": "from cost import of\ndef work(): return of(1)\n", "x.py": "x = 1\n"}
    before["cost.py"] = "def of(a): return 100 * a\n"
    after = {"lib.py": "from cost import of\ndef work(): return of(1, 9)\n", "x.py": "x = 2\n"}
    after["cost.py"] = "def of(a, b): return 100 * a * b\n"
    found = lines_of(project, before, after)
    assert sorted(each["path"] for each in found["places"]) == ["cost.py", "lib.py"]


@pytest.mark.slow
def test_a_line_is_found_in_a_file_that_was_moved_and_is_not_utf8(project):
    def source(cost):
        text = f"# coding: latin-1\n# café\n{PLAIN}".replace("100", cost)
        return text.replace("\n", "\r\n").encode("latin-1")

    folder = project.repository.path
    (folder / "old.py").write_bytes(source("100  # é"))
    a = start(project, {"lib.py": "from old import *\n"})
    (folder / "old.py").unlink()
    (folder / "new one.py").write_bytes(source("900  # é"))
    (folder / "weights.bin").write_bytes(b"\0\1")
    b = project.repository.commit({"lib.py": "work = __import__('new one').work\n"})
    told = project.cli("explain", a, b, "--case=work").stdout
    assert "Where: new one.py:8 (all of the change)" in told
    with open(told.split(": ")[-1].strip(), "rb") as patch:  # noqa: PTH123
        apply(project, patch.read())
    assert (folder / "new one.py").read_bytes() == source("100  # é")


@pytest.mark.slow
def test_a_failing_test_has_its_line(project):
    test = "import lib\ndef test_clean(): assert lib.clean(-1) == -1\n"
    before = {"lib.py": PLAIN, "tests/test_lib.py": test}
    found = lines_of(project, before, {"lib.py": SLOW}, "*test_clean", more=TESTS)
    assert added(found) == [("lib.py", 2, "return abs(x)")]
    assert (found["share"], found["revert"]["broken"]) == (None, [])


@pytest.mark.slow
def test_a_new_test_that_fails_is_not_mended_by_deleting_it(project):
    old = "import lib\ndef test_work(): lib.work()\n"
    new = old + "def test_clean(): assert lib.clean(-1) == 1\n"
    before, after = {"lib.py": PLAIN, "tests/test_lib.py": old}, {"tests/test_lib.py": new}
    assert not lines_of(project, before, after, "*test_clean", more=TESTS)["places"]


@pytest.mark.slow
def test_a_patch_that_breaks_what_the_commit_fixed_says_so(project):
    fixed = PLAIN.replace("100", "900")
    test = "import lib\ndef test_enough(): assert lib.work() > 500\ndef test_red(): assert 0\n"
    files = {
        "lib.py": PLAIN,
        "tests/test_lib.py": "def test_red(): assert 0\n",
        "slow/test_t.py": "",
    }
    a = start(project, files, TESTS + '[suites.timed]\nkind = "pytest"\npath = "slow"\n')
    b = project.repository.commit({"lib.py": fixed, "tests/test_lib.py": test})
    told = project.cli("explain", a, b, "--case=work", "--suite=ops").stdout
    assert "but breaks tests/test_lib.py::test_enough, which the commit had fixed: " in told


@pytest.mark.slow
def test_edits_that_need_only_each_other_are_not_named(project):
    def files(version, cost):
        lib = (
            f"import version\nassert version.IS == {version}\n\nA = 1\ndef work(): return {cost}\n"
        )
        return {"lib.py": lib, "version.py": f"IS = {version}\n"}

    assert added(lines_of(project, files(1, 100), files(2, 900))) == [
        ("lib.py", 5, "def work(): return 900")
    ]


@pytest.mark.slow
def test_an_alert_says_how_many_of_a_culprits_failures_the_patch_ends(project):
    tests = "import lib\n" + "".join(f"def test_{n}(): assert lib.{n} == 1\n" for n in "abc")
    start(project, {"lib.py": PLAIN + "a = b = 1\nx = 0\nc = 1\n", "tests/test_l.py": tests}, TESTS)
    project.cli("run", "--no-report")
    project.repository.commit({"lib.py": PLAIN + "a = b = 2\nx = 0\nc = 2\n"})
    told = project.cli("run", "--no-report").stdout
    assert "Where: lib.py:8, for tests/test_l.py::test_a\n" in told
    assert "Undoing it on main ends 2 of the 3 failures, " in told


def test_a_patch_follows_a_file_that_was_moved_and_edited_beside_the_line(project):
    a = start(project, {"lib.py": "from old import *\n", "old.py": PLAIN})
    b = project.repository.commit({"old.py": SLOW})
    (project.repository.path / "old.py").unlink()
    later = "import os\n" + SLOW.replace("<b>", "<i>").replace("True", "False")
    project.repository.commit({"lib.py": "from new import *\n", "new.py": later})
    [row] = json.loads(project.cli("explain", a, b, "--case=work", "--format=json").stdout)
    apply(project, row["explanation"]["lines"]["revert"]["patch"].encode())
    expected = later.replace("    steps += 300 * len(name)\n", "")
    assert (project.repository.path / "new.py").read_text() == expected


@pytest.mark.slow
def test_an_interrupted_search_says_how_to_go_on(project, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    start(project, {"lib.py": PLAIN})
    project.cli("run", "--no-report")
    project.repository.commit({"lib.py": SLOW})
    with monkeypatch.context() as patch:
        patch.setattr(LineSearch, "undoing", interrupt)
        told = project.cli("run", "--no-report").stdout
    [(incident,)] = project.sql("SELECT id FROM incidents")
    assert f"was interrupted. To try again: nightbench bisect {incident}\n" in told
    assert "Where: lib.py:8" in project.cli("bisect", incident).stdout


def test_no_patch_is_offered_once_the_lines_have_changed(project):
    a, b = start(project, {"lib.py": PLAIN}), project.repository.commit({"lib.py": SLOW})
    project.repository.commit({"lib.py": SLOW.replace("300", "301")})
    told = project.cli("explain", a, b, "--case=work").stdout
    assert "Where: lib.py:8" in told
    assert "There is no patch, as later commits have changed those lines." in told


def test_a_search_that_runs_out_of_time_changes_nothing_in_the_alert(project):
    start(project, {"lib.py": PLAIN}, "[detection]\nlines_budget_s = 0.001\n")
    project.cli("run", "--no-report")
    guilty = project.repository.commit({"lib.py": SLOW})
    project.cli("run")
    [email] = project.emails()
    headline, changed = body(email).splitlines()[:2]
    assert f"caused by {guilty[:10]}" in headline
    assert changed == "  Changed: lib.py (+4 -1)"
    assert not email.is_multipart() or email.get_content_subtype() == "alternative"
    [page] = project.home.report.glob("incidents/*.html")
    assert "No line is named, as the time budget" in page.read_text()
    with pytest.raises(NightbenchError, match="has no patch"):
        project.cli("incidents", "patch", page.stem)


def test_a_pull_request_has_its_line_marked_until_that_is_mended(project, github):
    def compare(head):
        github.heads[7] = head
        project.cli("compare", base, head, "--comment")
        return [(m["path"], m["line"], m["side"]) for m in github.marks.values()]

    base, slow = start(project, {"lib.py": PLAIN}), project.repository.commit({"lib.py": SLOW})
    assert compare(slow) == compare(slow) == [("lib.py", 8, "RIGHT")]
    assert "slower, 10.0×" in github.marks[1]["body"]
    assert "\n      + steps += 300 * len(name)\n" in github.comments[0]["body"]
    assert compare(project.repository.commit({"lib.py": PLAIN + "\n"})) == []
