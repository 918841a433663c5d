"""Budgets as pure rules: what the pins file may say, and what a record makes of it."""

import random
from pathlib import Path

import pytest
from support import record, result

from harness.errors import InputError
from harness.history.index import summarise
from harness.history.trends import build_history
from harness.pins.budgets import parse_budgets
from harness.report import html, markdown, terminal
from harness.results import chance
from harness.results.assess import assess
from harness.results.budgets import Budget, over_budget
from harness.results.record import BudgetUse, KnownFailure, Settings, Timing
from harness.results.severity import size_of
from harness.tables import Value

LOWERED = {"program": {"aten.add.out": 1}}


def read(**table):
    return parse_budgets(Value(table, Path("pins.toml"), "budgets"))


def bump(budgets, *results, **settings):
    return assess(record(*results, command="bump", settings=Settings(budgets=budgets, **settings)))


def timed(baseline, own, **fields):
    return result(pin="b", timings={"latency": Timing(baseline, own)}, **fields)


def test_a_limit_is_a_percentage_or_a_number_and_any_metric_may_have_one():
    table = {"latency": " 2.5 %", "undelegated": 0, "snr_db": -3, "latency_p99": "-.5%"}
    assert read(**table) == {**table, "latency": "2.5%"}


@pytest.mark.parametrize(
    ("name", "limit", "said"),
    [
        ("progam_size", "5%", "did you mean 'program_size'"),
        ("planned-memory", "5%", "did you mean 'planned_memory'"),
        ("latency", "5", "write a percentage"),
        ("latency", "nan%", "write a percentage"),
        ("latency", True, "write a percentage"),
        ("latency", float("nan"), "write a percentage"),
        ("latency", {"max": 1}, "write a percentage"),
        ("latency", "-5%", "more is worse"),
        ("snr_db", 3, "less is worse"),
        ("a\nb", 3, "not the name"),
    ],
)
def test_a_bad_budget_is_refused_with_its_place(name, limit, said):
    with pytest.raises(InputError, match=said) as caught:
        read(**{name: limit})
    assert f"pins.toml: budgets.{name}" in str(caught.value)


@pytest.mark.parametrize(
    ("name", "limit", "before", "after", "over"),
    [
        ("planned_memory", "5%", 163_840, 212_992, True),
        ("planned_memory", "5%", 212_992, 163_840, False),
        ("planned_memory", "7%", 100, 107, False),  # The limit itself is allowed.
        ("planned_memory", "5%", 0, 16, True),
        ("planned_memory", "5%", 0, 0, False),
        ("undelegated", 0, 0, 1, True),
        ("undelegated", 0, 1, 0, False),
        ("undelegated", 2, 1, 3, False),
        ("snr_db", -3, 40, 36, True),
        ("snr_db", 0, 40, 41, False),
        ("snr_db", -10, 40, 32, False),  # It replaces the built-in 6 dB.
        ("snr_db", -3, None, 60, True),  # The baseline is exact.
        ("snr_db", -3, 60, None, False),
        ("accuracy", "-1%", 0.9, 0.88, True),
        ("accuracy", "-1%", 0.9, 0.99, False),
        ("accuracy", "-0%", 0.9, 0.89, True),
        ("loss", "10%", -2, -1.7, True),
        ("loss", 1, 0.5, None, True),  # As when it has become NaN.
        ("loss", 1, None, 0.5, False),
    ],
)
def test_which_moves_are_over_budget(name, limit, before, after, over):
    old, new = (result(metrics={} if v is None else {name: v}) for v in (before, after))
    assert list(over_budget(old, new, {name: limit})) == [name] * over


def test_a_cell_over_budget_regresses_and_its_cause_gives_the_figures():
    cells = result(program_size=1000), result(pin="b", program_size=1100)
    made = bump({"program_size": "5%"}, *cells)
    (cause,) = made.causes
    assert (made.exit_code, cause.signature) == (1, "budget: program_size")
    assert "from 1,000 bytes to 1,100 bytes (+10.0%), and its budget is 5%" in cause.message
    assert bump({}, *cells).exit_code == 0


