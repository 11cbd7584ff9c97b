"""The report, in headless Chromium."""

import json
import re
import threading
from datetime import UTC, datetime, timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from nightbench.tasks.commands.watchdog import watch
from nightbench.tasks.delivery.outbox import Channels
from scenes import CONFIG, Project, body, history_csv, sha

LINKED = CONFIG.replace('ref = "main"', 'ref = "main"\ncommit_url = "https://git.example/c/{sha}"')
HOSTILE = "<img src=x onerror=alert(1)></script>'\"%{y}$x$"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """Six quiet nights, and one in which mul got slower and div wrong."""
    project = Project(tmp_path_factory.mktemp("story"))
    project.configure(base=LINKED)
    project.commit(div=5, pow="unsupported")
    project.nights(6)
    project.commit()
    project.slows = project.commit("Unroll less", mul=25)
    project.commit("Round early", div="incorrect")
    project.commit()
    project.cli("run")
    return project


def report_of(project):
    return Path(project.cli("report").stdout.strip()).as_uri()


def traces(page, nth=0):
    chart = page.locator(".chart:has(svg)").nth(nth)
    expect(chart).to_be_attached()
    return {trace["name"]: trace for trace in chart.evaluate("chart => chart.data")}


@pytest.fixture(scope="module")
def server(story):
    """It must outlive each page: closing it resets the connections that a page still has queued."""
    handler = partial(SimpleHTTPRequestHandler, directory=story.home.root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(params=["file", "server"])
def overview(story, server, request):
    file = story.home.report / "index.html"
    return file.as_uri() if request.param == "file" else f"{server}/report/"


def test_from_the_overview_to_an_incident_to_its_series_to_a_run(page, story, overview):
    page.goto(overview)
    expect(page.locator(".verdict > strong")).to_have_text("✕ 1 wrong result, 1 slowdown")
    expect(page.locator(".verdict")).to_contain_text("Unroll less, by Test Author")
    expect(page.get_by_role("row").filter(has_text="local")).to_contain_text("every suite")
    page.get_by_role("link", name="mul slower").click()

    culprit = page.get_by_role("link", name=story.slows[:10]).first
    expect(culprit).to_have_attribute("href", f"https://git.example/c/{story.slows}")
    expect(page.get_by_role("row").filter(has_text="← culprit")).to_contain_text("Unroll less")
    expect(page.locator("pre.diff ins")).to_contain_text('"mul": 25')
    expect(page.locator("pre:not(.diff)").first).to_contain_text(f"compare '{story.slows[:10]}~1'")
    expect(page.locator(".area .trace .marker")).to_have_count(8)
    page.get_by_role("link", name="mul", exact=True).click()

    drawn = traces(page)
    assert drawn["median"]["y"] == pytest.approx([20] * 6 + [25], rel=0.01)
    assert drawn["change"]["x"] == [6]
    assert drawn["noise band"]["boxes"][0][2] == pytest.approx(20, rel=0.02)
    page.locator(".area .trace .marker").last.click(force=True)
    page.locator(".chart + p a").first.click()

    row = page.get_by_role("row").filter(has_text="mul")
    expect(row).to_contain_text(re.compile(r"2[45][\d.]* \([\d.]+\) \+2[45]\.\d% worse"))
    expect(page.locator(".figures strong")).to_have_text(["2", "0", "1", "1"])
    expect(page.locator(".reasons")).to_contain_text("div is incorrect")


def test_search_from_any_page_and_back_again(page, overview):
    page.goto(overview)
    page.get_by_role("searchbox").fill("DI")
    page.keyboard.press("Enter")
    expect(page.locator("#search .name a")).to_have_text(["div"])
    page.get_by_role("link", name="div").click()
    assert traces(page)["failed"]["x"] == [6]
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("1 of 4 match")
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.get_by_role("status")).to_contain_text("0 of 4 match")


