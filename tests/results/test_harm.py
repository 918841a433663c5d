"""The order of harm: its properties, and what it makes of real processes and of a real pin."""

import random

import msgspec
import pytest
from msgspec.structs import replace
from support import result

from harness.probe.stages import STAGES
from harness.results.attempts import fold
from harness.results.harm import Harm, harm_of
from harness.results.record import KnownFailure, NumericError, Result
from harness.results.severity import size_of, within
from harness.results.verdicts import judge

PASS, LOWERED, SKIP = result(), result("lowered"), result("skipped", "build", "skipped")
REDNESS = {"fixed": 0, "same": 0, "changed": 0, "new": 0, "flaky": 0, "unknown": 1, "regressed": 2}
ENDINGS = {"failed": "Error", "timeout": "timeout", "crashed": "SIGSEGV"}


def stop(outcome, stage):
    return result(outcome, stage, ENDINGS[outcome])


def answer(kind="values", max_abs=0.001, non_finite=0, wrong_values=1, lost=0.001):
    error = NumericError(max_abs, 0, 1e-4, 1e-4, non_finite, wrong_values, lost, max_abs)
    return result("failed", "compare", kind, error=error, digests={"outputs": repr(error)})


def any_attempt(draw):
    loud = stop(draw.choice([*ENDINGS]), draw.choice(STAGES[:-1]))
    silent = answer(
        draw.choice(["values", "values", "dtype"]),
        draw.choice([0, 0.001, 0.005, 1]),
        draw.choice([0, 0, 1, 50]),
        draw.choice([1, 5]),
        draw.choice([0.001, 0.2, 1]),
    )
    return draw.choice([PASS, PASS, SKIP, loud, loud, silent, silent, silent])


def any_attempts(draw):
    kinds = [any_attempt(draw) for _ in range(draw.choice([1, 1, 2, 3]))]
    return draw.choices(kinds, k=draw.choice([1, 3, 7]))


def worse_than(attempt):
    """Yield attempts that are worse in one respect, and better in none."""
    if attempt is PASS:
        yield from (LOWERED, SKIP, stop("failed", "run"), stop("crashed", "edge"), answer())
    elif attempt is SKIP:
        yield from (*(stop(outcome, "run") for outcome in ENDINGS), answer())
    elif error := attempt.error:
        yield replace(attempt, error=replace(error, max_abs=error.max_abs * 4 + 0.001))
        yield replace(attempt, error=replace(error, non_finite=error.non_finite * 4 + 1))
        yield replace(attempt, error=replace(error, wrong_values=error.wrong_values + 1))
        yield replace(attempt, error=replace(error, lost=error.lost + 0.2))
        yield result("failed", "compare", "type", error=error)
    else:
        outcomes = [*ENDINGS]
        for outcome in outcomes[outcomes.index(attempt.outcome) + 1 :]:
            yield stop(outcome, attempt.stage)
        yield stop(attempt.outcome, STAGES[max(STAGES.index(attempt.stage) - 1, 0)])


@pytest.mark.parametrize("seed", range(4))
def test_making_a_candidate_worse_never_makes_its_verdict_better(seed):
    draw, met = random.Random(seed), set()
    for _ in range(500):
        baseline, attempts = fold(any_attempts(draw)), any_attempts(draw)
        verdict = judge(baseline, fold(attempts))
        met.add(verdict)
        assert REDNESS[judge(baseline, baseline)] == 0
        chosen = draw.choice(attempts)
        hangs = any(attempt.outcome == "timeout" for attempt in baseline.attempts)
        for worse in worse_than(chosen):
            if hangs and (chosen.outcome, worse.outcome) == ("failed", "timeout"):
                continue  # Two hangs are alike at any stage, so this step gives up an early stage.
            candidate = fold([worse if each is chosen else each for each in attempts])
            assert REDNESS[judge(baseline, candidate)] >= REDNESS[verdict], (chosen, worse)
    assert met == REDNESS.keys()


def test_a_fold_shows_its_most_harmful_attempt_and_an_entry_excuses_what_it_recorded():
    draw = random.Random(0)
    for _ in range(500):
        attempts = any_attempts(draw)
        cell = fold(attempts)
        most = max(map(harm_of, attempts))
        assert harm_of(cell) is most
        assert cell.signature in {each.signature for each in attempts if harm_of(each) is most}
        if most > Harm.CRASH:
            sizes = size_of(cell, cell.signature)
            entry = KnownFailure(case="*", signature=cell.signature, reason="r", **sizes)
            assert within(entry, cell.signature, cell, None)


def test_stray_memory_against_itself_hardly_ever_blocks():
    draw = random.Random(0)

    def stray():
        return answer(max_abs=10 ** draw.uniform(0, 38), non_finite=draw.random() < 0.3, lost=1)

    def bump():
        old, new = ([stray() for _ in range(21)] for _ in "ab")
        verdicts = (judge(fold(old[:n]), fold(new[:n])) for n in (3, 7, 14, 21))
        return next((verdict for verdict in verdicts if verdict != "unknown"), "unknown")

    assert sum(bump() != "same" for _ in range(500)) <= 1


