"""Steering, shrinking and the search's policy, on a made-up pin that needs no torch."""

import ast
import itertools
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program_checks import check_names

from harness.diagnose.hunt import screening, search
from harness.diagnose.hunt.faults import Failure, explains, is_fault, traits
from harness.diagnose.hunt.findings import keep
from harness.diagnose.hunt.screening import Scope
from harness.diagnose.hunt.search import Search
from harness.diagnose.hunt.shrink import smaller
from harness.engine.packs.dealing import breaks_a_pack
from harness.errors import MachineError
from harness.probe.programs.generate import generate
from harness.probe.programs.source import render
from harness.probe.programs.themes import THEMES
from harness.probe.shrinking import shrink
from harness.progress import Progress
from harness.results.record import Attempt, Origin, Outcome, Result

PROGRAMS = list(itertools.islice(screening.draw(0), 300))
WRONG = {"stage": "compare", "exception": "values", "signature": "compare: values"}
VERIFIER = Origin("executorch", "executorch/exir/verification/verifier.py", 1, "check_valid_op")
REFUSED = {"stage": "edge", "exception": "SpecViolationError", "origin": VERIFIER, "signature": "r"}
any_program = st.builds(
    generate, st.sampled_from(list(THEMES.values())), st.integers(0, 10**6).map(str), st.booleans()
)


def result(outcome=Outcome.FAILED, pin="new", flow="portable", **facts):
    facts["attempts"] = [Attempt(outcome=outcome, seconds=facts.pop("seconds", 1))]
    return Result(pin=pin, case="s::example", flow=flow, outcome=outcome, **facts)


class Cells:
    """Each pin maps an operator to the way in which a program that has it fails."""

    def __init__(self, interrupt_at=None, **pins):
        self.pins, self.interrupt_at, self.attempts = pins, interrupt_at, 0
        self.packs, self.cancelled = [], threading.Event()

    def run(self, pin, program, flow):
        ways = [way for name, way in self.pins[pin].items() if name in program.operators]
        return result(pin=pin, flow=flow, **(ways[0] if ways else {"outcome": Outcome.PASSED}))

    def screen(self, pin, packs):
        self.packs += packs
        return [self.run(pin, program, flow) for pack, flow in packs for program in pack]

    def confirm(self, pin, wanted):
        return [self.run(pin, *each) for each in wanted]

    def passing(self, pin, programs, flow):
        results = [self.run(pin, program, flow) for program in programs]
        if any(map(breaks_a_pack, results)):
            return []
        return [p for p, result in zip(programs, results, strict=True) if not result.failing]

    def attempt(self, pin, program, flow):
        self.attempts += 1
        if self.attempts == self.interrupt_at:
            raise KeyboardInterrupt
        return self.run(pin, program, flow)


def hunt(cells, against=None, found=None, seconds=600):
    found = [] if found is None else found
    hunting = Search(
        Scope("new", against, ["aten", "portable"]), cells, 1, Progress(), found.append
    )
    hunting.run(iter(PROGRAMS), seconds)
    return sorted(failure.program.operators for failure in found), hunting.programs


def test_the_same_seed_gives_the_same_programs():
    assert list(itertools.islice(screening.draw(0), 20)) == PROGRAMS[:20]
    assert set(itertools.islice(screening.draw(1), 20)).isdisjoint(PROGRAMS)


def test_steering_reaches_more_pairs_than_chance(monkeypatch):
    monkeypatch.setattr(screening, "generate", lambda *given: generate(*given[:3]))
    unsteered = itertools.islice(screening.draw(0), len(PROGRAMS))
    steered, chance = (set().union(*map(screening.pairs, each)) for each in (PROGRAMS, unsteered))
    assert len(steered) > 1.15 * len(chance)


def test_a_hunt_draws_dtypes_that_the_suite_does_not():
    assert {"float16", "bfloat16", "float64", "int8"} <= set().union(*map(traits, PROGRAMS))


@settings(max_examples=60)
@given(any_program)
def test_every_cut_is_a_whole_program_and_no_larger(program):
    for candidate in smaller(program):
        check_names(candidate)
        ast.parse(render(candidate))
        assert len(candidate.operators) <= len(program.operators)


