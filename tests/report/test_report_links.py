"""Every kind of link on the HTML page leads to the right cells, and so does the search."""

import re

import pytest
from msgspec.structs import replace
from page_reading import facts, listed
from report_records import with_pin
from support import record, result

from harness.history.store import Store
from harness.results.assess import assess
from harness.results.causes import cause_by_cell, status
from harness.results.coverage import operators_of
from harness.results.record import CellId, KnownFailure, Passes, Settings, WaivedCell, Waiver

# Click each link that lists cells, and note what it asked for and what the page then shows.
FOLLOW_ALL = """[...document.querySelectorAll("[data-show]")].map((link) => {
  link.click();
  return {
    asked: { ...link.dataset },
    words: link.textContent.trim(),
    cells: [...document.querySelectorAll("#rows [data-cell]")].map((e) => e.dataset.cell),
    problems: document.getElementById("problems").textContent,
  };
})"""


def busy(command):
    """A run of five pins or a bump, with budgets, a waiver, a known failure and a guilty pass."""
    pins = "abcde" if command == "run" else "ae"
    graphs = {"max_pool": "aten.le.Tensor", "avg_pool": "aten.leaky_relu.default", "less": "le"}
    results = []
    for number, pin in enumerate(pins):
        last = pin == "e"
        for name, operator in graphs.items():
            size = {"program_size": 1000 + 300 * (last and name == "less") + 10 * number}
            for flow in ("portable", "xnnpack"):
                own = {"operators": {"export": {operator: 1}}, "times": {"export": 0.3}, **size}
                results.append(result(pin=pin, case=f"ops::{name}", flow=flow, **own))
        int8 = {"flow": "xnnpack-int8", "metrics": {"snr_db": 26.1 - number}}
        results.append(result(pin=pin, case="nets::small", delegated_operators=["le"], **int8))
        broken = {"message": "no pool of memory is left", "culprit_pass": "FuseViews"}
        broken["passes_watched"] = Passes(finding="raised", name="FuseViews", file="exir/fuse.py")
        for name in ("old", "big", "waived"):
            fails = last or name == "old"
            cell = result("failed", "edge", **broken) if fails else result()
            results.append(replace(cell, pin=pin, case=f"nets::{name}"))
    versions = {"before": {"torch": "2.11.0"}, "after": {"torch": "2.15.0"}}
    cells = [WaivedCell(case="nets::waived", flow="portable")]
    made = record(
        *results,
        command=command,
        started="2025-03-09T00:00:00+00:00",
        settings=Settings(suites=["suites"], budgets={"program_size": "10%"}),
        known_failures=[KnownFailure(case="nets::old", signature="edge: Error", reason="reported")],
        waivers=[Waiver(signature="edge: Error", reason="agreed", cells=cells, **versions)],
        not_run=[CellId("e", "nets::late", "portable")] if command == "bump" else [],
    )
    core = ["aten.le.Tensor", "aten.sort.default"]
    for pin in pins:
        loaded = {"torch": f"2.1{'abcde'.index(pin) + 1}.0", "executorch": "1.6.0"}
        made = with_pin(made, pin, loaded=loaded, core_operators=core)
    return assess(made)


