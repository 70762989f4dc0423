"""Pages in headless Chromium, with no network."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs chromium on the PATH")
DESKTOP = {"viewport": {"width": 1100, "height": 640}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
_FLAGS = [
    "--disable-background-networking",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)


@contextmanager
def open_page(browser, file, device=DESKTOP):
    """Fails if the page has an error, or asks for any other file."""
    page, faults = browser.new_page(offline=True, reduced_motion="reduce", **device), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url == file.as_uri() or faults.append(request))
    page.goto(file.as_uri())
    assert not faults
    wait_until_drawn(page)
    yield page
    page.close()
    assert not faults


def wait_until_drawn(page):
    page.wait_for_selector("#viewer[data-ready] #picture[aria-busy=false]", timeout=120_000)