@settings(max_examples=60)
@given(any_program, st.integers(0, 9))
def test_a_fault_of_one_operator_shrinks_to_a_few(program, position):
    culprit = program.operators[position % len(program.operators)]
    *_, last = program, *shrink(program, smaller, lambda each: culprit in each.operators)
    assert culprit in last.operators
    # A body, a write and a size that depends on data each need steps around them.
    assert len(last.operators) <= (7 if any(step.bodies for step in last.steps) else 3)


def test_shrinking_keeps_only_what_the_fault_needs():
    def has_dynamic_linear(program):
        sizes = [n for s in program.steps if s.operator == "linear" for n in s.results[0].shape]
        return not all(isinstance(size, int) for size in sizes)

    drawn = (generate(THEMES["dynamic"], str(seed)) for seed in range(200))
    program = next(p for p in drawn if has_dynamic_linear(p) and len(p.steps) > 5)
    *_, plain = shrink(program, smaller, lambda each: "linear" in each.operators)
    assert (traits(plain), plain.calls) == ({"linear"}, 1)
    *_, dynamic = shrink(program, smaller, has_dynamic_linear)
    assert (traits(dynamic), dynamic.calls) == ({"dynamic", "linear"}, 4)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (WRONG, True),
        ({"outcome": Outcome.CRASHED, "stage": "run", "exception": "SIGSEGV"}, True),
        ({"stage": "edge", "exception": "KeyError", "origin": VERIFIER}, True),
        ({"stage": "edge", "exception": "GuardOnDataDependentSymNode"}, True),
        (
            {"stage": "load", "exception": "RuntimeError", "signature": "load: RuntimeError 0x1"},
            True,
        ),
        ({"stage": "load", "signature": "load: RuntimeError aten.x 0x14"}, False),
        (REFUSED, False),
        ({"stage": "run", "stderr": "Unhandled dtype Half for add.out"}, False),
        ({"outcome": Outcome.CRASHED, "stage": "run", "stderr": "Unhandled dtype Half"}, True),
        ({"stage": "export", "exception": "GuardOnDataDependentSymNode"}, False),
        ({"stage": "eager", "exception": "RuntimeError"}, False),
        ({"outcome": Outcome.ERROR, "stage": "run"}, False),
        ({"outcome": Outcome.SKIPPED}, False),
    ],
)
def test_a_clean_refusal_is_no_fault(facts, expected):
    assert is_fault(result(**facts)) is expected


def test_one_finding_for_each_cause_and_none_for_a_refusal():
    cells = Cells(new={"gelu": WRONG, "flip": WRONG, "cumsum": REFUSED})
    assert hunt(cells) == ([["flip"], ["gelu"]], 300)


def test_kernels_that_fail_the_same_check_of_layouts_are_one_cause():
    def failure(operator, check):
        facts = {"stage": "run", "signature": f"run: RuntimeError aten.{operator} 0x12"}
        return Failure(PROGRAMS[0], result(**facts, stderr=f"Check failed ({check}(a, out)): "))

    first = failure("add", "tensors_have_same_dim_order")
    assert explains(first, failure("cat", "tensor_is_default_dim_order"))
    assert not explains(first, failure("cat", "check_cat_args"))


