"""The size and speed of the HTML page for a bump of 20,000 cells, in headless Chromium.

The cells are made from those of a real record, each with graphs and times of its own. A fifth of
them fail on both pins, in 300 causes, and 50 regress. A path as the argument keeps the page.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from browser import Browser, find_browser
from report_records import REAL

from harness.history.store import encode, load
from harness.history.trends import build_history
from harness.report import html
from harness.results.assess import assess

CASES, CAUSES = 5_000, 300
STEPS = {
    "Sort by case": lambda browser: browser.click("[data-column=case]"),
    "First letter of a search": lambda browser: browser.press("/", "a"),
    "Each further letter": lambda browser: browser.press("t"),
    "Open the first cell": lambda browser: (
        browser.click("#rows summary"),
        browser.wait("document.querySelector('.cell')"),
    ),
    "Switch to the grid": lambda browser: browser.click("#layouts [data-layout=grid]"),
}


def wide_bump():
    real, chance = load(REAL), random.Random(0)
    passing, failing = (
        [r for r in real.results if r.failing is fails and r.graphs] for fails in (False, True)
    )
    pins = dict(list(real.pins.items())[:2])

    def cell(pin, flow, number):
        fails = number % 5 == 0 or (number % 200 == 1 and pin != real.baseline)
        models = failing if fails else passing
        model, operator = models[number % len(models)], f"aten.op{number // 5 % CAUSES}"
        return replace(
            model,
            pin=pin,
            flow=flow,
            case=f"sweep::op{number // 5 % CAUSES}[variant={number}]",
            signature=f"edge: Error {operator}" if fails else None,
            attempts=[replace(model.attempts[0], seconds=chance.random(), signature=None)],
            times={stage: chance.random() for stage in model.times},
            operators={stage: {**ops, operator: 1} for stage, ops in model.operators.items()},
            graphs={stage: f"{graph}# {number}\n" for stage, graph in model.graphs.items()},
        )

    flows = ("portable", "xnnpack")
    results = [cell(pin, flow, n) for pin in pins for flow in flows for n in range(CASES)]
    return assess(replace(real, command="bump", pins=pins, results=results))


def measure(browser, path):
    """Give the CPU time of the page's own thread, which other work on the machine cannot swell."""

    def spent():
        browser.ask("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        metrics = browser.call("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    browser.call("Performance.enable", timeDomain="threadTicks")
    browser.open(path)
    before = spent()
    print(f"| Load | {before:.2f} s |")
    for name, step in STEPS.items():
        step(browser)
        after = spent()
        print(f"| {name} | {after - before:.2f} s |")
        before = after


if __name__ == "__main__":
    record = wide_bump()
    print(f"{record.headline}; {len(record.results):,} cells, {len(record.causes)} causes\n")
    start = time.process_time()
    page = html.render(record, build_history([]))
    print(
        f"| Measure | Result |\n|---|---|\n| Write the page | {time.process_time() - start:.1f} s |"
    )
    print(f"| Size of the page | {len(page.encode()) / 1e6:.1f} MB |")
    print(f"| Size of its JSON record | {len(encode(record)) / 1e6:.0f} MB |")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path = Path(*sys.argv[1:] or [scratch, "page.html"]).absolute()
        path.write_text(page, "utf-8")
        browser = Browser(find_browser(), Path(scratch, "profile"))
        try:
            measure(browser, path)
        finally:
            browser.close()
