"""From what a run measured to everything that follows from it, down to the exit code."""

from collections import Counter

from msgspec.structs import replace

from harness.results.causes import find_causes, status
from harness.results.changes import find_changes, package_changes
from harness.results.known import KnownFailures, find_stale
from harness.results.record import WHOLE_SUITE, Outcome, Record, Result, Status, Verdict
from harness.results.stability import with_stability
from harness.results.verdicts import judge


def assess(record: Record) -> Record:
    """Fill in verdicts, known failures, stability, causes, changes and the conclusion."""
    known = KnownFailures(record.known_failures, record.pins)
    baseline = {(r.case, r.flow): r for r in record.results if r.pin == record.baseline}
    results, pairs = [], []
    by_pin: dict[str, list[Result]] = {name: [] for name in record.pins}
    for result in record.results:
        verdict = None
        if result.pin != record.baseline:
            before = baseline.get((result.case, result.flow))
            verdict = judge(before, result)
            pairs += [(before, result)] if before else []
        results.append(replace(result, verdict=verdict, known=known.reason(result)))
        by_pin[result.pin].append(result)

    packages = record.pins[record.baseline].packages
    pins = {
        name: replace(
            with_stability(pin, by_pin[name], record.settings.repeat),
            package_changes=package_changes(packages, pin.packages),
        )
        for name, pin in record.pins.items()
    }
    record = replace(record, results=results, pins=pins, changes=find_changes(pairs))
    stale = find_stale(record) if record.command == "run" else []
    record = replace(record, causes=find_causes(record), stale=stale)
    exit_code, headline = _conclude(record)
    return replace(record, exit_code=exit_code, headline=headline)


def plural(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def _conclude(record: Record) -> tuple[int, str]:
    bump = record.command == "bump"
    statuses = Counter(status(record, result) for result in record.results)
    faults, doubts = _faults(record, statuses), _doubts(record)
    native = record.bump.native_untested if record.bump else 0
    gaps = [f"{plural(native, 'changed native file')} went untested"] if native else []
    if faults:
        return 1, f"{'Cannot land' if bump else 'Failed'}: {'; '.join(faults + doubts + gaps)}"
    if doubts:
        return 3, f"Could not tell: {'; '.join(doubts + gaps)}"
    if bump:
        verdicts = Counter(result.verdict for result in record.results if result.verdict)
        extras = {
            "fixed": verdicts[Verdict.FIXED],
            "already failing": statuses[Status.ALREADY_FAILING],
            "flaky on the baseline": verdicts[Verdict.FLAKY],
            "new": verdicts[Verdict.NEW],
        }
        start = f"Can land: no regression in {plural(verdicts.total(), 'cell')}"
    else:
        outcomes = Counter(result.outcome for result in record.results)
        extras = {"known to fail": statuses[Status.KNOWN], "skipped": outcomes[Outcome.SKIPPED]}
        start = f"Passed: {plural(outcomes[Outcome.PASSED], 'cell')}"
    counts = ", ".join([start, *(f"{n:,} {what}" for what, n in extras.items() if n)])
    return 0, "; ".join([counts, *gaps])


def _faults(record: Record, statuses: Counter[Status | None]) -> list[str]:
    found = []
    bump = record.command == "bump"
    red = [Status.REGRESSED] if bump else [Status.REGRESSED, Status.FAILING, Status.FLAKY]
    if cells := sum(statuses[kind] for kind in red):
        causes = plural(sum(cause.status in red for cause in record.causes), "cause")
        what = plural(cells, "regression" if bump else "unlisted failure")
        found.append(f"{what} from {causes}")
    if record.stale:
        found.append(
            f"{plural(len(record.stale), 'stale entry', 'stale entries')} in known-failures.toml"
        )
    if changed := sum(bool(result.snapshot_diff) for result in record.results):
        found.append(plural(changed, "changed snapshot"))
    return found


def _doubts(record: Record) -> list[str]:
    broken = [name for name, pin in record.pins.items() if pin.error]
    found = [f"pin {name} could not be set up" for name in broken]
    if record.bump and record.bump.same_code:
        found.append("the candidate runs the same code as the baseline")
    errors = [r for r in record.results if r.outcome is Outcome.ERROR and r.pin not in broken]
    if errors:
        found.append(f"{plural(len(errors), 'cell')} without a result")
    unlisted = {r.suite for r in record.results if r.failing and r.case.endswith(WHOLE_SUITE)}
    if record.command == "bump":  # Whether those failures were there before, nobody measured.
        blind = record.pins[record.baseline].unlisted
        candidates = (r for r in record.results if r.pin != record.baseline)
        unlisted |= {r.suite for r in candidates if r.failing and r.suite in blind}
    found += [f"suite {suite} does not import" for suite in sorted(unlisted)]
    tested = {result.pin for result in record.results if _got_past_eager(result)}
    if not found and (untested := [name for name in record.pins if name not in tested]):
        found.append(f"nothing got past eager on {', '.join(untested)}")
    if not found:  # Such as a user's flow whose file does not import.
        failing = {result.flow for result in record.results if result.failing}
        idle = failing - {result.flow for result in record.results if _got_past_eager(result)}
        found += [f"nothing got past eager in flow {flow}" for flow in sorted(idle)]
    if record.command == "bump":
        found += [f"{file} does not collect" for file in _uncollected(record)]
    return found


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
    return result.failing and result.stage not in ("build", "eager")