def test_programs_share_packs_except_those_that_have_been_seen_to_raise():
    cells = Cells(new={"relu": {"stage": "run", "signature": "run: RuntimeError aten.relu 0x12"}})
    assert hunt(cells)[0] == [["relu"]]
    later = [pack for pack, _ in cells.packs[len(cells.packs) // 2 :]]
    with_relu = [pack for pack in later if any("relu" in each.operators for each in pack)]
    assert {len(pack) for pack in with_relu} == {1}
    assert max(map(len, later)) >= 6


def test_packs_spare_attempts_in_shrinking_and_change_no_result():
    def needs_all(program):
        alone.append(program)
        return set(whole.operators) <= set(program.operators)

    def passing(programs):
        return [each for each in programs if not set(whole.operators) <= set(each.operators)]

    whole, alone = max(PROGRAMS, key=lambda program: len(program.steps)), []
    expected, without_packs = list(shrink(whole, smaller, needs_all)), len(alone)
    alone.clear()
    assert list(shrink(whole, smaller, needs_all, passing)) == expected
    assert len(alone) <= without_packs - 5


def test_a_program_that_hangs_does_not_take_the_whole_hunt():
    hang = {"outcome": Outcome.TIMEOUT, "stage": "run", "signature": "run: timeout"}
    cells, seen = Cells(new={"gelu": hang}), []
    attempt = cells.attempt
    cells.attempt = lambda *given: seen.append(attempt(*given)) or seen[-1]
    found = hunt(cells)[0]
    assert 0 < sum(each.failing for each in seen) <= 2 * len(found)


def test_a_slow_program_is_shrunk_after_the_others():
    drawn = [name for program in PROGRAMS for name in program.operators]
    early, late = sorted(["gelu", "flip"], key=drawn.index)
    found = []
    hunt(Cells(new={early: {**WRONG, "seconds": 20}, late: WRONG}), found=found)
    assert [failure.program.operators for failure in found] == [[late], [early]]


def test_against_another_pin_any_failure_counts_that_it_lacks():
    cells = Cells(new={"gelu": WRONG, "cumsum": REFUSED}, old={"gelu": WRONG})
    assert hunt(cells, against="old")[0] == [["cumsum"]]


def test_the_search_stops_when_its_time_is_up(monkeypatch):
    monkeypatch.setattr(search, "KEPT_SECONDS", 0)
    monkeypatch.setattr(search, "_alarm_in", lambda seconds: None)
    first = PROGRAMS[0].operators
    cells = Cells(new={next(name for name in first if name != "add"): WRONG})
    found, programs = hunt(cells, seconds=0)
    assert (bool(found), programs, cells.attempts) == (True, 8, 0)


@pytest.mark.parametrize("stuck", ["attempt", "confirm"])
def test_the_end_of_the_time_cuts_any_step_short_and_keeps_its_failure(monkeypatch, stuck):
    def wait(*_):
        cells.cancelled.wait(60)
        raise AssertionError("nothing ended this step")

    monkeypatch.setattr(search, "KEPT_SECONDS", 1)
    operator = next(name for name in PROGRAMS[0].operators if name != "add")
    cells, found = Cells(new={operator: WRONG}), []
    cells.confirm = wait
    setattr(cells, stuck, wait)
    assert hunt(cells, found=found, seconds=0)[1] == 8
    assert found and not any(failure.confirmed for failure in found)


def test_no_batch_begins_that_would_reach_into_the_time_kept_for_shrinking(monkeypatch):
    def screen(pin, packs):
        clock.now += 4 * sum(len(pack) for pack, _ in packs)
        return Cells.screen(cells, pin, packs)

    clock, cells, found = SimpleNamespace(now=0), Cells(new={"gelu": WRONG, "relu": WRONG}), []
    monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: clock.now))
    cells.screen = screen
    hunt(cells, found=found, seconds=600)
    small_batch = 8 * 2 * 4
    assert 0 <= 600 - search.KEPT_SECONDS - clock.now <= small_batch
    assert found and all(failure.confirmed for failure in found)


def test_an_interrupt_keeps_the_failure_that_was_being_shrunk():
    found = []
    with pytest.raises(KeyboardInterrupt):
        hunt(Cells(interrupt_at=2, new={"gelu": WRONG}), found=found)
    assert found and all("gelu" in failure.program.operators for failure in found)


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.SKIPPED, Outcome.ERROR])
def test_a_pin_that_runs_nothing_gives_no_verdict(outcome):
    broken = {"add": {**REFUSED, "outcome": outcome}}
    with pytest.raises(MachineError, match="the pin new cannot run"):
        hunt(Cells(new=broken))
    with pytest.raises(MachineError, match="the pin old cannot run"):
        hunt(Cells(new={}, old=broken), against="old")


def test_a_pin_that_broke_everything_is_a_finding_against_one_that_works():
    assert hunt(Cells(new={"add": REFUSED}, old={}), against="old")[0] == [["add"]]


def test_a_finding_never_replaces_a_file(tmp_path):
    failure = Failure(PROGRAMS[0], result(**WRONG, culprit="aten.add.Tensor in a (B)"))
    first = keep(failure, tmp_path)
    assert (first.culprit, keep(failure, tmp_path)) == ("aten.add.Tensor", first)
    (path,) = tmp_path.iterdir()
    path.write_text("my notes")
    second = keep(failure, tmp_path)
    assert (path.read_text(), second.case) == ("my notes", f"{path.stem}_2::example")


def test_a_confirmation_that_was_lost_is_no_clean_hunt():
    cells, found = Cells(new={"mul": WRONG}), []
    cells.confirm = lambda pin, wanted: [result(Outcome.ERROR, message="gone") for _ in wanted]
    with pytest.raises(MachineError, match="gone"):
        hunt(cells, found=found)
    assert found and not any(failure.confirmed for failure in found)
