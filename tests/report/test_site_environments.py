"""Several environments and branches in the report, in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from scenes import CONFIG, sha

OLD = {"torch": "2.6.0", "numpy": "1.26.4", "six": "1.17.0", "<b>gone</b>": "1"}
NEW = {"torch": "2.11.0+cu130", "numpy": "1.26.4", "six": "1.17.0", "constructor": "3"}


def add_run(project, suite, night, packages, device="H100", **times):
    environment = {f"package {name}": version for name, version in packages.items()}
    header = {"nightbench": 1, "measured_at": f"2026-01-0{night + 1}", "environment": environment}
    results = [{"case": case, "median_us": time} for case, time in times.items()]
    lines = [header | {"suite": suite, "device": device}, *results]
    (project.path / "run").write_text("\n".join(map(json.dumps, lines)))
    project.cli("import", project.path / "run", "--commit", sha(night))


def open_report(page, project, name="index.html"):
    project.cli("report")
    page.goto((project.home.report / name).as_uri())


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_function("document.documentElement.scrollWidth <= 360")


@pytest.fixture
def imported(project):
    """`nightly` began a night later, and missed one."""
    for night in range(4):
        add_run(project, "ops", night, OLD, add=10 + night, mul=20, only_here=1)
    add_run(project, "ops@nightly", 1, OLD, add=11, mul=20)
    add_run(project, "ops@nightly", 3, NEW, add=26, mul=160)
    return project


def test_two_environments_are_compared_with_the_packages_that_differ(page, imported):
    open_report(page, imported)
    page.get_by_role("link", name="Compare with default").click()
    mean, packages = page.locator(".figures strong"), page.locator(".packages td")
    expect(mean).to_have_text("4.0×")
    expect(page.locator("#result .name a")).to_have_text(["mul", "add"])
    expect(page.locator("#result")).to_contain_text("1 only in A, and 0 only in B")
    expect(packages).to_have_text(
        ["torch", "2.6.0", "2.11.0+cu130", "<b>gone</b>", "1", "none", "constructor", "none", "3"]
    )
    expect(page.locator(".notice")).to_have_count(0)
    fits_a_phone(page)

    page.get_by_label("Environment of A").select_option("nightly")
    expect(page.locator("[name=a]")).to_have_value(f"commit:{sha(1)}")
    expect(mean).to_have_text("4.3×")
    page.locator("[name=b]").select_option(f"commit:{sha(1)}")
    page.get_by_label("Environment of A").select_option("default")
    page.reload()
    expect(page.locator("[name=a]")).to_have_value(f"commit:{sha(1)}")
    expect(mean).to_have_text("0.0%")
    expect(page.locator("#result")).to_contain_text("No package differs")


def test_one_environment_is_no_choice_and_unrecorded_packages_are_not_called_equal(page, project):
    add_run(project, "ops", 0, {}, add=10)
    add_run(project, "ops", 1, OLD, add=20)
    open_report(page, project, "compare.html")
    expect(page.locator(".figures strong")).to_have_text("2.0×")
    expect(page.get_by_label("Environment of A")).to_be_hidden()
    expect(page.locator("#result")).not_to_contain_text("package")


def test_an_environment_is_found_on_its_own_device(page, project):
    add_run(project, "ops@nightly", 0, NEW, device="H200", add=5)
    add_run(project, "ops", 1, OLD, add=10)
    open_report(page, project, "runs.html")
    page.get_by_role("row").filter(has_text="ops@nightly").get_by_role("link").first.click()
    page.locator("main").get_by_role("link", name="Compare").click()
    expect(page.get_by_label("Environment of B")).to_have_value("nightly")
    page.get_by_label("Environment of A").select_option("default")
    expect(page.locator("#result")).to_have_text("The environment default has no run on H200")
    page.get_by_label("Device of A").select_option("H100")
    expect(page.locator(".figures strong")).to_have_text("-50.0%")
    expect(page.locator(".notice")).to_contain_text("different commits")


def test_a_series_is_drawn_with_its_other_environments_commit_by_commit(page, imported):
    def overlay():
        chart = page.locator(".card", has_text="all environments").locator(".chart:has(svg)")
        return {each["name"]: (each["x"], each["y"]) for each in chart.evaluate("c => c.data")}

    open_report(page, imported, "series.html")
    rows = page.get_by_role("row").filter(has_not_text="nightly")
    rows.get_by_role("link", name="add").click()
    assert overlay() == {"default": ([0, 1, 2, 3], [10, 11, 12, 13]), "nightly": ([1, 3], [11, 26])}
    page.get_by_role("link", name="nightly", exact=True).click()
    expect(page.locator(".chips [aria-current]")).to_have_text("nightly")
    assert overlay() == {"default": ([0, 1], [11, 13]), "nightly": ([0, 1], [11, 26])}

    page.get_by_role("searchbox").fill("only_here")
    page.get_by_role("link", name="only_here").click()
    expect(page.locator("h1:visible")).to_have_text("only_here")
    expect(page.locator(".chips")).to_have_count(0)


def test_the_overview_opens_only_the_environment_that_needs_a_look(page, project):
    more = """
        [environments.nightly]
        [environments.old]
        [suites.more]
        kind = "command"
        command = "sh more.sh"
        environments = ["nightly"]
    """
    result = '{"case": "add", "backend": "other", "median_us": 1}\n{"case": "b", "status": "%s"}'
    script = f"echo '{result}' > \"$NIGHTBENCH_RESULTS\""
    project.configure(more)
    for status in ("verified_only", "incorrect"):
        project.repository.commit({"more.sh": script % status})
        project.cli("run", "--no-report")
    open_report(page, project)
    expect(page.locator(".verdict li")).to_contain_text("in `nightly`")
    expect(page.locator(".environments summary b")).to_have_text(["default", "nightly", "old"])
    expect(page.locator(".environments [open] summary")).to_contain_text(
        re.compile("nightly 3.measured, ✕ 1 incorrect")
    )
    fits_a_phone(page)

    # A run's table has the backends of the night's other suites, in its own environment alone.
    for suite, backends in (("ops@nightly", ["default", "other"]), ("ops@old", ["default"])):
        page.goto((project.home.report / "runs.html").as_uri())
        page.get_by_role("row").filter(has_text=suite).get_by_role("link").first.click()
        expect(page.locator(".grid").first.locator("th")).to_have_text(["Case", *backends])


def test_an_incident_of_another_branch_is_shown_as_its_own(page, project):
    project.nights(2)
    project.configure(base=CONFIG.replace('ref = "main"', 'ref = "main"\nbranches = ["release/*"]'))
    project.repository.git("switch", "--quiet", "--create", "release/1")
    project.commit(mul=80)
    project.repository.git("switch", "--quiet", "main")
    for _ in range(2):
        project.commit(mul=20)
        project.cli("run", "--no-report")
    open_report(page, project)
    expect(page.locator(".verdict > strong")).to_have_text("✓ No regression")
    expect(page.locator(".verdict li")).to_have_count(0)
    expect(page.locator(".elsewhere h3")).to_have_text("release/1")
    fits_a_phone(page)
    page.locator(".elsewhere").get_by_role("link", name="mul slower").click()
    expect(page.locator(".notice")).to_contain_text("belongs to release/1")
    page.get_by_role("link", name="Incidents").click()
    expect(page.locator("h2, h3")).to_have_text(["Open on other branches", "release/1"])
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("row").filter(has_text="on release/1")).to_contain_text("slowdown")

    [(incident,)] = project.sql("SELECT id FROM incidents")
    project.cli("incidents", "mute", incident, "--until=2999-01-01", "--reason=known")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".verdict > strong")).to_have_text("✓ No regression")
    expect(page.locator(".elsewhere")).to_have_count(0)


def test_the_only_night_is_not_called_clean_because_it_was_off_the_branch(page, project):
    project.repository.git("switch", "--quiet", "--create", "topic")
    project.commit(mul="incorrect")
    project.cli("run", "--ref=topic")
    open_report(page, project)
    expect(page.locator(".verdict > strong")).to_have_text("✕ 1 wrong result")
