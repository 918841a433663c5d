"""The HTML page, in headless Chromium."""

import re
import shlex
from collections import Counter

import pytest
from msgspec.structs import replace
from page_reading import CONTRAST, OVERFLOWING, VIEW, facts, in_sight, listed, open_first_cell
from report_records import AWKWARD, REAL, eventful, large, with_pin, worded
from support import Project, record, result, wait_until

from harness.history.store import Store, load
from harness.report.commands import commands_for
from harness.report.text import printable
from harness.results.assess import assess
from harness.results.record import CellId, NumericError, WaivedCell, Waiver

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"


def guarded_bump():
    """A bump with two culprits, a budget, waivers, a pack, a replayed file and cells left out."""

    def wrong(case, operator):
        return result("failed", "compare", "values", pin="b", case=case, culprit=operator)

    def waiver(case):
        versions = {"before": {"torch": "2.15.0"}, "after": {"torch": "2.16.0"}}
        cells = [WaivedCell(case=case, flow="portable")]
        return Waiver(signature="compare: values", reason="A fix is due.", cells=cells, **versions)

    adds = {"operators": {"export": {"aten.add.Tensor": 1}}, "packed": True}
    made = record(
        *(result(case=f"s::{name}") for name in ("gelu", "tanh", "waived", "late")),
        *(result(pin=pin, case="s::add", **adds) for pin in "ab"),
        result(case="s::conv", flow="xnnpack", delegated=3),
        result(pin="b", case="s::conv", flow="xnnpack", delegated=0),
        result(pin="b", case="s::conv", flow="xnnpack@a"),
        wrong("s::gelu", "aten.gelu.default"),
        wrong("s::tanh", "aten.tanh.default"),
        wrong("s::waived", "aten.tanh.default"),
        command="bump",
        not_run=[CellId("b", "s::late", "portable")],
        waivers=[waiver("s::waived"), waiver("s::add")],
    )
    core = ["aten.add.Tensor", "aten.sort.default"]
    return assess(with_pin(made, "b", loaded={"torch": "2.16.0"}, core_operators=core))


def test_a_real_run_offline_and_by_keyboard_alone(browser, tmp_path):
    Project(tmp_path).harness("report", REAL, "--html", "page.html", code=0)
    made, page = load(REAL), tmp_path / "page.html"
    (guard,) = (cause for cause in made.causes if cause.signature == GUARD)
    browser.open(page)
    assert browser.texts("h1") == [made.headline]
    assert len(browser.texts(".heat button")) == len({(r.pin, r.suite) for r in made.results})
    assert set(commands_for(made, guard)) <= set(browser.texts(".command code"))
    assert len(browser.texts("#rows > details")) == len(made.results)

    browser.tab_to(f".heat [data-pin='{guard.example.pin}']")
    browser.press("Enter")
    assert set(browser.texts("#rows .pin")) == {guard.example.pin}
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
    browser.tab_to("[data-cause^='compare: values']")
    browser.press("Enter")
    assert browser.texts("#matches") == ["1 of 14 cells match."]
    assert open_first_cell(browser)["Traceback"] == "Traceback: the last frame"
    assert "+new_op" in browser.texts(".cell ins")
    assert "-old_op" in browser.texts(".cell del")
    assert facts(browser)["Numeric error"] == (
        "0.25 absolute (atol 0.0001), 0.5 relative where eager is not 0 (rtol 0.0001)"
    )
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


def test_any_cell_has_its_command_to_copy(browser, show):
    made = load(REAL)
    examples = {cause.example for cause in made.causes}
    cell = next(r for r in made.results if r.failing and r.id not in examples)
    show(made)
    browser.click(f"[data-cell='{cell.id}'] summary")
    facts(browser)
    command = f"harness repro {shlex.quote(cell.case)} --pin {cell.pin} --flow {cell.flow}"
    assert browser.texts(".cell .command code")[0] == command
    browser.click(".cell [data-copy]")
    browser.wait("document.querySelector('.cell [data-copy]').textContent === 'Copied'")
    browser.press("/")
    browser.call("Input.dispatchKeyEvent", type="keyDown", commands=["paste"])
    assert browser.ask(VIEW)["form"]["search"] == command


