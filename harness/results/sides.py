"""Whether a regression came with the file or with the runtime."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.probe.authoring.shipped import SHIPPED
from harness.results.record import Outcome, Result, Side, Verdict
from harness.results.replays import is_replayed

_WITH_A_FILE = ("load", "run", "compare")


class Exchange(NamedTuple):
    """The `result` of one pin's file on the other pin, whose runtime may be the `older` one."""

    result: Result | None
    older: bool


def shows_late(result: Result) -> bool:
    return result.failing and result.stage in _WITH_A_FILE and not result.only_drift


def runs_the_same_file(result: Result) -> bool:
    """Say whether a cell ran the very file that the baseline did."""
    return is_replayed(result.flow) or result.flow == SHIPPED


def find_side(baseline: Result, regressed: Result, old_file: Exchange, new_file: Exchange) -> Side:
    """Each exchange differs from either pin in one thing, so one that has a result is enough.

    `both` is where each side breaks it alone, or where it takes the two together.
    """
    old, new = (_shows(regressed, baseline, each) for each in (old_file, new_file))
    runtime, lowering = old is True or new is False, new is True or old is False
    if runtime and lowering:
        return "both"
    return "runtime" if runtime else "lowering" if lowering else "unknown"


def side_of_cause(members: Sequence[Result]) -> Side | None:
    """A cause that shows before `load` has no file, and so no side."""
    late = list(filter(shows_late, members))
    told = {
        "runtime" if r.verdict is Verdict.REGRESSED and runs_the_same_file(r) else r.side
        for r in late
    }
    sides: list[Side] = [side for side in ("lowering", "runtime", "both") if side in told]
    return "both" if len(sides) > 1 else sides[0] if sides else "unknown" if late else None


def _shows(regressed: Result, baseline: Result, exchange: Exchange) -> bool | None:
    """Say whether an exchange shows the regression, or None where it is no evidence."""
    result = exchange.result
    if result is None or (exchange.older and result.stage == "load"):
        return None
    if result.signature == regressed.signature:
        return True
    if result.outcome is regressed.outcome is Outcome.CRASHED and result.stage == regressed.stage:
        return True  # Damaged memory does not always end in the same signal.
    return (
        False
        if result.outcome is Outcome.PASSED or result.signature == baseline.signature
        else None
    )
