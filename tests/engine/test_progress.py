"""What a run says while it goes on: one count, the time left, and causes as they are confirmed."""

import re

import pytest
from support import result

from harness.cli.live import Lines, describe
from harness.diagnose.bump.candidate import make_candidate
from harness.diagnose.bump.main import bump
from harness.engine.forecast import Forecast, Kind
from harness.engine.jobs import Attempted
from harness.engine.ledger import Ledger, Policy
from harness.engine.news import News
from harness.engine.session import start_session
from harness.pins.file import load_project
from harness.plan.cells import Cell
from harness.plan.options import Options
from harness.progress import Progress, Standing
from harness.results.record import Verdict
from harness.results.verdicts import judge

CHEAP, DEAR = Kind("s", "portable", 1), Kind("s", "xnnpack", 3)
BUMP = Policy(
    baseline="a", comparing=True, blocks=lambda old, new: judge(old, new) is Verdict.REGRESSED
)


class Heard(Progress):
    def __init__(self):
        self.lines = []

    def say(self, line):
        self.lines.append(line)


@pytest.mark.parametrize("workers", [1, 4])
def test_the_time_left_covers_waves_that_have_not_begun(workers):
    """The dear cells cost 4 s, and not the 3 s that their weight suggests."""
    forecast, now = Forecast(), 500.0
    forecast.left.update({CHEAP: 1000, DEAR: 1000})
    estimates = {}
    for number, (kind, seconds) in enumerate([(CHEAP, 1)] * 1000 + [(DEAR, 4)] * 1000, 1):
        now += seconds / workers
        forecast.spend(seconds, now, kind)
        estimates[number] = forecast.seconds_left(now)
    assert estimates[5] is None
    assert estimates[500] == pytest.approx((500 + 3000) / workers, rel=0.02)
    assert estimates[1500] == pytest.approx(2000 / workers, rel=0.02)
    assert estimates[2000] == 0


def test_a_few_whole_models_do_not_set_the_time_of_thousands_of_small_cells():
    model = Kind("models", "portable", 1)
    forecast, now = Forecast(), 0.0
    forecast.left.update({model: 20, CHEAP: 1000, DEAR: 1000})
    estimates = {}
    for number, (kind, seconds) in enumerate([(model, 60)] * 20 + [(CHEAP, 1)] * 20, 1):
        now += seconds
        forecast.spend(seconds, now, kind)
        estimates[number] = forecast.seconds_left(now)
    assert estimates[20] is None
    assert estimates[40] == pytest.approx(980 + 3000)


def test_a_log_hears_of_a_long_install_and_of_a_slow_attempt(capsys):
    now = [0.0]
    lines = Lines(lambda: now[0])

    def wait(seconds):
        for _ in range(seconds):
            now[0] += 1
            lines.tick()

    with lines.task("a: installing torch"):
        wait(15)
    wait(30)
    with lines.counting(Standing("running", 0, 20_000)):
        lines.advance(Standing("running", 1200, 20_000, "3 regressed", "xnnpack on b", 700))
        wait(25)
        assert capsys.readouterr().err.splitlines() == [
            "a: installing torch",
            "a: installing torch (10 s so far)",
            "running: 0/20,000",
            "running: 1,200/20,000, 3 regressed, about 12 min left (xnnpack on b)",
        ]
        wait(3600)
    assert 60 <= len(capsys.readouterr().err.splitlines()) < 80


def test_only_a_regression_that_holds_up_is_confirmed_and_the_lines_are_few():
    heard, ledger = Heard(), Ledger([Cell(result(pin="b").id, None, None)], BUMP, 1, packs=False)
    news = News(heard, ledger, retries=2)

    def see(*attempts):
        ledger.attempts.pop(attempts[0].id, None)
        for attempt in attempts:
            ledger.add(Attempted(attempt))
        news.look_at(attempts[0].id, early=True)

    for pin in "ab":
        see(*[result("failed", "edge", "Shared", pin=pin, case="s::old")] * 3)
    see(result())
    see(*[result("failed", "run", "Luck", pin="b")] * 3)
    see(result(), *[result("failed", "run", "Luck")] * 2)
    assert (heard.lines, news.tally()) == (["suspected: run: Luck, e.g. s::c (portable, b)"], "")

    for n in range(300):
        see(*[result(case=f"s::{n}")] * 3)
        wrong = result(
            "failed", "compare", "values", pin="b", case=f"s::{n}", culprit=f"op.n{n // 3}"
        )
        see(*[wrong] * 3)
    assert heard.lines[1:3] == [
        "confirmed: compare: values at op.n0, e.g. s::0 (portable, b)",
        "confirmed: compare: values at op.n1, e.g. s::3 (portable, b)",
    ]
    assert (len(heard.lines), news.tally()) == (22, "300 regressed")


def test_a_long_bump_keeps_one_count_and_confirms_a_cause_before_its_last_wave(
    project, monkeypatch
):
    class Counted(Heard):
        def advance(self, standing):
            self.lines.append(describe(standing))

    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    for module in ("tracker", "next_attempts"):
        monkeypatch.setattr(f"harness.engine.{module}.MANY_LEFT", 0)
    # With so low a --maxfail the cases are dealt into two rounds, and the first has one cause.
    monkeypatch.setattr("harness.engine.packs.dealing._CASES_FOR_EACH_REGRESSION", 0.1)
    project.suite("@case(n=range(3))\ndef convert(n): return Example(Ops('_to_copy'), (1.0,))")
    heard, pins = Counted(), load_project(project.folder / "pins.toml")
    with start_session(pins, Options(workers=1, maxfail=10), heard) as session:
        assert bump(session, make_candidate(session, ["torch=10.2.0"], None)).exit_code == 1

    said = "\n".join(heard.lines)
    assert re.findall(r"running: (\d)/6", said) == list("123456"), said
    guard = "edge: SpecViolationError aten._assert_tensor_metadata"
    assert said.count("confirmed: ") == said.count("suspected: ") == 1
    marks = [f"suspected: {guard}", f"confirmed: {guard}", "running: 3/6", "6/6, 3 regressed"]
    assert sorted(marks, key=said.index) == marks, said