def test_the_address_restores_the_view_and_back_undoes_each_step(browser, show):
    def open_a_late_cell():
        browser.click("#rows > :nth-child(150) summary")
        facts(browser)

    path = show(large(400))
    steps = [
        lambda: browser.choose("pin", "b"),
        lambda: browser.press("/", *"case"),
        lambda: browser.click("[data-column=case]"),
        lambda: browser.click("#more"),
        open_a_late_cell,
        lambda: browser.click("[data-layout=grid]"),
    ]
    views, addresses = [], []
    for step in steps:
        views.append(browser.ask(VIEW))
        addresses.append(browser.ask("location.hash"))
        step()
        assert browser.ask(VIEW) != views[-1]
    for view in reversed(views):
        browser.back()
        assert browser.ask(VIEW) == view

    browser.open(path, addresses[-1])
    facts(browser)
    assert browser.ask(VIEW) == views[-1]
    assert in_sight(browser, ".cell")


def test_back_returns_to_the_cause_that_was_followed(browser, show):
    show(large(400))
    browser.click(".cause:nth-of-type(9) .link")
    assert not in_sight(browser, ".cause:nth-of-type(9) .link")
    browser.back()
    assert len(listed(browser)) == 100
    wait_until(lambda: in_sight(browser, ".cause:nth-of-type(9) .link"))


def test_a_link_opens_a_cell_that_is_far_down_the_list(browser, show):
    show(large(400), fragment="#cells?open=suite19::case399 (portable, b)")
    facts(browser)
    assert listed(browser)[100:] == ["suite19::case399 (portable, b)"]


def test_section_links_keep_the_view(browser, show):
    path = show(large(400), fragment="#cells?outcome=failed&sort=-case")
    view = browser.ask(VIEW)
    for section in ("trends", "map", "map", "cells"):
        browser.click(f"nav [data-section={section}]")
        browser.wait(f"document.activeElement.matches('#{section} h2')")
        assert in_sight(browser, f"#{section} h2")
        assert browser.ask(VIEW) == view
    browser.click("nav [data-section=trends]")
    browser.open(path, browser.ask("location.hash"))
    assert browser.ask(VIEW) == view
    assert in_sight(browser, "#trends h2")


def test_an_address_that_does_not_fit_the_run_says_so(browser, show):
    show(eventful(), fragment="#cells?verdict=regresed")
    assert listed(browser) == []
    assert browser.ask(VIEW)["form"]["verdict"] == "regresed"
    assert browser.texts("#problems p") == ['No cell of this run has the verdict "regresed".']
    browser.ask("location.hash = '#cells?verdit=new&layout=tree&sort=size&open=gone&shown=x%'")
    browser.wait("document.querySelector('#rows summary')")
    problems = browser.texts("#problems p")
    for word, problem in zip(("verdit", "tree", "size", "gone"), problems, strict=True):
        assert word in problem


def test_slow_cells_come_first_and_every_column_sorts(browser, show):
    def shown(name):
        return browser.texts(f"#rows .{name}")

    def error(size):
        return NumericError(size, size, 1e-4, 1e-4)

    made = record(
        result(case="s::c10", seconds=9.5, error=error(2e-7)),
        result(case="s::c9", seconds=100, flow="xnnpack"),
        result("failed", "compare", case="s::c2", seconds=0.25, error=error(10)),
        result("timeout", "run", pin="b", case="s::c10", seconds=30),
        result(pin="b", case="s::c2", seconds=2, error=error(9)),
    )
    show(assess(made))
    at_first = listed(browser)
    orders = {
        "time": ["100.00 s", "30.00 s", "9.50 s", "2.00 s", "0.25 s"],
        "error": ["10", "9", "2.0e-7"],
        "outcome": ["failed", "passed", "passed", "passed", "timeout"],
        "case": ["s::c2", "s::c2", "s::c9", "s::c10", "s::c10"],
        "flow": ["portable"] * 4 + ["xnnpack"],
        "pin": [*"aaabb"],
        "verdict": ["fixed", "regressed"],
        "status": ["failing", "regressed"],
    }
    assert len(browser.texts("#heads button")) == len(orders)
    for name, order in orders.items():
        for expected in (order, order[::-1]):
            browser.click(f"[data-column={name}]")
            words = [re.sub("(compare|run): Error$", "", word) for word in shown(name)]
            assert words == expected + [""] * (5 - len(order))
    browser.press("Enter")  # The heading has kept the focus.
    assert listed(browser) == at_first


