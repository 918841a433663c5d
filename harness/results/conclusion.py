"""The exit code and the verdict line of an assessed record. Green needs evidence."""

from collections import Counter

from harness.probe.stages import BUILDING
from harness.results import budget_use
from harness.results.causes import blocks, status
from harness.results.coverage import core_operators
from harness.results.record import WHOLE_SUITE, Outcome, Record, Result, Status, Verdict
from harness.results.replays import is_replayed
from harness.results.unsuited import cases_without_a_flow, idle_flows
from harness.results.wording import plural


def conclude(record: Record) -> tuple[int, str]:
    bump = record.command == "bump"
    statuses = Counter(status(record, result) for result in record.results)
    faults, doubts, caveats = _faults(record, statuses), _doubts(record), _caveats(record, statuses)
    if faults:
        parts = [*faults, *doubts, *caveats, *_evidence(record)]
        return 1, f"{'Cannot land' if bump else 'Failed'}: {'; '.join(parts)}"
    if doubts:
        return 3, f"Could not tell: {'; '.join(doubts + caveats)}"
    if bump:
        verdicts = Counter(result.verdict for result in record.results if result.verdict)
        extras = {
            "fixed": verdicts[Verdict.FIXED],
            "already failing": statuses[Status.ALREADY_FAILING],
            "flaky on the baseline": verdicts[Verdict.FLAKY],
            "new": verdicts[Verdict.NEW],
            "skipped": sum(
                r.outcome is Outcome.SKIPPED and r.verdict in (Verdict.SAME, Verdict.CHANGED)
                for r in record.results
            ),
        }
        none = "no unwaived regression" if statuses[Status.WAIVED] else "no regression"
        start = f"Can land: {none} in {plural(verdicts.total(), 'cell')}"
    else:
        outcomes = Counter(result.outcome for result in record.results)
        extras = {"known to fail": statuses[Status.KNOWN], "skipped": outcomes[Outcome.SKIPPED]}
        start = f"Passed: {plural(outcomes[Outcome.PASSED], 'cell')}"
    counts = ", ".join([start, *(f"{n:,} {what}" for what, n in extras.items() if n)])
    return 0, "; ".join([counts, *caveats, *_evidence(record)])


def _faults(record: Record, statuses: Counter[Status | None]) -> list[str]:
    found = []
    if cells := sum(number for meaning, number in statuses.items() if blocks(record, meaning)):
        causes = plural(sum(blocks(record, cause.status) for cause in record.causes), "cause")
        what = plural(cells, "regression" if record.command == "bump" else "unlisted failure")
        found.append(f"{what} from {causes}")
    if record.not_run:
        found.append(f"stopped at --maxfail, with {plural(len(record.not_run), 'cell')} not run")
    if record.stale:
        found.append(
            f"{plural(len(record.stale), 'stale entry', 'stale entries')} in known-failures.toml"
        )
    if changed := sum(bool(result.snapshot_diff) for result in record.results):
        found.append(plural(changed, "changed snapshot"))
    return found


def _caveats(record: Record, statuses: Counter[Status | None]) -> list[str]:
    """Say what a reader has to know, although it decides nothing."""
    found = []
    if waived := statuses[Status.WAIVED]:
        found.append(f"{plural(waived, 'regression')} waived")
    if record.command == "bump":
        lost = sum(
            r.verdict is Verdict.FLAKY and r.failing and r.outcome is not Outcome.FLAKY
            for r in record.results
        )
        if lost:
            found.append(f"{plural(lost, 'cell')} passed at times on the baseline, and never here")
        if new := sum(r.verdict is Verdict.NEW and r.failing for r in record.results):
            found.append(f"{plural(new, 'new cell')} failed")
    if older := statuses[Status.OLDER_RUNTIME]:
        found.append(f"{plural(older, 'replayed file')} did not pass on an older runtime")
    if untaken := cases_without_a_flow(record):
        found.append(f"{plural(len(untaken), 'case')} suited none of the flows")
    if record.stale_waivers:
        found.append(plural(len(record.stale_waivers), "stale waiver"))
    if record.bump and record.bump.native_untested:
        found.append(
            f"{plural(record.bump.native_untested, 'native file')} changed but went untested"
        )
    found += budget_use.caveats(record)
    return found


