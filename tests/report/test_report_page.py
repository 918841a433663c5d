"""The HTML page, in headless Chromium."""

import os

import pytest
from browser import Browser, find_browser
from msgspec.structs import replace
from report_records import AWKWARD, REAL, eventful, large, worded
from support import Project

from harness.history.store import Store, load
from harness.history.trends import read_history
from harness.report import html
from harness.report.commands import commands_for
from harness.report.text import printable

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"
# The least ratio of any visible text's brightness to that of what lies behind it, as in WCAG 2.
CONTRAST = """(() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const brightness = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => linear(c / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : [];
  const worded = (e) => [...e.childNodes].some((node) => node.data?.trim());
  const shown = [...document.body.querySelectorAll("*")].filter((e) => e.checkVisibility());
  return Math.min(...shown.filter(worded).map((e) => {
    const ratio = brightness([getComputedStyle(e).color]) / brightness(behind(e));
    return Math.max(ratio, 1 / ratio);
  }));
})()"""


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
    def show(record, **options):
        path = tmp_path / "page.html"
        path.write_text(html.render(record, read_history(Store(tmp_path), up_to=record)), "utf-8")
        browser.open(path, **options)

    yield show
    assert browser.complaints() == []


def open_first_cell(browser):
    browser.tab_to("#rows summary")
    browser.press("Enter")
    browser.wait("document.querySelector('.cell')")
    return dict(zip(browser.texts(".cell h3"), browser.texts(".cell pre"), strict=True))


def test_a_real_run_offline_and_by_keyboard_alone(browser, tmp_path):
    Project(tmp_path).harness("report", REAL, "--html", "page.html", code=0)
    record, page = load(REAL), tmp_path / "page.html"
    (guard,) = (cause for cause in record.causes if cause.signature == GUARD)
    browser.open(page)
    assert browser.texts("h1") == [record.headline]
    assert len(browser.texts(".heat button")) == len({(r.pin, r.suite) for r in record.results})
    assert set(commands_for(record, guard)) <= set(browser.texts(".command code"))
    assert len(browser.texts("#rows > details")) == len(record.results)

    browser.tab_to(f".heat [data-pin='{guard.example.pin}']")
    browser.press("Enter")
    assert set(browser.texts("#rows summary > :nth-child(4)")) == {guard.example.pin}
    browser.press("/", *"specviolation")
    assert browser.texts("#rows small") == [GUARD] * guard.cells
    assert "verifier.py" in open_first_cell(browser)["Traceback"]

    assert [e["request"]["url"] for e in browser.seen("Network.requestWillBeSent")] == [
        page.as_uri()
    ]
    assert browser.complaints() == []
    browser.open(page, browser.ask("location.hash"))  # A link carries the filters.
    assert browser.texts("#rows small") == [GUARD] * guard.cells


def test_a_cause_leads_to_its_cells_with_their_diff_and_error(browser, show):
    show(eventful("bump"))
    browser.tab_to("[data-signature='compare: values']")
    browser.press("Enter")
    assert browser.texts("#matches") == ["1 of 14 cells match."]
    assert open_first_cell(browser)["Traceback"] == "Traceback: the last frame"
    assert "+new_op" in browser.texts(".cell ins")
    assert "-old_op" in browser.texts(".cell del")
    assert "0.25 absolute (atol 0.0001), 0.5 relative (rtol 0.0001)" in browser.texts(".cell dd")
    browser.tab_to("#clear")
    browser.press("Enter")
    assert browser.texts("#matches") == ["14 of 14 cells match."]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_themes_are_legible_and_need_no_colour(browser, show, scheme):
    def is_dark():
        colour = browser.ask("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").partition(",")[0]) < 128

    show(eventful(), scheme=scheme)
    open_first_cell(browser)
    assert is_dark() == (scheme == "dark")
    assert browser.ask(CONTRAST) >= 4.5
    marks = "[...document.querySelectorAll('.legend .mark')]"
    assert len(set(browser.ask(f"{marks}.map(m => getComputedStyle(m, '::before').content)"))) == 4
    browser.ask("document.getElementById('theme').click()")
    assert is_dark() != (scheme == "dark")


def test_a_phone_needs_no_sideways_scrolling(browser, show):
    show(load(REAL), width=390)
    open_first_cell(browser)
    assert browser.ask("document.documentElement.scrollWidth") <= 390


def test_markup_stays_text(browser, show):
    made = worded(AWKWARD)
    show(made)
    assert open_first_cell(browser)["Traceback"] == printable(AWKWARD)
    assert browser.ask("document.querySelectorAll('img, b').length") == 0
    assert browser.ask("document.title").startswith("Failed")
    browser.ask("document.querySelector('[data-signature]').click()")
    assert browser.texts("#rows small") == [printable(made.causes[0].signature)]


def test_of_20000_cells_only_those_asked_for_become_elements(browser, show):
    show(large(10_000))
    assert browser.texts("#matches") == ["20,000 of 20,000 cells match; the first 100 are shown."]
    assert set(browser.texts("#rows summary > :first-child")) == {"failed"}
    browser.ask("document.getElementById('more').click()")
    assert len(browser.texts("#rows > details")) == 200
    browser.press("/", *"case9999")
    assert browser.texts("#rows summary > :nth-child(2)") == ["suite19::case9999"] * 2


def test_trends_end_with_this_run(browser, show, tmp_path):
    made = load(REAL)
    for year in (2001, 2002, 9000):
        Store(tmp_path).save(replace(made, id=str(year), started=f"{year}-01-01T00:00:00+00:00"))
    (tmp_path / ".harness" / "runs" / "cut.json").write_text("{")
    show(made)
    dots = browser.ask(
        "[...document.querySelectorAll('.plots td:nth-child(2) svg')]"
        ".map((plot) => plot.querySelectorAll('circle').length)"
    )
    assert dots == [3] * len(made.pins)
    assert "first seen 2001-01-01" in browser.texts(".cause")[0]
    assert "1 stored record that could not be read" in browser.texts("#trends")[0]