def test_the_grid_compares_a_case_across_pins(browser, show):
    made = load(REAL)
    cell = made.causes[0].example
    heads = [
        name + "".join(f"{package} {pin.describe(package)}" for package in pin.loaded)
        for name, pin in made.pins.items()
    ]
    path = show(made, fragment=f"#cells?open={cell}")
    facts(browser)
    browser.click(".cell [data-layout=grid]")
    assert browser.texts("#heads button") == ["Case", "Flow", *heads]
    assert set(browser.texts("#rows .case")) == {cell.case}

    browser.click("#clear")
    assert sorted(listed(browser)) == sorted(str(r.id) for r in made.results)
    browser.choose("signature", GUARD)  # The pins that do not match stay, for comparison.
    row = [r for r in made.results if (r.case, r.flow) == (cell.case, cell.flow)]
    squares = browser.texts("#rows > :first-child .square")
    assert len({r.outcome for r in row}) == 2
    assert all(
        text.startswith(f"{r.pin} {r.outcome}") for r, text in zip(row, squares, strict=True)
    )
    browser.click(f"[data-cell='{cell}']")
    assert facts(browser)["Signature"] == GUARD
    browser.open(path, browser.ask("location.hash"))
    assert facts(browser)["Signature"] == GUARD
    browser.click(f"[data-cell='{cell}']")
    assert browser.texts(".cell") == []


def test_a_cause_counts_its_regressed_and_already_failing_cells_apart(browser, show):
    old = [result("failed", "edge", pin=p, case=f"s::old{n}") for p in "ab" for n in range(2)]
    show(assess(record(result(), *old, result("failed", "edge", pin="b"), command="bump")))
    assert browser.texts(".cause .tag") == ["partly regressed"]
    assert "harness accept --reason TEXT" in browser.texts("#causes code")
    assert browser.texts(".cause .link") == ["3 cells", "1 regressed", "2 already failing"]
    for place, cells in enumerate((3, 1, 2), 1):
        browser.click(f".cause .link:nth-of-type({place})")
        assert len(listed(browser)) == cells


def test_each_cause_leads_to_its_own_cells_and_a_waived_one_stays_in_view(browser, show):
    show(guarded_bump())
    assert browser.ask("document.querySelectorAll('#causes details').length") == 0
    assert browser.texts(".cause .tag") == ["regressed"] * 3 + ["waived"]
    names = browser.texts(".cause h3 code")
    cases = {"gelu": "gelu", "tanh": "tanh", "budget: delegated": "conv", "values": "waived"}
    for place, (name, (word, case)) in enumerate(zip(names, cases.items(), strict=True), 1):
        assert word in name
        browser.click(f".cause:nth-of-type({place}) .link")
        assert [cell.split()[0] for cell in listed(browser)] == [f"s::{case}"]
    assert "A fix is due." in browser.texts(".cause")[-1]
    assert "harness accept --reason TEXT" not in browser.texts("#causes code")  # It stopped early.
    (stale,) = browser.texts("#stale-waivers p")
    assert "2 of known-failures.toml" in stale and "no longer applies to 1 cell" in stale


def test_a_cell_says_why_it_regressed_and_how_it_was_run(browser, show):
    path = show(guarded_bump())
    for cell, (fact, words) in {
        "s::conv (xnnpack, b)": ("Regression", "takes no operator, where it took 3"),
        "s::conv (xnnpack@a, b)": ("Replayed", "made on a, and run on b"),
        "s::waived (portable, b)": ("Waived", "A fix is due."),
        "s::add (portable, b)": ("Packed", "with other cases"),
        "s::late (portable, b)": ("Not run", "--maxfail"),
    }.items():
        browser.open(path, f"#cells?open={cell}")
        assert words in facts(browser)[fact]


def test_coverage_and_cells_that_were_not_run_lead_to_their_cells(browser, show):
    show(guarded_bump())
    browser.click(".note [data-outcome]")
    assert listed(browser) == ["s::late (portable, b)"]
    summary = " ".join(browser.texts("#coverage summary")[0].split())
    assert summary == "portable: 1 cell, 1 operator; 1 of 2 core ATen operators not reached"
    browser.click("#coverage summary")
    assert browser.texts("#coverage [open] li") == ["aten.sort.default", "aten.add.Tensor"]
    browser.click("#coverage .link")
    assert listed(browser) == ["s::add (portable, a)", "s::add (portable, b)"]


