"""A browser for the tests of the HTML page."""

import os

import pytest
from browser import Browser, find_browser

from harness.history.store import Store
from harness.history.trends import read_history
from harness.report import html


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := find_browser()):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("no browser: install chromium, or name it in $CHROMIUM")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    def show(made, **options):
        path = tmp_path / "page.html"
        path.write_text(html.render(made, read_history(Store(tmp_path), up_to=made)), "utf-8")
        browser.open(path, **options)
        return path

    yield show
    assert browser.complaints() == []
