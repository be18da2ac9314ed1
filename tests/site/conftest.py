import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.site.pages import built, leave
from tests.site.samples import released

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def last_release(tmp_path_factory):
    """The site of the results of 9e22d2b. Only a run that they replaced had the bug in fp8."""
    return built(tmp_path_factory.mktemp("last"), released())


@pytest.fixture(scope="package")
def tab():
    """One for all tests, since a new one takes a second."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("no chromium on PATH; on Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser.new_context(offline=True, permissions=["clipboard-read"]).new_page()


@pytest.fixture
def watched_tab(tab):
    """A tab that fails its test on a script error, an alert or a request to the network."""
    trouble = []
    watchers = {
        "pageerror": lambda error: trouble.append(error),
        "dialog": lambda dialog: (trouble.append(dialog), dialog.dismiss()),
        "request": lambda sent: sent.url.startswith("file:") or trouble.append(sent),
    }
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.emulate_media(color_scheme="light")
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert trouble == []


@pytest.fixture
def page(watched_tab):
    """That tab, in which the test's first `goto` loads its page afresh."""
    leave(watched_tab)
    return watched_tab
