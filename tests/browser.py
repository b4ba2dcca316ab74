"""A real browser. A test module imports `page`, and marks the tests that use it as slow."""

import shutil

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page():
    """A page of Chromium. The test fails if a script raised, or if the page's own rules blocked something."""
    chromium = shutil.which("chromium") or pytest.skip("chromium isn't on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        # The rule leaves Chromium no host to look up but this machine.
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[*_QUIET, only_here])
        opened, faults = browser.new_page(), []
        opened.on("pageerror", lambda error: faults.append(str(error)))
        opened.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield opened
        browser.close()
    assert not faults
