import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from scenes import without

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        without("BROWSER", "neither chromium nor google-chrome is installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Fails its test on a console error, a dialog, or a request that leaves this machine."""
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
    yield page
    page.close()
    assert faults == []
