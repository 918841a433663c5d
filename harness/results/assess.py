"""Assess a record: derive verdicts, causes and the exit code from what the run measured."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.results.blame import by_signature
from harness.results.budget_use import find_budget_use
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.causes import find_causes
from harness.results.chance import with_stability
from harness.results.changes import find_changes, package_changes, suspect_packages
from harness.results.conclusion import concluded
from harness.results.coverage import find_coverage
from harness.results.drift import drifted
from harness.results.known import KnownFailures, find_stale
from harness.results.migrations import RULES
from harness.results.record import Record, Result, Verdict
from harness.results.replays import find_replays, is_replayed, judged_replay
from harness.results.verdicts import judge, rule_for
from harness.results.waivers import find_stale_waivers, waivers_by_pin


def assess(record: Record) -> Record:
    """Fill in verdicts, known failures, waivers, stability, causes, changes and the conclusion."""
    known, waivers = KnownFailures(record.known_failures, record.pins), waivers_by_pin(record)
    not_run = {(cell.case, cell.flow) for cell in record.not_run if cell.pin == record.baseline}
    spared = set() if record.stopped else not_run
    results = []
    by_pin: dict[str, list[Result]] = {name: [] for name in record.pins}
    for before, measured in record.pairs():
        result = replace(measured, verdict=None, waived=None, regression=None, over_budget=[])
        result = replace(result, drift=[], only_drift=False)
        if result.pin != record.baseline:
            if is_replayed(result.flow):
                result = judged_replay(result, record.baseline, record.pins)
            elif before is None and (result.case, result.flow) in spared and result.succeeded:
                pass  # --minutes spared the baseline, against which it cannot have regressed.
            elif before is None and (record.shard or (result.case, result.flow) in not_run):
                result = replace(result, verdict=Verdict.UNKNOWN)  # The baseline may have the case.
            else:
                result = judged(before, result, record.settings.budgets)
            result = replace(result, waived=waivers[result.pin].reason(result, before))
        results.append(replace(result, known=known.reason(result, before)))
        by_pin[result.pin] += [] if result.older_runtime else results[-1:]

    packages, needed = record.pins[record.baseline].packages, record.settings.needed_packages
    # The cells that --minutes chooses are no fair sample: the baseline's are mostly failures.
    partial = record.settings.minutes and record.not_run
    pins = {
        name: replace(
            with_stability(pin, [] if partial else by_pin[name], record.settings.repeat),
            package_changes=package_changes(
                packages, pin.packages, suspect_packages(by_pin[name], needed)
            ),
        )
        for name, pin in record.pins.items()
    }
    record = replace(record, results=results, pins=pins, rules=RULES)
    record = replace(
        record,
        causes=find_causes(record),
        changes=find_changes(record),
        stale=find_stale(record) if record.command == "run" else [],
        stale_waivers=find_stale_waivers(record),
        coverage=find_coverage(record),
        replays=find_replays(record),
        budgets=find_budget_use(record),
    )
    if record.bump:
        blame = by_signature((c.signature, c.blame) for c in record.causes if c.blame)
        record = replace(record, bump=replace(record.bump, blame=blame))
    return concluded(record)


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
