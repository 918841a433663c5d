"""Judge the cells in which one pin ran a file that another pin made."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from harness.probe.authoring.shipped import SHIPPED
from harness.results.record import (
    Outcome,
    PinRecord,
    Promise,
    Record,
    Replay,
    Result,
    Side,
    Verdict,
)
from harness.results.wording import plural

# The last minor release of each major version of executorch that has had a successor.
_LAST_MINOR = {0: 7}
# These stand for core operators in the edge dialect, or are removed before the file is written.
_NOT_CUSTOM = ("dim_order_ops.", "executorch_prim.", "aten._assert_", "aten.sym_constrain_range")
_PROMISES: dict[Promise, str] = {
    "within": (
        "is within upstream's promise, that a .pte file runs on the next minor release if it "
        "has only core ATen operators and was made without experimental or deprecated APIs"
    ),
    "beyond": "is beyond upstream's promise, that a .pte file runs on the next minor release",
    "none": "has no promise from upstream that a saved file still loads",
    "older": "is a move to an older runtime, which upstream does not support; it blocks nothing",
}

_WITH_A_FILE = ("load", "run", "compare")


def replayed_flow(flow: str, maker: str) -> str:
    """Give the flow name of a cell that runs the file made on pin `maker`: FLOW@MAKER."""
    return f"{flow}@{maker}"


def is_replayed(flow: str) -> bool:
    return "@" in flow


def lowering_flow(flow: str) -> str:
    """Give a flow's name without the `@PIN` that marks a replay."""
    return flow.partition("@")[0]


def runtime_package(flow: str, maker: PinRecord) -> str:
    """Name the package that loads the file which a flow made on the pin `maker`."""
    return maker.runtimes.get(lowering_flow(flow), "executorch")


def promise(flow: str, maker: PinRecord, runner: PinRecord) -> Promise:
    """Say what upstream promises of a file from one pin on the runtime of another."""
    package = runtime_package(flow, maker)
    made, runs = (_release(_version(pin, package)) for pin in (maker, runner))
    if runs < made:
        return "older"
    if package != "executorch":
        return "none"
    major, minor, _ = made
    following = (major + 1, 0) if _LAST_MINOR.get(major) == minor else (major, minor + 1)
    return "within" if runs[:2] in (made[:2], following) else "beyond"


def judged_replay(result: Result, baseline: str, pins: Mapping[str, PinRecord]) -> Result:
    """Give a replayed cell its verdict. Its file passed on the baseline, so it must pass here."""
    if result.outcome in (Outcome.PASSED, Outcome.ERROR):
        passed = result.outcome is Outcome.PASSED
        return replace(result, verdict=Verdict.SAME if passed else Verdict.UNKNOWN)
    replay = _replay([result], baseline, pins)
    if replay.promise == "older":
        return replace(result, verdict=Verdict.CHANGED, older_runtime=True)
    said = promised(replay)
    if replay.promise == "within" and (outside := _outside_core_aten(result, pins[baseline])):
        said = f"upstream promises nothing for it, because {outside[0]} is not in core ATen"
    why = f"the file was made on {baseline}, and passes there; {said}"
    return replace(result, verdict=Verdict.REGRESSED, regression=why)


def find_replays(record: Record) -> list[Replay]:
    """Count how the baseline's files fared, for each other pin and runtime package."""
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in record.results:
        if is_replayed(result.flow) and result.pin != record.baseline:
            groups[result.pin, runtime_package(result.flow, record.pins[record.baseline])].append(
                result
            )
    return [_replay(results, record.baseline, record.pins) for results in groups.values()]


def notes_if_nothing_replayed(record: Record) -> list[str]:
    """Say why a replay that was asked for ran no file. A lone shard cannot tell."""
    replayed = any(is_replayed(result.flow) for result in record.results)
    if not record.settings.replay or replayed or record.not_run or record.shard:
        return []
    others = any(name != record.baseline and not pin.error for name, pin in record.pins.items())
    why = "no cell passed on the baseline in a flow that writes a file"
    return [f"nothing was replayed: {why if others else 'there is no other pin'}"]


def promised(replay: Replay) -> str:
    """Say in words whether upstream promises that a replay's files still run."""
    return f"{replay.package} {replay.made_with} to {replay.run_with} {_PROMISES[replay.promise]}"


def summary(record: Record, replay: Replay) -> str:
    files = f"{replay.passed:,} of {plural(replay.files, 'file')} from {record.baseline}"
    return f"{files} passed on {replay.pin}; {promised(replay)}"


def _outside_core_aten(result: Result, maker: PinRecord) -> list[str]:
    """Name the operators that a file leaves to the runtime's kernels, and that are not core."""
    core = set(maker.core_operators)
    return [
        name
        for name in result.operators.get("edge", ())
        if core and name.count(".") == 2 and not name.startswith(_NOT_CUSTOM)
        if core.isdisjoint((name, name.replace("_copy.", ".")))  # Edge makes a view a copy.
    ]


def _replay(results: list[Result], baseline: str, pins: Mapping[str, PinRecord]) -> Replay:
    first = results[0]
    maker, runner = pins[baseline], pins[first.pin]
    package = runtime_package(first.flow, maker)
    return Replay(
        pin=first.pin,
        package=package,
        made_with=_version(maker, package),
        run_with=_version(runner, package),
        promise=promise(first.flow, maker, runner),
        files=len(results),
        passed=sum(result.outcome is Outcome.PASSED for result in results),
        regressed=sum(result.verdict is Verdict.REGRESSED for result in results),
    )


def _version(pin: PinRecord, package: str) -> str:
    return pin.loaded.get(package, pin.packages.get(package, "?"))


def _release(version: str) -> tuple[int, int, int]:
    """Give a version's first three numbers, so that a nightly counts as its coming release."""
    major, minor, patch, *_ = [*map(int, re.findall(r"\d+", version)), 0, 0, 0]
    return major, minor, patch


class Exchange(NamedTuple):
    """The result of running one pin's file on the other pin, whose runtime may be `older`."""

    result: Result | None
    older: bool


def fails_after_lowering(result: Result) -> bool:
    """Say whether a cell failed in loading, running or comparing its program."""
    return result.failing and result.stage in _WITH_A_FILE and not result.only_drift


def find_side(baseline: Result, regressed: Result, old_file: Exchange, new_file: Exchange) -> Side:
    """Say whether lowering or the runtime regressed, from running each pin's file on the other.

    Each exchange differs from either pin in one thing, so one that has a result is enough. "both"
    means that each side breaks it alone, or that it takes the two together.
    """
    old, new = (_exchange_shows(regressed, baseline, each) for each in (old_file, new_file))
    runtime, lowering = old is True or new is False, new is True or old is False
    if runtime and lowering:
        return "both"
    return "runtime" if runtime else "lowering" if lowering else "unknown"


def side_of_cause(members: Sequence[Result]) -> Side | None:
    """Give the side at fault in a cause's cells, or None if they fail before a file is written."""
    late = list(filter(fails_after_lowering, members))
    told = {
        # A replayed or shipped cell ran the very file that the baseline did.
        "runtime"
        if r.verdict is Verdict.REGRESSED and (is_replayed(r.flow) or r.flow == SHIPPED)
        else r.side
        for r in late
    }
    sides: list[Side] = [side for side in ("lowering", "runtime", "both") if side in told]
    return "both" if len(sides) > 1 else sides[0] if sides else "unknown" if late else None


def _exchange_shows(regressed: Result, baseline: Result, exchange: Exchange) -> bool | None:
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