def test_every_link_of_the_email_opens_its_page(page, story):
    [message] = story.emails()
    links = set(re.findall(r'href="(file:[^"]+)"', body(message, "html")))
    assert set(re.findall(r"file:\S+", body(message))) <= links
    headings = set()
    for link in links:
        page.goto("about:blank")
        page.goto(link)
        headings.add(page.locator("h1:visible").inner_text().split(" (")[0].split(",")[0])
    assert headings == {"lib", "mul", "div", "mul slower", "div incorrect"}


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone_and_has_no_dead_link(page, story, scheme):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    for path in story.home.report.rglob("*.html"):
        page.goto(path.as_uri())
        page.wait_for_function("!document.querySelector('#result:empty, #search tbody:empty')")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        hidden = "each => each.map(box => box.scrollWidth - box.clientWidth)"
        assert not any(page.locator(".scroll").evaluate_all(hidden)), path
        red = page.evaluate("getComputedStyle(document.body).backgroundColor").split(",")[0]
        assert (int(red.removeprefix("rgb(")) < 128) == (scheme == "dark")
        for target in re.findall(r'href="(?!../logs/)([^"#:?]+)[#"?]', path.read_text()):
            assert (path.parent / target).exists(), (path, target)


def test_names_and_logs_stay_text(page, project):
    project.configure("[suites.bad]\nkind = 'command'\ncommand = 'cat times.json; exit 1'")
    project.commit(**{HOSTILE: 5})
    for _ in range(6):
        project.commit(HOSTILE)
        project.cli("run", "--no-report")
    project.commit(HOSTILE, **{HOSTILE: 9})
    project.cli("run")
    for path in project.home.report.rglob("*.html"):
        page.goto(path.as_uri())
        expect(page.locator("main img")).to_have_count(0)
    page.goto(report_of(project))
    page.get_by_role("link", name=f"{HOSTILE} slower").click()
    page.get_by_role("link", name=HOSTILE, exact=True).click()
    expect(page.locator("h1:visible")).to_have_text(HOSTILE)
    page.locator(".area .trace .marker").first.hover(force=True)
    expect(page.locator(".tooltip")).to_contain_text(HOSTILE)
    expect(page.locator("main img")).to_have_count(0)


def test_with_no_data_it_says_what_to_do(page, project):
    page.goto(report_of(project))
    for name in ("Overview", "Runs"):
        page.get_by_role("link", name=name).click()
        expect(page.locator("main")).to_contain_text("nightbench backfill")
    page.get_by_role("link", name="Series").click()
    expect(page.get_by_role("status")).to_contain_text("nightbench run")
    assert not project.home.warehouse.exists()


def test_a_night_that_lacks_a_suite_or_is_overdue_is_not_shown_as_well(page, project):
    project.configure("[suites.bad]\nkind = 'command'\ncommand = 'exit 1'")
    watch(project.config, project.home, Channels(), datetime.now(UTC))
    project.cli("run")
    page.goto(report_of(project))
    expect(page.locator(".verdict")).to_contain_text("Last night was incomplete")
    expect(page.get_by_role("row").filter(has_text="lacks")).to_contain_text("bad")
    expect(page.locator(".notice")).to_be_hidden()
    page.clock.install(time=datetime.now(UTC) + timedelta(days=2))
    page.reload()
    expect(page.locator(".notice")).to_be_visible()


def test_an_imported_history_shows_its_steps_and_an_old_name_leads_on(page, project, tmp_path):
    times = [10 + n % 3 / 100 for n in range(20)] + [13] * 10
    project.cli("import", history_csv(tmp_path / "old.csv", {"gelu": times}))
    page.goto(report_of(project))
    row = page.get_by_role("row").filter(has_text=sha(20)[:10])
    expect(row).to_contain_text(re.compile(r"\+(29\.\d|30\.0)%slower"))
    row.get_by_role("link", name="gelu").click()
    assert traces(page)["change"]["x"] == [20]
    project.cli("alias", "gelu", "gelu_exact")
    project.cli("report")
    page.reload()
    expect(page.locator("h1:visible")).to_have_text("gelu_exact")