# Each case's program does the first thing on the old torch, and the second on the new one.
SUITE = """
import random, signal

def jitter(x):
    return x + 0.001 * (1 + random.SystemRandom().random())

def fail(x):
    raise RuntimeError("no kernel")

ON_CANDIDATE = torch.export.GUARDS_CONVERSIONS
NAN = float("nan")
WAYS = {
    "one_of_five": lambda x: 0.0 if x == 4 else x,
    "zeros": lambda x: 0.0,
    "off": lambda x: x + 0.001,
    "far_off": lambda x: x * 0.8,
    "none": lambda x: None,
    "int": int,
    "nan": lambda x: NAN,
    "jitter": jitter,
    "raises": fail,
    "hangs": lambda x: time.sleep(600),
    "crashes": lambda x: os.kill(os.getpid(), signal.SIGSEGV),
}

class Faulty(Ops):
    def __init__(self, way):
        self.ops, self.way = ("add",), way

    def on_device(self, x):
        return WAYS[self.way](x + 1)

def define(old, new):
    def build():
        way = new if ON_CANDIDATE else old
        if way == "skipped":
            skip("not yet")
        return Example(Faulty(way), (1.0,), more_args=[(2.0,), (3.0,), (4.0,), (5.0,)])

    build.__name__ = build.__qualname__ = f"{old}_to_{new}"
    case(build)

@case
def add():
    return Example(Ops("add"), (1.0,))
"""
WORSE = [
    *[("one_of_five", "zeros"), ("off", "none"), ("int", "nan"), ("jitter", "nan")],
    *[("far_off", "zeros"), ("int", "zeros"), ("jitter", "zeros")],
    *[("skipped", "crashes"), ("skipped", "off")],
]


def verdicts(project, pairs, *options, code):
    project.suite(SUITE + "".join(f"define{pair}\n" for pair in pairs))
    done = project.harness("bump", "torch=10.2.0", "-n1", *options, code=code)
    return {pair: done.cell("_to_".join(pair), "candidate")["verdict"] for pair in pairs}


def test_a_failure_that_does_more_harm_has_regressed(project):
    assert verdicts(project, WORSE, code=1) == dict.fromkeys(WORSE, "regressed")


def test_an_error_that_becomes_a_hang_has_regressed(project):
    pair = ("raises", "hangs")
    assert verdicts(project, [pair], "--timeout=5", code=1) == {pair: "regressed"}


def test_a_failure_that_does_less_harm_or_the_same_lands(project):
    better = [(new, old) for old, new in WORSE]
    better.remove(("zeros", "int"))  # The values improve, but the type is newly wrong.
    verdicts(project, [*better, ("jitter", "jitter"), ("skipped", "raises")], code=0)


LUCK = """
class Unlucky(Ops):
    def on_device(self, x):
        if ON_CANDIDATE:
            raise RuntimeError("no luck")
        with open(os.environ["TALLY"], "a") as tally:
            tally.write(".")
            if tally.tell() % 7 not in (2, 5):
                raise RuntimeError("no luck")
        return x + 1

@case
def unlucky():
    return Example(Unlucky("add"), (1.0,))
"""


@pytest.mark.parametrize(
    ("options", "passes", "attempts"), [([], 6, 21), (["--retries=0", "--repeat=3"], 1, 3)]
)
def test_a_cell_that_may_have_stopped_passing_is_undecided(
    project, tmp_path, options, passes, attempts
):
    project.variables["TALLY"] = str(tmp_path / "tally")
    project.suite(SUITE + LUCK)
    done = project.harness("bump", "torch=10.2.0", "-n1", *options, code=3)
    assert done.cell("unlucky", "candidate")["verdict"] == "unknown"
    counts = f"{passes} of {attempts} attempts on the baseline and 0 of {attempts} here"
    assert counts in " ".join(done.out.split())


def test_a_known_failure_without_max_error_excuses_only_a_moderate_error(project):
    def run(way, code):
        project.suite(SUITE + f"define({way!r}, '')\n")
        return " ".join(project.harness("run", "--retries=0", code=code).out.split())

    project.write(
        "known-failures.toml",
        '[[failure]]\ncase = "cases::*_to_"\nsignature = "compare: values"\nreason = "r"\n',
    )
    assert "has no max_error" in run("nan", 1)
    assert "over half the size of the right answer" in run("one_of_five", 1)
    run("off", 0)
    assert "1 updated" in project.harness("accept", "--snapshots=none", code=0).out
    assert "max_error = 0.001" in project.read("known-failures.toml")
    assert "records a much smaller error" in run("far_off", 1)


REAL = """
import torch
from harness import Example, case

def one_element(y):
    return y + torch.tensor([0.0, 0.0, 0.0, 100.0])

WAYS = {
    "one_call": lambda y: torch.where(y.sum() > 35, 0.0, y),
    "one_element": one_element,
    "zeros": lambda y: y * 0,
    "double": lambda y: y.double(),
    "nan": lambda y: y * float("nan"),
}

class Faulty(torch.nn.Module):
    def __init__(self, way):
        super().__init__()
        self.way = way

    def forward(self, x):
        return WAYS[self.way](x + 1) if torch.compiler.is_exporting() else x + 1

@case(way=list(WAYS))
def program(way):
    first, *more = [(torch.arange(4.0) + 2 * call,) for call in range(5)]
    return Example(Faulty(way), first, more_args=more)
"""


@pytest.mark.real
def test_wrong_tensors_are_ordered_on_a_real_pin(real_project):
    real_project.pins(stable=("2.15.0", "1.6.0"))
    real_project.write("suites/cases.py", REAL)
    done = real_project.harness("run", "--retries=0", "-n1", code=1)
    cells = {
        cell.case.removeprefix("cases::program[")[:-1]: cell
        for cell in msgspec.convert(done.record["results"], list[Result])
    }
    assert (cells["one_call"].error.wrong_values, cells["zeros"].error.lost) == (1, 5)
    pairs = [
        ("one_call", "zeros"),
        ("one_element", "zeros"),
        ("double", "nan"),
        ("double", "zeros"),
    ]
    for better, worse in pairs:
        assert judge(cells[better], cells[worse]) == "regressed", better
    for worse, better in [("zeros", "one_call"), ("nan", "double"), ("nan", "zeros")]:
        assert judge(cells[worse], cells[better]) != "regressed", worse