@pytest.mark.parametrize("command", ["run", "bump"])
def test_each_word_of_a_column_is_a_value_of_its_filter(browser, show, command):
    show(eventful(command))
    for name in ("pin", "flow", "outcome", "verdict", "status"):
        words = Counter(filter(None, browser.texts(f"#rows .{name}")))
        assert set(browser.texts(f"select[name={name}] option")) == {"all", *words}
        for word, cells in words.items():
            browser.choose(name, word)
            assert browser.texts(f"#rows .{name}") == [word] * cells
        browser.choose(name, "")


def test_the_search_finds_operators_pins_and_culprits(browser, show):
    made = record(
        result(case="s::one", operators={"export": {"aten.gelu.default": 1}, "edge": {}}),
        result(case="s::two", pin="nightly", flow="xnnpack"),
        result("failed", "compare", case="s::three", culprit="layer.3"),
    )
    show(assess(made))
    for words, number in {"ATEN.gelu": 0, "nightly": 1, "two xnnpack": 1, "layer.3": 2}.items():
        browser.click("#clear")
        browser.press("/", *words)
        assert listed(browser) == [str(made.results[number].id)]


@pytest.mark.parametrize(
    ("error", "column", "said"),
    [
        (NumericError(0.5, 0, 1e-4, 1e-4), "0.5", "0.5 absolute (atol 0.0001)"),
        (NumericError(0, 0, 1e-4, 1e-4, 3), "not finite", "NaN or infinity in 3 elements"),
        (NumericError(0, 0, 1e-4, 1e-4), "", None),  # A NaN, in a record of the first release.
    ],
)
def test_an_error_without_a_size_is_not_shown_as_zero(browser, show, error, column, said):
    show(assess(record(result("failed", "compare", "values", error=error))))
    browser.click("#rows summary")
    assert facts(browser).get("Numeric error") == said
    assert browser.texts("#rows .error") == [column]


@pytest.mark.parametrize("width", [320, 780])
@pytest.mark.parametrize(
    "make",
    [lambda: load(REAL), lambda: worded("long_name" * 12), guarded_bump],
    ids=["real", "long names", "bump"],
)
def test_a_phone_needs_no_sideways_scrolling(browser, show, tmp_path, make, width):
    Store(tmp_path).save(replace(make(), id="0", started=""))
    show(replace(make(), started="2025-01-01T00:00:00+00:00"), width=width)
    browser.ask("document.querySelectorAll('.fold').forEach((fold) => (fold.open = true))")
    for layout in ("", "grid"):
        browser.click(f"#layouts [data-layout='{layout}']")
        browser.click("#rows [data-cell]")
        facts(browser)
        assert browser.ask(OVERFLOWING) == []


def test_markup_stays_text(browser, show):
    made = worded(AWKWARD)
    path = show(made)
    assert open_first_cell(browser)["Traceback"] == printable(AWKWARD)
    assert browser.ask("document.querySelectorAll('img, b').length") == 0
    assert browser.ask("document.title").startswith("Failed")
    assert not any("onerror" in command for command in browser.texts(".command code"))
    address = browser.ask("location.hash")
    browser.click("[data-cause]")
    assert len(listed(browser)) == made.causes[0].cells
    browser.open(path, address)
    assert facts(browser)["Signature"] == printable(made.results[1].signature)


def test_of_20000_cells_only_those_asked_for_become_elements(browser, show):
    show(large(10_000))
    assert browser.texts("#matches") == ["20,000 of 20,000 cells match; the first 100 are shown."]
    assert set(browser.texts("#rows .outcome")) == {"failed"}
    assert len(browser.texts(".cause")) == 20
    assert browser.texts("#causes summary") == ["The rest 980 causes, 980 cells"]
    browser.ask("document.getElementById('more').click()")
    assert len(browser.texts("#rows > details")) == 200
    browser.press("/", *"case9999")
    assert browser.texts("#rows .case") == ["suite19::case9999"] * 2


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