@pytest.mark.parametrize("command", ["run", "bump"])
def test_each_link_lists_the_cells_that_it_counts(browser, show, tmp_path, command):
    made = busy(command)
    Store(tmp_path).save(replace(made, id="0", started="2025-03-01T00:00:00+00:00"))
    show(made)
    assert browser.ask("document.querySelectorAll('#budgets svg, #trends svg').length") > 2
    assert ("waived" in browser.texts(".cause .tag")) == (command == "bump")
    keys = browser.texts(".cause h3 code")
    named, causes = dict(zip(keys, made.causes, strict=True)), cause_by_cell(made)
    fits = {
        "pin": lambda r, value: r.pin == value,
        "suite": lambda r, value: r.suite == value,
        "flow": lambda r, value: r.flow == value,
        "status": lambda r, value: status(made, r) == value,
        "cause": lambda r, value: causes.get(r.id) is named[value],
        "operator": lambda r, value: value in operators_of(r),
    }
    kinds = set()
    for link in browser.ask(FOLLOW_ALL):
        asked = {name: v for name, v in link["asked"].items() if name not in ("show", "title")}
        kinds.add(" ".join(sorted(asked)))
        if asked == {"outcome": "not run"}:
            wanted = made.not_run
        else:
            wanted = [r.id for r in made.results if all(fits[n](r, v) for n, v in asked.items())]
            wanted += made.not_run if asked == {"pin": "e", "suite": "nets"} else []
        assert (sorted(link["cells"]), link["problems"]) == (sorted(map(str, wanted)), ""), link
        if "operator" not in asked:
            assert int(re.match(r"(?:\d+/)?(\d+)", link["words"])[1]) == len(wanted), link
    always = {"cause", "cause status", "pin suite", "flow operator"}
    assert kinds == always | ({"outcome"} if command == "bump" else set())

    for section in browser.ask(
        "[...document.querySelectorAll('nav a')].map((a) => a.dataset.section)"
    ):
        browser.click(f"nav [data-section={section}]")
        browser.wait(f"document.activeElement.matches('#{section} h2')")
    browser.click("#clear")
    browser.click("[data-cell='ops::less (portable, e)'] summary")
    facts(browser)
    browser.click(".cell [data-show]")
    assert len(listed(browser)) == 2 * len(made.pins)
    assert browser.texts("#heads small")[-2:] == ["torch 2.15.0", "executorch 1.6.0"]
    assert browser.texts("#problems p") == []


def test_the_search_reads_names_alone_or_everything(browser, show):
    path = show(busy("run"))
    for words, cells in {"fuseviews": 7, "2.12.0": 10, "reported": 5, "pool": 27}.items():
        browser.click("#clear")
        browser.press("/", *words)
        assert len(listed(browser)) == cells, words
    browser.click("[name=only]")
    assert len(listed(browser)) == 20
    browser.open(path, browser.ask("location.hash"))
    assert len(listed(browser)) == 20 and browser.ask(
        "document.querySelector('[name=only]').checked"
    )


def test_back_returns_to_each_search(browser, show):
    show(busy("run"))
    browser.press("/", *"pool")
    browser.ask("document.activeElement.select()")
    browser.press(*"nets", "Enter", *" old")
    for _ in "nets old":
        browser.call("Input.dispatchKeyEvent", type="keyDown", commands=["deleteBackward"])
    browser.press(*"less")
    for words in ("less", "nets old", "nets", "pool"):
        assert browser.ask("document.querySelector('[name=search]').value") == words
        browser.back()
    assert len(listed(browser)) == 50


def test_an_open_cell_outlasts_a_sort_and_its_times_add_up(browser, show):
    cell = result("failed", "edge", seconds=3.0)
    attempt = replace(cell.attempts[0], times={"export": 0.25, "edge": 0.75})
    show(assess(record(replace(cell, attempts=[attempt], times={"export": 0.1}))))
    browser.click("#rows summary")
    facts(browser)
    browser.click("[data-column=time]")
    assert facts(browser)["Seconds"] == "export 0.25, edge 0.75, start-up and diagnosis 2.00"
    assert browser.texts("#rows .time") == ["3.00 s"]


def test_the_verdict_and_the_guilty_pass_stand_out(browser, show):
    made = busy("bump")
    show(made)
    assert browser.texts("h1") == ["Cannot land: 3 regressions from 2 causes"]
    assert browser.texts("#verdict-details li") == made.verdict_details
    assert set(browser.texts(".guilty code")) == {"FuseViews"}
    colour = "getComputedStyle(document.querySelector('{}')).color".format
    assert browser.ask(colour(".guilty")) == browser.ask(colour("h1"))