def _evidence(record: Record) -> list[str]:
    """Say what a bump compared."""
    if record.command != "bump" or not record.coverage:
        return []
    flows = ", ".join(f"{each.cells:,} in {flow}" for flow, each in record.coverage.items())
    found = [f"passed on both pins: {flows}"]
    if core := core_operators(record):
        passed = core & {name for each in record.coverage.values() for name in each.passed}
        unreached = core.intersection(*(each.unreached for each in record.coverage.values()))
        share = f"{len(passed):,} of {len(core):,}"
        found.append(f"{share} core operators passed, {len(unreached):,} not reached")
    return found


def _doubts(record: Record) -> list[str]:
    bump = record.command == "bump"
    broken = [name for name, pin in record.pins.items() if pin.error]
    found = [f"pin {name} could not be set up" for name in broken]
    if record.bump and record.bump.same_code:
        found.append("the candidate runs the same code as the baseline")
    errors = [r for r in record.results if r.outcome is Outcome.ERROR and r.pin not in broken]
    if errors:
        found.append(f"{plural(len(errors), 'cell')} without a result")
    unlisted = {r.suite for r in record.results if r.failing and r.case.endswith(WHOLE_SUITE)}
    if bump:  # Whether those failures were there before, nobody measured.
        blind = record.pins[record.baseline].unlisted
        candidates = (r for r in record.results if r.pin != record.baseline)
        unlisted |= {r.suite for r in candidates if r.failing and r.suite in blind}
    found += [f"suite {suite} does not import" for suite in sorted(unlisted)]
    uncollected = [f"{file} does not collect" for file in _uncollected(record)] if bump else []
    if found or record.not_run:  # Either explains why something has no pass.
        return found + uncollected
    return _never_tested(record) + uncollected or [
        *_flows_without_a_pass(record),
        *budget_use.doubts(record),
    ]


def _never_tested(record: Record) -> list[str]:
    tested = [result for result in record.results if _got_past_eager(result)]
    pins = {result.pin for result in tested}
    if untested := [name for name in record.pins if name not in pins]:
        return [f"nothing got past eager on {', '.join(untested)}"]
    # Such as a user's flow whose file does not import.
    idle = {r.flow for r in record.results if r.failing} - {result.flow for result in tested}
    return [f"nothing got past eager in flow {flow}" for flow in sorted(idle)]


def _flows_without_a_pass(record: Record) -> list[str]:
    """A failure that both pins share hides every stage after it."""
    if record.command != "bump":
        return []
    candidates = [result for result in record.results if result.pin != record.baseline]
    passing = {result.flow for result in candidates if result.outcome is Outcome.PASSED}
    flows = dict.fromkeys(r.flow for r in record.results if not is_replayed(r.flow))
    settled = passing | idle_flows(record)
    return [f"no cell passed in flow {flow}" for flow in flows if flow not in settled]


def _uncollected(record: Record) -> list[str]:
    """Name the test files that the baseline could not collect, and that fail on the candidate."""
    failing = [r for r in record.results if r.flow == "pytest" and r.failing]
    # Such a file is one cell, whose id names no test in it.
    unread = [r.case for r in failing if r.pin == record.baseline and r.case.count("::") == 1]
    others = [f"{r.case}::" for r in failing if r.pin != record.baseline]
    return [
        file
        for file in unread
        if not file.endswith(WHOLE_SUITE)
        and any(case.startswith((f"{file}::", f"{file}/")) for case in others)
    ]


def _got_past_eager(result: Result) -> bool:
    if result.outcome in (Outcome.PASSED, Outcome.FLAKY):
        return True
    return result.failing and result.stage not in BUILDING
