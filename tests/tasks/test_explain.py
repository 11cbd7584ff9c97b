"""Explanations, from real profiles of planted causes on a CPU."""

import json

import pytest

from nightbench.checks.investigation.comparison import CHECKED_PAIRS
from nightbench.records.explanations import Explanation, KernelPair
from nightbench.records.findings import Series
from nightbench.records.kinds import Kind
from nightbench.records.metrics import Metric
from nightbench.records.reruns import Rerun, Verdict
from nightbench.records.results import Kernel
from nightbench.tasks.execution.suite_runner import SuiteRunner
from nightbench.tasks.explain import Explainer
from nightbench.tasks.pin import temporary_night
from scenes import PYTHON_SUITE, body

CASES = """
import numpy as np
from nightbench import case

import ops

@case(
    inputs=lambda rng: [rng.random((16, 64), "float32")],
    reference=lambda x: 2 * x,
    backends=[BACKEND],
)
def double(x):
    return ops.double(x)
"""
PLAIN = "def double(x):\n    return x + x\n"
VALIDATES = """
def validate(x):
    return sum(len(str(n)) for n in range(2000))

def double(x):
    validate(x)
    return x + x
"""


def start(project, backend, more=""):
    project.configure(more, base=PYTHON_SUITE)
    (project.path / "cases.py").write_text(CASES.replace("BACKEND", repr(backend)))
    return project.repository.commit({"ops.py": PLAIN})


def explained(project, backend, source):
    a, b = start(project, backend), project.repository.commit({"ops.py": source})
    return json.loads(project.cli("explain", a, b, "--case=double", "--format=json").stdout)


@pytest.mark.slow
def test_a_change_below_the_threshold_is_given_no_cause(project):
    a = start(project, "numpy", "[detection]\nmin_change = 1e6\n")
    b = project.repository.commit({"ops.py": VALIDATES})
    told = project.cli("explain", a, b, "--case=double").stdout
    assert "Not explained: its change is below the threshold." in told
    assert "Why:" not in told


def test_a_night_says_why_in_the_email_the_report_and_sql(project):
    start(project, "numpy")
    project.cli("run", "--no-report")
    guilty = project.repository.commit({"ops.py": VALIDATES, "NOTES": "a long\nnote\n" * 50})
    project.cli("run")
    [email] = project.emails()
    headline, why, *others = body(email).splitlines()
    assert f"caused by {guilty[:10]}" in headline
    assert why.startswith("  Why: validate")
    assert "(ops.py) is newly called, and adds" in why
    assert "  Changed: ops.py (+5 -0), NOTES (+100 -0)" in others
    assert "Why: validate" in body(email, "html")
    query = "SELECT cause, share > 0.4, changed_files FROM explanations WHERE rank = 1"
    assert project.sql(query) == [("host", True, ["ops.py", "NOTES"])]
    assert project.sql("SELECT count(*) FROM packages WHERE name = 'numpy'") == [(2,)]
    [page] = project.home.report.glob("incidents/*.html")
    assert "double (ops.py)" in page.read_text()
    after, before = sorted(page.parent.glob("*.json"))
    assert f'{after.name}" download' in page.read_text()
    names = [
        {event["name"] for event in json.loads(t.read_text())["traceEvents"]}
        for t in (before, after)
    ]
    assert ["validate (ops.py)" in each for each in names] == [False, True]