def imported(project, night, lines, **header):
    header |= {"nightbench": 1, "measured_at": f"2026-01-0{night + 1}"}
    (project.path / "run").write_text("\n".join(map(json.dumps, [header, *lines])))
    project.cli("import", project.path / "run", "--commit", sha(night))


def test_a_series_has_both_clocks_its_errors_and_its_environment(page, project):
    for night in range(3):
        lines = [
            {"case": "gelu", "clock": clock, "median_us": time, "error_ratio": night / 10}
            for clock, time in (("wall", 8), ("device", 2))
        ]
        imported(project, night, lines, environment={"driver": f"58{night // 2}"})
    page.goto(report_of(project).replace("index", "series"))
    page.get_by_role("link", name="gelu").first.click()
    titles = page.locator(".card:has(.chart) h2")
    expect(titles).to_have_count(3)
    drawn = {title: traces(page, n) for n, title in enumerate(titles.all_inner_texts())}
    assert drawn["Wall clock"]["median"]["y"] == [8] * 3
    assert drawn["Device clock"]["median"]["y"] == [2] * 3
    assert drawn["Error ratio"]["error ratio"]["y"] == [0, 0.1, 0.2]
    assert drawn["Wall clock"]["environment changed"]["x"] == [2]
    expect(page.get_by_role("row").filter(has_text="Environment")).to_contain_text("581")


def test_a_series_says_when_its_last_figure_is_not_the_latest_run(page, project):
    results = [("a", 5, False), ("b", 10, False), ("a", 6, False), ("a", 25, True)]
    for night, (version, time, tainted) in enumerate(results):
        result = {"case": "gelu", "version": version, "median_us": time, "tainted": tainted}
        imported(project, night, [result])
    page.goto(report_of(project).replace("index", "series"))
    page.get_by_role("link", name="gelu").click()
    assert traces(page)["no value"]["x"] == [3]
    expect(page.locator(".card .lead").first).to_contain_text(f"{sha(2)[:10]}: 6 µs")


def test_kernelbench_models_side_by_side_and_over_time(page, project):
    def solution(model, problem, flags=(), **result):
        details = {"level": 1, "problem": problem, "flags": flags}
        return {"case": f"L1_P{problem}", "backend": model, "details": details, **result}

    for night, speedup in enumerate([0.5, 2.5]):
        lines = [
            solution("big", 1, speedup=speedup),
            solution("big", 2, ["uses TF32"], speedup=1.5),
            solution("small", 1, status="incorrect"),
            solution("small", 2, speedup=0.8),
        ]
        imported(project, night, lines)
    page.goto(report_of(project))
    page.get_by_role("link", name="KernelBench").click()
    expect(page.locator(".tiles a")).to_have_text(["P12.50×", "P21.50× ⚑", "P1✕ wrong", "P20.80×"])
    big = traces(page)["big"]
    assert [big["y"][big["x"].index(p)] for p in (1, 2, 3)] == [1, 0.5, 0]
    assert [trace["y"] for trace in traces(page, 1).values()] == [[0.5, 1], [0, 0]]
    page.locator(".tiles a").first.click()
    expect(page.locator("h1:visible")).to_have_text("L1_P1")


def test_the_list_of_series_sorts_and_filters_and_the_runs_show_findings(page, story):
    page.goto((story.home.report / "series.html").as_uri())
    names = page.locator("#search .name a")
    expect(names).to_have_text(["div", "mul", "add", "pow"])
    row = page.get_by_role("row").filter(has_text="mul")
    expect(row).to_contain_text(re.compile(r"2[45][\d.]* µs\+2[45]\.\d%worseopen"))
    expect(row.locator(".spark")).to_be_visible()
    page.get_by_role("button", name="Latest").click()
    expect(names).to_have_text(["mul", "add", "div", "pow"])
    page.get_by_role("button", name="Latest").click()
    expect(names).to_have_text(["add", "mul", "div", "pow"])
    page.get_by_label("Show").select_option("failing")
    page.reload()
    expect(names).to_have_text(["div"])
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_role("row").filter(has_text="slowdown")).to_contain_text("Test Author")


