import fcntl
import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import MISSING

import shortcuts
from github_stand_in import REPOSITORY, TOKEN, serving_github
from nightbench.harness.devices import gpu_present
from nightbench.home import Home
from nightbench.startup import collect_garbage_less
from nightbench.tasks.execution.engine import NoEngine, find_engine
from nightbench.tasks.lines.finder import LineFinder
from scenes import PreparedProject, free_port, parse_email, without
from wheels import Environment

KEPT = ("NIGHTBENCH_TEST_", "NIGHTBENCH_LOCKS")


@pytest.fixture(autouse=True, scope="session")
def own_gpu_locks(tmp_path_factory):
    """Tests side by side must not wait for each other, or for a real night."""
    os.environ["NIGHTBENCH_LOCKS"] = str(tmp_path_factory.mktemp("locks"))


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would every program that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    collect_garbage_less()


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        variant = item.get_closest_marker("slow_variants") and any(item.callspec.indices.values())
        if variant or item.get_closest_marker("docker") or "browser" in item.fixturenames:
            item.add_marker("slow")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not gpu_present():
        pytest.skip("there is no NVIDIA GPU")
    if item.get_closest_marker("docker"):
        try:
            find_engine("docker")
        except NoEngine as problem:
            without("DOCKER", str(problem))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests on a GPU take turns, or they would taint each other's results."""
    if not item.get_closest_marker("gpu"):
        return (yield)
    with Path(__file__).open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("NIGHTBENCH_") and not name.startswith(KEPT):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def lines_only_where_marked(request, monkeypatch):
    """Each culprit's diff would cost another twenty processes, which most scenarios never read."""
    if not request.node.get_closest_marker("lines"):
        monkeypatch.setattr(LineFinder, "_moved", lambda finder, span: None)


@pytest.fixture(autouse=True, scope="session")
def no_repeated_work(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.validate_each_frame_once(patch)
        shortcuts.reuse_duckdb_engines(patch)
        shortcuts.create_the_schema_once(patch, Home(tmp_path_factory.mktemp("schema")))
        shortcuts.leave_writes_to_the_page_cache(patch)
        shortcuts.stage_the_harness_once(patch, Home(tmp_path_factory.mktemp("harness")))
        shortcuts.describe_the_cpu_in_process(patch)
        shortcuts.list_our_own_packages_once(patch)
        shortcuts.build_the_command_line_once(patch)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        yield


@pytest.fixture(scope="session")
def prepared_project(tmp_path_factory):
    return PreparedProject(tmp_path_factory.mktemp("prepared"))


@pytest.fixture
def project(prepared_project, tmp_path):
    project = prepared_project.new()
    yield project
    project.path.rename(tmp_path / project.path.name)  # kept, to look into a failure


@pytest.fixture
def environment(project, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(project.path / "uv"))
    return Environment(project, monkeypatch)


class Mailbox:
    """A real SMTP server on loopback, which can go down and come back."""

    def __init__(self):
        self.messages = []
        self.envelopes = []  # of each message: its sender and its recipients
        self.refusals = {}  # the reply to an address, or to "DATA" or "QUIT"
        self.controller = None
        self.port = free_port()

    def settings(self, security="none", to=("team@example.com",), sender="nightbench@localhost"):
        return f"""
            [alerts]
            to = {list(to)}
            sender = "{sender}"
            smtp_host = "127.0.0.1"
            smtp_port = {self.port}
            smtp_security = "{security}"
        """

    async def handle_MAIL(self, server, session, envelope, address, options):
        return self.refusals.get(address, MISSING)

    async def handle_RCPT(self, server, session, envelope, address, options):
        return self.refusals.get(address, MISSING)

    async def handle_QUIT(self, server, session, envelope):
        return self.refusals.get("QUIT", MISSING)

    async def handle_DATA(self, server, session, envelope):
        if "DATA" in self.refusals:
            return self.refusals["DATA"]
        self.envelopes.append((envelope.mail_from, envelope.rcpt_tos))
        self.messages.append(parse_email(envelope.content))
        return "250 OK"

    def start(self, **options):
        self.controller = Controller(self, hostname="127.0.0.1", port=self.port, **options)
        self.controller.start()

    def stop(self):
        if self.controller:
            self.controller.stop()
            self.controller = None


@pytest.fixture
def mailbox():
    server = Mailbox()
    yield server
    server.stop()


@pytest.fixture
def github(monkeypatch):
    """With the variables that a job of GitHub Actions has."""
    with serving_github() as stand_in:
        monkeypatch.setenv("GITHUB_API_URL", stand_in.url)
        monkeypatch.setenv("GITHUB_REPOSITORY", REPOSITORY)
        monkeypatch.setenv("NIGHTBENCH_GITHUB_TOKEN", TOKEN)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield stand_in


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        without("BROWSER", "neither chromium nor google-chrome is installed")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser, project):
    """Fails its test on a console error, a dialog, or a request that leaves this machine.

    It asks for `project` so as to close first: that moves files which the page may yet load.
    """
    page, faults = browser.new_page(), []

    def guard(route):
        if route.request.url.startswith(("file://", "http://127.0.0.1:")):
            return route.continue_()
        faults.append(route.request.url)
        return route.abort()

    page.route("**/*", guard)
    page.on("console", lambda told: told.type == "error" and faults.append(told.text))
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.faults = faults
    yield page
    page.close()
    assert faults == []
