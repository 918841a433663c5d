"""Judge the cells in which one pin ran the file that the baseline made."""

import re
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from harness.probe.flows.registry import definitions
from harness.results.record import Outcome, PinRecord, Promise, Record, Replay, Result, Verdict
from harness.results.wording import plural

# The last minor release of each major version of executorch that has had a successor.
_LAST_MINOR = {0: 7}
_PROMISES: dict[Promise, str] = {
    "within": "is within upstream's promise, that a .pte file runs on the next minor release",
    "beyond": "is beyond upstream's promise, that a .pte file runs on the next minor release",
    "none": "has no promise from upstream that a saved file still loads",
    "older": "goes back to an older runtime, which upstream does not promise; that blocks nothing",
}


def replayed_flow(flow: str, maker: str) -> str:
    return f"{flow}@{maker}"


def is_replayed(flow: str) -> bool:
    return "@" in flow and lowering_flow(flow) in definitions()


def lowering_flow(flow: str) -> str:
    """Give the flow that made a replayed cell's file. Any other flow is its own."""
    return flow.partition("@")[0]


def runtime_package(flow: str) -> str | None:
    """Name the package that loads a flow's file, or give None for a flow that keeps none."""
    definition = definitions().get(lowering_flow(flow))
    return definition.runtime if definition and definition.store else None


def promise(flow: str, maker: PinRecord, runner: PinRecord) -> Promise:
    """Say what upstream promises of a file from one pin on the runtime of another."""
    package = str(runtime_package(flow))
    made, runs = (_release(pin.loaded.get(package, "")) for pin in (maker, runner))
    if runs < made:
        return "older"
    if package != "executorch":
        return "none"
    major, minor, _ = made
    following = (major + 1, 0) if _LAST_MINOR.get(major) == minor else (major, minor + 1)
    return "within" if runs[:2] in (made[:2], following) else "beyond"


def judged_replay(result: Result, baseline: str, pins: Mapping[str, PinRecord]) -> Result:
    """Only a file that passed on the baseline is replayed, so anything but a pass is news."""
    if result.outcome in (Outcome.PASSED, Outcome.ERROR):
        passed = result.outcome is Outcome.PASSED
        return replace(result, verdict=Verdict.SAME if passed else Verdict.UNKNOWN)
    replay = _replay([result], baseline, pins)
    if replay.promise == "older":
        return replace(result, verdict=Verdict.CHANGED, older_runtime=True)
    why = f"the file was made on {baseline}, and passes there; {promised(replay)}"
    return replace(result, verdict=Verdict.REGRESSED, regression=why)


def find_replays(record: Record) -> list[Replay]:
    groups: dict[tuple[str, str | None], list[Result]] = defaultdict(list)
    for result in record.results:
        if is_replayed(result.flow) and result.pin != record.baseline:
            groups[result.pin, runtime_package(result.flow)].append(result)
    return [_replay(results, record.baseline, record.pins) for results in groups.values()]


def nothing_replayed(has_other_pin: bool) -> str:
    why = "no cell passed on the baseline in a flow that writes a file"
    return f"nothing was replayed: {why if has_other_pin else 'there is no other pin'}"


def promised(replay: Replay) -> str:
    return f"{replay.package} {replay.made_with} to {replay.run_with} {_PROMISES[replay.promise]}"


def summary(record: Record, replay: Replay) -> str:
    files = f"{replay.passed:,} of {plural(replay.files, 'file')} from {record.baseline}"
    return f"{files} passed on {replay.pin}; {promised(replay)}"


def _replay(results: list[Result], baseline: str, pins: Mapping[str, PinRecord]) -> Replay:
    first, package = results[0], str(runtime_package(results[0].flow))
    maker, runner = pins[baseline], pins[first.pin]
    return Replay(
        pin=first.pin,
        package=package,
        made_with=maker.loaded.get(package, "?"),
        run_with=runner.loaded.get(package, "?"),
        promise=promise(first.flow, maker, runner),
        files=len(results),
        passed=sum(result.outcome is Outcome.PASSED for result in results),
        regressed=sum(result.verdict is Verdict.REGRESSED for result in results),
    )


def _release(version: str) -> tuple[int, int, int]:
    """A nightly counts as the release that it leads to."""
    major, minor, patch, *_ = [*map(int, re.findall(r"\d+", version)), 0, 0, 0]
    return major, minor, patch
