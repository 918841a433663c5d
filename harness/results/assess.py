"""From what a run measured to everything that follows from it, down to the exit code."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.results.blame import by_signature
from harness.results.budget_use import find_budget_use
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.causes import find_causes
from harness.results.changes import find_changes, package_changes, suspect_packages
from harness.results.conclusion import conclude
from harness.results.coverage import find_coverage
from harness.results.drift import drifted
from harness.results.known import KnownFailures, find_stale
from harness.results.record import Outcome, Record, Result, Verdict
from harness.results.replays import find_replays, is_replayed, judged_replay
from harness.results.stability import with_stability
from harness.results.verdicts import judge, rule_for
from harness.results.waivers import find_stale_waivers, waivers_by_pin

_RULES = 2


def assess(record: Record) -> Record:
    """Fill in verdicts, known failures, waivers, stability, causes, changes and the conclusion."""
    record = _upgraded(record)
    known, waivers = KnownFailures(record.known_failures, record.pins), waivers_by_pin(record)
    baseline = {(r.case, r.flow): r for r in record.results if r.pin == record.baseline}
    not_run = {(cell.case, cell.flow) for cell in record.not_run if cell.pin == record.baseline}
    results, pairs = [], []
    by_pin: dict[str, list[Result]] = {name: [] for name in record.pins}
    for measured in record.results:
        result = replace(measured, verdict=None, waived=None, regression=None, over_budget=[])
        result = replace(result, drift=[], only_drift=False)
        key, before = (result.case, result.flow), None
        if is_replayed(result.flow) and result.pin != record.baseline:
            result = judged_replay(result, record.baseline, record.pins)
            result = replace(result, waived=waivers[result.pin].reason(result, None))
        elif result.pin != record.baseline:
            before = baseline.get(key)
            unknown = key in not_run
            result = (
                replace(result, verdict=Verdict.UNKNOWN)
                if unknown
                else judged(before, result, record.settings.budgets)
            )
            result = replace(result, waived=waivers[result.pin].reason(result, before))
            pairs += [(before, result)] if before else []
        results.append(replace(result, known=known.reason(result, before)))
        by_pin[result.pin] += [] if result.older_runtime else results[-1:]

    packages, needed = record.pins[record.baseline].packages, record.settings.needed_packages
    pins = {
        name: replace(
            with_stability(pin, by_pin[name], record.settings.repeat),
            package_changes=package_changes(
                packages, pin.packages, suspect_packages(by_pin[name], needed)
            ),
        )
        for name, pin in record.pins.items()
    }
    record = replace(record, results=results, pins=pins, changes=find_changes(pairs))
    record = replace(
        record,
        causes=find_causes(record),
        stale=find_stale(record) if record.command == "run" else [],
        stale_waivers=find_stale_waivers(record),
        coverage=find_coverage(record),
        replays=find_replays(record),
        budgets=find_budget_use(record),
    )
    if record.bump:
        blame = by_signature((c.signature, c.blame) for c in record.causes if c.blame)
        record = replace(record, bump=replace(record.bump, blame=blame))
    return replace(record, **conclude(record)._asdict())


def judged(baseline: Result | None, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Result:
    """Give the candidate's result with its verdict, and with the reason for a regression."""
    if baseline is None:
        return replace(candidate, verdict=judge(None, candidate))
    rule = rule_for(baseline, replace(candidate, answers=None), budgets)  # Drift apart.
    over, drift = over_budget(baseline, candidate, budgets), drifted(baseline, candidate)
    only_drift = bool(drift) and rule.verdict is not Verdict.REGRESSED
    why: Sequence[str | None] = [] if only_drift else [*over.values()] or [rule.why]
    return replace(
        candidate,
        verdict=Verdict.REGRESSED if drift else rule.verdict,
        regression="; ".join(filter(None, [*why, *(each.message for each in drift)])) or None,
        over_budget=list(over),
        drift=drift,
        only_drift=only_drift,
    )


def _upgraded(record: Record) -> Record:
    """A record that the first rules assessed marks an expected failure by its message alone."""
    results = record.results
    if record.headline and record.rules < _RULES:
        results = [
            replace(r, expected_to_fail=True)
            if r.outcome is Outcome.SKIPPED and (r.message or "").startswith("expected to fail")
            else r
            for r in results
        ]
    return replace(record, results=results, rules=_RULES)