def test_triage_from_the_command_line_shows_at_once(page, project):
    project.nights(1)
    project.commit(mul=600)
    project.cli("run")
    page.goto((project.home.report / "index.html").as_uri())
    expect(page.get_by_role("row").filter(has_text="mul")).to_contain_text("30.0×")
    [(incident,)] = project.sql("SELECT id FROM incidents")
    project.cli("incidents", "mute", incident, "--until=2999-01-01", "--reason=known")
    page.reload()
    expect(page.locator(".verdict > strong")).to_have_text("! No new regression")
    for name in ("Series", "Incidents"):
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("main .badge")).to_contain_text("muted")
    page.get_by_role("link", name="mul slower").click()
    expect(page.locator("main .lead").first).to_contain_text("muted until 2999-01-01")
    expect(page.get_by_role("button")).to_have_count(0)


def test_any_two_runs_commits_or_gpus_are_compared_over_their_common_cases(page, project):
    def times(**cases):
        return [{"case": case, "median_us": time} for case, time in cases.items()]

    imported(project, 0, times(a=10, b=10, c=10, gone=1), device="H100")
    imported(
        project, 1, [*times(a=20, b=80, new=1), {"case": "c", "status": "error"}], device="H100"
    )
    imported(project, 0, times(a=5, b=5, c=5), device="H200")
    page.goto(report_of(project).replace("index", "compare"))
    mean = page.locator(".figures strong")
    expect(mean).to_have_text("4.0×")
    expect(page.locator("#result .name a")).to_have_text(["c", "b", "a"])
    expect(page.locator("#result")).to_contain_text("1 only in A, and 1 only in B")
    page.locator("[name=b]").select_option(f"commit:{sha(0)}")
    page.get_by_label("Device of B").select_option("H200")
    expect(mean).to_have_text("-50.0%")


def test_a_run_off_the_branch_is_compared_with_the_branch_and_its_culprit_is_unmerged(
    page, project
):
    project.nights(2)
    project.repository.git("switch", "--quiet", "--create", "topic")
    project.commit(mul=80)
    project.cli("run", "--ref=topic")
    assert "The culprit is unmerged" in body(project.emails()[-1])
    page.goto((project.home.report / "runs.html").as_uri())
    page.get_by_role("row").filter(has_text="on topic").get_by_role("link").first.click()
    page.locator("main").get_by_role("link", name="Compare").click()
    expect(page.locator(".figures strong")).to_have_text("2.0×")


def test_backends_share_a_chart_and_time_is_drawn_against_a_parameter(page, project):
    for night, noise in enumerate([1, 5, 1, 5, 1]):
        lines = [
            {"case": f"{name}[n={n},dtype={dtype}]", "backend": backend, "median_us": n * k * noise}
            for name, dtype in (("conv1d", "f32"), ("conv2d", "f32"), ("conv2d", "f16"))
            for n in (2, 16, 128)
            for backend, k in (("torch", 1), ("triton", 0.5))
        ]
        imported(project, night, lines)
    page.goto(report_of(project).replace("index.html", "series.html?q=torch"))
    page.get_by_role("link", name="conv2d[n=16,dtype=f32]").click()
    expect(page.locator(".card .lead").first).to_contain_text(re.compile(r"Noise: \d{3}% from"))
    assert {name: each["y"][-1] for name, each in traces(page, 1).items()} == {
        "torch": 16,
        "triton": 8,
    }
    sweep = traces(page, 2)
    assert (sweep["torch"]["x"], sweep["triton"]["y"]) == ([2, 16, 128], [1, 8, 64])
    area = page.locator(".area").first
    box = area.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 60)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 20, box["y"] + 60)
    page.mouse.up()
    expect(area.locator(".trace .marker")).to_have_count(2)