def test_the_verdict_counts_the_cells_that_a_pack_kept_from_a_budget():
    alone = [result(pin=pin, program_size=1000) for pin in "ab"]
    packed = [result(pin=pin, case="s::p", packed=True, operators=LOWERED) for pin in "ab"]
    mixed = [
        result(case="s::m", program_size=9),
        result(pin="b", case="s::m", packed=True, operators=LOWERED),
    ]
    made = bump({"program_size": "5%"}, *alone, *packed, *mixed)
    assert made.budgets == {"program_size": BudgetUse(judged=1, over=0, unmeasured=2, noisy=0)}
    assert made.exit_code == 0
    assert "program_size not measured in 2 cells" in made.verdict_details
    assert bump({"program_size": "5%"}, *packed).exit_code == 3


def test_a_budget_that_no_flow_measures_is_never_silent():
    cells = result(), result(pin="b")
    assert bump({"memory": "5%"}, *cells).exit_code == 3
    narrowed = bump({"memory": "5%"}, *cells, select="c")
    assert narrowed.exit_code == 0
    assert "memory measured in no cell" in narrowed.verdict_details


def test_a_timing_is_over_budget_only_beyond_the_noise_and_only_if_taken_in_turn():
    budgets, steady = {"latency": "25%"}, [1 + n / 100 for n in range(7)]
    assert over_budget(result(), timed(steady, [2 * t for t in steady]), budgets)
    assert not over_budget(result(), timed(steady, [1.2 * t for t in steady]), budgets)
    assert over_budget(result(), timed(steady, []), budgets)
    assert not over_budget(result(metrics={"latency": 1}), result(metrics={"latency": 9}), budgets)
    noisy = bump(budgets, result(), timed([1, 1, 3] * 5, [1, 2, 2] * 5))
    assert noisy.exit_code == 3
    assert "latency too noisy to judge in 1 cell" in noisy.verdict_details


@pytest.mark.parametrize(("slowdown", "refused"), [(1, 0), (2, 500)])
def test_rounds_tell_a_slowdown_from_noise(slowdown, refused):
    dice, budget = random.Random(0), Budget("latency", "25%")

    def seconds():  # One round in five is disturbed.
        return dice.gauss(1, 0.03) * (dice.uniform(1, 1.6) if dice.random() < 0.2 else 1)

    def compare():
        before, after = [], []
        while len(before) < chance.MOST_ROUNDS and not chance.timed_enough(
            before, after, budget.exceeded
        ):
            before.append(seconds())
            after.append(seconds() * slowdown)
        return bool(over_budget(result(), timed(before, after), {"latency": "25%"}))

    assert sum(compare() for _ in range(500)) == refused


@pytest.mark.parametrize(("size", "code"), [(1200, 0), (1250, 0), (1300, 1)])
def test_a_known_move_excuses_little_more_than_itself(size, code):
    def run(size, *entries):
        cells = result(program_size=1000), result(pin="b", program_size=size)
        settings = Settings(budgets={"program_size": "5%"})
        return assess(record(*cells, settings=settings, known_failures=list(entries)))

    signature = "budget: program_size"
    accepted = size_of(run(1200).results[1], signature)
    entry = KnownFailure(case="s::c", pin="b", signature=signature, reason="agreed", **accepted)
    assert run(size, entry).exit_code == code


def test_reports_and_history_show_the_moves():
    def cells(pin, sizes):
        return [
            result(pin=pin, case=f"s::<{n}>", metrics={"planned_memory": size})
            for n, size in enumerate(sizes)
        ]

    made = bump({"planned_memory": "5%"}, *cells("a", [100, 100, 0]), *cells("b", [90, 130, 16]))
    earlier = assess(record(*cells("a", [50, 50, 0]), id="0"))
    history = build_history(map(summarise, [earlier, made]))
    assert [point.planned_memory for point in history.pins["a"]] == pytest.approx([1, 2])
    page = html.render(made, history)
    for text in (terminal.plain_summary(made), markdown.render(made), page):
        assert "planned_memory: 2 of 3 cells over its budget of 5%" in text.replace("`", "")
    assert page.count('class="over"') == 2
    assert "s::&lt;1&gt; (portable, b) from 100 bytes to 130 bytes (+30.0%)" in page
    assert "Planned memory on a: from +0.0% to +100.0%" in page