@pytest.mark.parametrize(
    ("backend", "source", "cause", "text"),
    [
        (
            "numpy",
            "def double(x):\n    y = x + x\n    y[:, -3:] = float('nan')\n    return y",
            "errors",
            "in output, 48 of 1,024 elements are wrong, only in the last 3 of 64 columns:"
            " they are all NaN",
        ),
        pytest.param(
            "pytorch",
            "def double(x):\n    x.repeat(20, 1).sort(0)\n    return x + x",
            "added kernel",
            "the new aten::sort at ops.py:2 takes",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "jax",
            "import jax\ndef double(x):\n    return jax.jit(lambda x: x + x)(x)",
            "recompilation",
            "ops.py:3 recompiles in each call (jit gets a new function, <lambda>)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_explain_names_a_planted_cause(project, backend, source, cause, text):
    # Which one leads depends on the times, and tests/checks holds that order.
    statements = explained(project, backend, source)[0]["explanation"]["statements"]
    assert [each["cause"] for each in statements if each["text"].startswith(text)] == [cause]


@pytest.mark.slow_variants
@pytest.mark.parametrize(
    ("backend", "line"),
    [("numpy", "scratch = x.repeat(256, 0)"), ("pytorch", "scratch = x.repeat(256, 1)")],
)
def test_more_memory_is_traced_to_its_line(project, backend, line):
    _, memory = explained(project, backend, f"def double(x):\n    {line}\n    return x + x")
    assert memory["metric"] == "peak_memory"
    first = memory["explanation"]["statements"][0]
    assert first["text"].startswith("ops.py:2 allocates 1")
    assert (line in first["text"], first["amount"]) == (True, pytest.approx(2**20, rel=0.01))


def test_the_page_shows_a_kernel_of_which_only_the_name_and_time_are_known(project, monkeypatch):
    pair = KernelPair(before=Kernel(name="aten::mul", time_us=1), after=Kernel(name="aten::mul"))
    found = Explanation(kernels=(pair,))
    monkeypatch.setattr("nightbench.tasks.explain.Explainer.explain", lambda *_: found)
    project.nights(1)
    project.commit(mul=40)
    project.cli("run")
    [page] = project.home.report.glob("incidents/*.html")
    assert '<td class="name">aten::mul</td>' in page.read_text()


def test_a_command_suite_gets_the_files(project):
    project.nights(1)
    project.commit(mul=40)
    project.cli("run", "--no-report")
    assert "  Changed: " in body(project.emails()[0]).splitlines()[1]
    assert "times.json (+1 -1)" in project.cli("compare", "main~1", "main").stdout


def test_a_profile_that_fails_changes_no_alert(project, monkeypatch):
    project.nights(1)
    guilty = project.commit(mul=40)
    monkeypatch.setattr("nightbench.tasks.explain.Explainer.files", lambda *_: 1 / 0)
    assert project.cli("run", "--no-report").exit_code == 1
    [email] = project.emails()
    assert f"caused by {guilty[:10]}" in email["Subject"]
    assert "failed" not in body(email)


@pytest.mark.parametrize(("domain", "copied"), [("Example.com", True), ("example.org", False)])
def test_the_author_is_copied_only_in_a_listed_domain(project, mailbox, domain, copied):
    project.nights(1)
    mailbox.start()
    project.configure(mailbox.settings() + f'author_domains = "{domain}"\n')
    project.commit(mul=40)
    project.cli("run", "--no-report")
    [(_, recipients)] = mailbox.envelopes
    assert list(recipients) == ["team@example.com"] + ["author@example.com"] * copied


@pytest.mark.slow
def test_compare_finds_a_result_that_only_a_later_process_gets_wrong(project, tmp_path):
    source = f"""
        import os
        with open({str(tmp_path / "processes")!r}, "ab") as file:
            SECOND = file.write(b".") and file.tell() == 2

        def double(x):
            return x + x + SECOND
        """
    a, b = start(project, "numpy"), project.repository.commit({"ops.py": source})
    project.configure(base=PYTHON_SUITE.replace("[workers", "parallel_setup = 1\n[workers"))
    done = project.cli("compare", a, b)
    assert (done.exit_code, "incorrect" in done.stdout) == (1, True)
    assert "its result was right in the profiled process" in done.stdout
    assert (tmp_path / "processes").stat().st_size == CHECKED_PAIRS + 1  # and one to profile


BUSY_AT_FIRST = """
import time
with open({!r}, "ab") as file:
    BUSY = file.write(b".") and file.tell() <= 2

def double(x):
    time.sleep(0.1 if BUSY else 0.001)
    return x + x
"""


@pytest.mark.slow
def test_more_pairs_are_profiled_while_a_busy_host_hides_a_confirmed_slowdown(project, tmp_path):
    start(project, "numpy")
    slow = "import time\ndef double(x):\n    time.sleep(0.02)\n    return x + x"
    a, b = (
        {"main": project.repository.commit({"ops.py": source})}
        for source in (BUSY_AT_FIRST.format(str(tmp_path / "processes")), slow)
    )
    series = Series(suite="ops", case="double", backend="numpy-cpu", clock="wall", device="cpu")
    rerun = Rerun(verdict=Verdict.CONFIRMED, good=(1000,), bad=(20_000,), ratio=20)
    with temporary_night(project.config, project.home) as night:
        explainer = Explainer(SuiteRunner(project.config, project.home, night, "local"), 600)
        why = explainer.explain(a, b, series, Metric.VALUE, Kind.SLOWER, rerun)
    assert why.statements[0].text.startswith("double (ops.py) takes")
