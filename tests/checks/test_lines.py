"""A diff's parts, and the search among them in seeded commits."""

import ast
import difflib
import itertools
import textwrap

import pytest

from nightbench.checks.lines import search as searching
from nightbench.checks.lines.diff import Diff, Edit
from nightbench.checks.lines.needs import Needs
from nightbench.checks.lines.suspects import Rank, Suspects
from nightbench.checks.lines.syntax import Source, lines_of
from simulation.diffs import search

COMMITS = 140


def diff_of(**files):
    """Each keyword is a path with _ for its dot, and has the texts before and after."""
    sources, hunks = {}, []
    for name, texts in files.items():
        path = name.replace("_", ".")
        old, new = sources[path] = [Source(path, lines_of(textwrap.dedent(t))) for t in texts]
        steps = difflib.SequenceMatcher(None, old.lines, new.lines).get_opcodes()
        hunks += [
            Edit.of(path, range(a, b), range(c, d)) for how, a, b, c, d in steps if how != "equal"
        ]
    return Diff.of(sources, hunks)


def statements(**files):
    diff = diff_of(**files)
    diff = diff.split(diff.edits)
    for path, (old, _) in diff.files.items():
        assert diff.undoing(path, diff.edits).lines == old.lines
    return diff, [
        tuple(
            " ".join("".join(source.lines[n] for n in lines).split())
            for source, lines in zip(diff.files[edit.path], diff.lines(edit), strict=True)
        )
        for edit in diff.edits
    ]


def test_a_python_hunk_falls_into_statements_that_keep_what_they_replace():
    before = """
        def f(x):
            y = scale(x, 2)
            return y
    """
    after = """
        def f(x):
            # Never on the CPU.
            check(
                x,
            )
            y = scale(x, 3)
            if y:
                a()
                b()
            return y
    """
    diff, found = statements(lib_py=(before, after))
    assert found == [
        ("", "# Never on the CPU. check( x, )"),
        ("y = scale(x, 2)", "y = scale(x, 3)"),
        ("", "if y: a() b()"),
    ]
    first, second, third = diff.edits
    assert diff.gathered([third, first]) == [third, first]
    assert [each.new for each in diff.gathered([second, first])] == [range(2, 7)]
    for count in range(4):
        for undone in itertools.combinations(diff.edits, count):
            ast.parse("".join(diff.undoing("lib.py", undone).lines))


def test_a_block_that_is_indented_anew_stays_whole():
    before = "def f(x):\n    a(x)\n\n    b(x)\n"
    after = "def f(x):\n    with lock:\n        a(x)\n\n        b(x)\n"
    assert statements(lib_py=(before, after))[1] == [("a(x) b(x)", "with lock: a(x) b(x)")]


@pytest.mark.parametrize("name", ["k_cu", "k_rs"])
def test_braced_languages_fall_into_statements_too(name):
    after = """
        f(x) {
            log("}", '{'); // }
            if (x) {
                a();
            }
            else {
                b();
            }
            sync();
            return x;
        }
    """
    _, found = statements(**{name: ("\nf(x) {\n    return x;\n}\n", after)})
    assert [new for _, new in found] == [
        "log(\"}\", '{'); // }",
        "if (x) { a(); } else { b(); }",
        "sync();",
    ]


def test_a_bracket_is_undone_with_its_other():
    before, after = "a();\nb();\nc();\n", "a();\nif (x) {\nb();\n}\nc();\n"
    assert statements(k_c=(before, after))[1] == [("b();", "if (x) { b(); }")]


@pytest.mark.parametrize("name", ["k_toml", "k_py"])
def test_what_cannot_be_parsed_stays_in_hunks(name):
    assert statements(**{name: ("[a\n", "[a\nb = 1\nc = 2\n")})[1] == [("", "b = 1 c = 2")]


def test_a_name_ties_its_uses_to_its_definition_across_files():
    diff = diff_of(
        a_py=("x = 1\n", "x = 1\ndef helper():\n    pass\n"),
        b_py=(
            "import old\nx = 1\nold.f()\nx = 2\nx = 3\n",
            "from a import helper\nx = 1\nhelper()\nx = 2\nother()\nx = 3\n",
        ),
    )
    definition, imports, call, other = diff.edits
    needs = Needs(diff)
    assert needs.undone_with([call]) == needs.undone_with([imports]) == {imports, call}
    assert needs.undone_with([definition]) == {definition, imports, call}
    assert needs.made_with([call]) == {definition, imports, call}
    assert needs.undone_with([other]) == {other}


def test_a_line_that_moved_is_not_lost_by_undoing_where_it_went():
    moved = "weights = normalise(weights)\n"
    diff = diff_of(a_py=(f"{moved}a()\nb()\nc()\n", f"a()\nb()\nc()\n{moved}"))
    assert Needs(diff).undone_with(diff.edits[1:]) == {*diff.edits}


def test_what_the_profile_points_at_comes_first_and_what_never_runs_last():
    text = "def slow(\n    x,\n):\n    {}\n\ndef quick():\n    {}\n\nx = 1\n# {}\n"
    edited = text.format("a", "a", "a"), text.format("b", "b", "b")
    diff = diff_of(ran_py=edited, idle_py=("a\n", "b\n"), k_cu=("a\n", "b\n"), a_md=("a\n", "b\n"))
    suspects = Suspects(functions={"slow"}, ran={"ran.py"})
    first, middle, last = Rank
    ranks = [suspects.rank(diff, each) for each in diff.edits]
    assert ranks == [first, middle, last, last, middle, last]


def outcomes(seeds):
    return [(seed, found) for seed in seeds if (found := search(seed))]


@pytest.mark.parametrize("first", [0, COMMITS, 2 * COMMITS])
@pytest.mark.slow_variants
def test_simulated_commits_break_no_rule_and_most_are_settled(first):
    found = outcomes(range(first, first + COMMITS))
    assert [(seed, each.broken) for seed, each in found if each.broken] == []
    for shape in ("one", "either", "together", "wrong"):
        ours = [each for _, each in found if each.commit.shape == shape]
        named = [each.commit.guilty <= each.undone | each.partners for each in ours]
        assert sum(named) >= 0.6 * len(named) > 0


def test_trusting_the_probes_without_a_rerun_breaks_a_rule(monkeypatch):
    monkeypatch.setattr(searching.LineSearch, "_rerun", lambda self, good, bad: self._ends)
    assert any(each.broken for _, each in outcomes(range(COMMITS // 2)))


def test_a_return_does_not_come_back_before_the_lines_that_followed_it():
    before = "def f(x):\n    return product(x, axes)\n"
    after = "def f(x):\n    out = product(x, axes)\n    out = narrow(out)\n    return out\n"
    diff = diff_of(a_py=(before, after))
    first, guilty, last = (diff := diff.split(diff.edits)).edits
    needs = Needs(diff)
    assert needs.undone_with([first]) == needs.undone_with([last]) == {first, guilty, last}
    assert needs.undone_with([guilty]) == {guilty}
