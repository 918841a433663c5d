"""The verdict of an assessed record: its exit code, its one sentence, and what it rests on.

A fault makes the exit code 1. A doubt, which is missing evidence, makes it 3. A caveat decides
nothing, but a reader has to know it.
"""

from collections import Counter

from msgspec.structs import replace

from harness.probe.imports import IMPORTS
from harness.probe.stages import BUILDING
from harness.results import budget_use, changed_code
from harness.results.causes import blocks, status
from harness.results.coverage import (
    cases_without_a_flow,
    core_shares,
    idle_flows,
    lost_cases,
    unusable_flows,
)
from harness.results.names import CaseId
from harness.results.record import (
    PROJECT,
    WHOLE_SUITE,
    Outcome,
    Record,
    Result,
    Shard,
    Status,
    Verdict,
)
from harness.results.replays import is_replayed
from harness.results.share import barely_tried_flows, share_of
from harness.results.wording import counted, plural

_PASSED_ON_BOTH, _LOWERED_ON_BOTH = "passed on both pins", "lowered on both pins"
_IMPORTED = "imported"
# How a cell is counted under the verdict: by its status, or else by its verdict or its outcome.
_BY_STATUS = {
    Status.REGRESSED: "regressed",
    Status.ERROR: "without a result",
    Status.WAIVED: "waived",
    Status.KNOWN: "known to fail",
    Status.OLDER_RUNTIME: "not passing on an older runtime",
}
_BY_VERDICT = {
    Verdict.FIXED: "fixed",
    Verdict.NEW: "new",
    Verdict.FLAKY: "flaky on the baseline",
    Verdict.UNKNOWN: "undecided",
}


def concluded(record: Record) -> Record:
    """Fill in the exit code, the headline with the first reason, and the details with the rest."""
    if record.shard:
        return _concluded_shard(record, record.shard)
    bump = record.command == "bump"
    statuses = Counter(status(record, result) for result in record.results)
    faults, doubts, cells = _faults(record), _doubts(record), _count_cells(record)
    reasons = faults + doubts
    if faults:
        exit_code, headline = 1, f"{'Cannot land' if bump else 'Failed'}: {reasons[0]}"
    elif doubts:
        exit_code, headline = 3, f"Could not tell: {reasons[0]}"
    elif record.bump and record.bump.cosmetic:
        exit_code, headline = 0, "Can land: only comments, documents or CI files changed"
    elif bump:
        none = "no unwaived regression" if statuses[Status.WAIVED] else "no regression"
        judged = plural(cells.total() - cells["not run"], "cell")
        exit_code, headline = 0, f"Can land: {none} in {judged}"
    else:
        exit_code, headline = 0, f"Passed: {plural(cells[Outcome.PASSED], 'cell')}"
    if exit_code == 0 and record.results:
        headline += _without_answers(record) + share_of(record).ending
    if exit_code == 0 and record.bump and record.bump.overrides:
        headline += ", but the pair installs only with an override"
    details = [*reasons[1:], *_evidence(record, cells), *_caveats(record, statuses)]
    return replace(record, exit_code=exit_code, headline=headline, verdict_details=details)


def _without_answers(record: Record) -> str:
    """Write the end of a green headline, which says how many cells had no answer compared."""
    bump = record.command == "bump"
    outcomes = Counter(
        _ending(r) for r in record.results if not (bump and r.pin == record.baseline)
    )
    only = "of them only" if bump else "only"
    counts = [f"{outcomes[e]:,} {only} {e}" for e in (Outcome.LOWERED, _IMPORTED) if outcomes[e]]
    if not counts:
        return ""
    count = (", " if bump else ", and ") + " and ".join(counts)
    return count + ("" if outcomes[Outcome.PASSED] else "; no program was run")


def _ending(result: Result) -> str:
    """Give a cell's outcome, but `imported` for a module that passed, which compared nothing."""
    return _IMPORTED if result.flow == IMPORTS and result.succeeded else result.outcome


def _concluded_shard(record: Record, shard: Shard) -> Record:
    """Conclude a shard from its own cells. Whatever needs another shard's waits for the merge."""
    faults, doubts = _faults(record), _could_not_run(_as_asked(record))
    if not (doubts or any(shard.planned.values()) or _needs_no_cell(record)):
        doubts.append("the selection matches no case on its pins")
    doubts += [str(loss) for loss in lost_cases(record) if loss.blocks]
    what, *more = faults + doubts or [
        f"nothing unexpected in {plural(len(record.results), 'cell')}"
    ]
    return replace(
        record,
        exit_code=1 if faults else 3 if doubts else 0,
        headline=f"Shard {shard.number}/{shard.count}: {what}",
        verdict_details=[*more, "`harness merge` gives the verdict"],
    )


def _faults(record: Record) -> list[str]:
    """List what makes the command exit 1."""
    found = [f"syntax error in {e}" for e in (record.bump.syntax_errors if record.bump else ())]
    # Another shard's pin may list a suite that does not import here, with cases known to fail.
    results = [r for r in record.results if not (record.shard and r.case.endswith(WHOLE_SUITE))]
    if cells := sum(blocks(record, status(record, result)) for result in results):
        causes = plural(sum(blocks(record, cause.status) for cause in record.causes), "cause")
        what = plural(cells, "regression" if record.command == "bump" else "unlisted failure")
        found.append(what if record.shard else f"{what} from {causes}")
    if record.stopped:
        found.append(f"stopped at --maxfail, with {plural(len(record.not_run), 'cell')} not run")
    if record.stale:
        found.append(
            f"{plural(len(record.stale), 'stale entry', 'stale entries')} in known-failures.toml"
        )
    if changed := sum(bool(result.snapshot_diff) for result in record.results):
        found.append(plural(changed, "changed snapshot"))
    return found


def _could_not_run(record: Record) -> list[str]:
    """List the pins that were not set up, the cells with no result, and suites that do not load."""
    broken = [name for name, pin in record.pins.items() if pin.error]
    found = [f"pin {name} could not be set up" for name in broken]
    if errors := sum(r.outcome is Outcome.ERROR and r.pin not in broken for r in record.results):
        found.append(f"{plural(errors, 'cell')} without a result")
    unlisted = {r.suite for r in record.results if r.failing and r.case.endswith(WHOLE_SUITE)}
    if record.command == "bump" and not record.shard:
        # Whether these failures were there before, nobody measured.
        blind = record.pins[record.baseline].unlisted
        candidates = (r for r in record.results if r.pin != record.baseline)
        unlisted |= {r.suite for r in candidates if r.failing and r.suite in blind}
        found += [f"{case} fails, and does not build on the baseline" for case in _unbuilt(record)]
    return found + [f"suite {suite} does not import" for suite in sorted(unlisted)]


def _unbuilt(record: Record) -> list[str]:
    """Name the failing cases that the project's earlier code cannot build, and so cannot excuse."""
    if not (record.bump and PROJECT in record.bump.moves):
        return []
    pairs = ((old, new) for old, new in record.pairs() if old and old.stage in BUILDING)
    changed = (new for _, new in pairs if new.failing and new.verdict is Verdict.CHANGED)
    return sorted({new.case for new in changed if status(record, new) is not Status.KNOWN})


def _needs_no_cell(record: Record) -> bool:
    return bool(record.bump and (record.bump.cosmetic or record.bump.syntax_errors))


def _doubts(record: Record) -> list[str]:
    """List the evidence that is missing, which makes the command exit 3 if it has no fault."""
    if _needs_no_cell(record):
        return []
    of_cells, of_change = _doubts_of_cells(_as_asked(record)), changed_code.doubts(record)
    # A pin or a suite that could not run explains why the change did not.
    if record.bump and not record.bump.same_code and _could_not_run(_as_asked(record)):
        return of_cells + of_change
    return of_change + of_cells


def _as_asked(record: Record) -> Record:
    """Leave out the tests that a bump added, unless they pass. The others are just no evidence."""

    def counts(result: Result) -> bool:
        passed = result.succeeded and result.verdict is not Verdict.UNKNOWN
        return not changed_code.is_added_test(result) or (passed and result.pin != record.baseline)

    results = list(filter(counts, record.results))
    return replace(record, results=results)


def _doubts_of_cells(record: Record) -> list[str]:
    bump, found = record.command == "bump", _could_not_run(record)
    gaps = [f"{file} does not collect" for file in _uncollected(record)] if bump else []
    gaps += [str(loss) for loss in lost_cases(record) if loss.blocks]
    if found or record.stopped:  # Either explains why something has no pass, or no verdict.
        return found + gaps
    if bump and (undecided := [r for r in record.results if r.verdict is Verdict.UNKNOWN]):
        first = ": ".join(filter(None, [str(undecided[0].id), undecided[0].regression]))
        gaps += [
            f"{plural(len(undecided), 'cell')} undecided",
            f"the first undecided cell is {first}",
        ]
    return gaps + _never_tested(record) or [
        *share_of(record).doubts,
        *_flows_without_a_pass(record),
        *budget_use.doubts(record),
    ]


def _caveats(record: Record, statuses: Counter[Status | None]) -> list[str]:
    """List what a reader has to know, although it decides nothing."""
    found = []
    if waived := statuses[Status.WAIVED]:
        found.append(f"{plural(waived, 'regression')} waived")
    new = sum(r.verdict is Verdict.NEW and r.failing for r in record.results)
    if new and record.command == "bump":
        found.append(f"{plural(new, 'new cell')} failed")
    if older := statuses[Status.OLDER_RUNTIME]:
        found.append(f"{plural(older, 'replayed file')} did not pass on an older runtime")
    found += [str(loss) for loss in lost_cases(record) if not loss.blocks]
    if untaken := cases_without_a_flow(record):
        found.append(f"{plural(len(untaken), 'case')} suited none of the flows, and did not run")
    if unusable := unusable_flows(record):
        found.append(f"no evidence from {', '.join(unusable)}, where no cell passed on either pin")
    if record.stale_waivers:
        found.append(plural(len(record.stale_waivers), "stale waiver"))
    found += changed_code.caveats(record.bump) if record.bump else []
    found += [
        f"{o.package} {o.version} requires {o.requirement}, and the candidate has {o.installed}"
        for o in (record.bump.overrides if record.bump else ())
    ]
    found += budget_use.caveats(record)
    return found


def _evidence(record: Record, cells: Counter[str]) -> list[str]:
    """Write the lines that count the cells by result and, in a bump, the operators covered."""
    found = share_of(record).details
    if set(cells) - {Outcome.PASSED, _PASSED_ON_BOTH}:
        whose = " on the candidate" if record.command == "bump" else ""
        shares = counted(dict(cells.most_common()))
        found.append(f"of {plural(cells.total(), 'cell')}{whose}: {shares}")
    passed, lowered = (
        Counter(r.flow for r in record.results if _kind(record, r) == kind)
        for kind in (_PASSED_ON_BOTH, _LOWERED_ON_BOTH)
    )
    if passed:
        running = (f for f in record.coverage if f in passed or f not in (*lowered, IMPORTS))
        found.append(f"{_PASSED_ON_BOTH}: {', '.join(f'{passed[f]:,} in {f}' for f in running)}")
    if lowered:
        flows = counted({f"in {flow}": count for flow, count in lowered.items()})
        found.append(f"{_LOWERED_ON_BOTH}, with no answer compared: {flows}")
    if passed or lowered:
        found += filter(None, [core_shares(record, list(record.coverage.values()))])
    return found


def _count_cells(record: Record) -> Counter[str]:
    """Count each cell that the verdict is about exactly once, by what became of it."""
    kinds = [_kind(record, result) for result in record.results]
    kinds += ["not run" for cell in record.not_run if cell.pin != record.baseline]
    return Counter(filter(None, kinds))


def _kind(record: Record, result: Result) -> str | None:
    """Give the word under which the verdict counts a cell, or None for a bump's baseline."""
    bump, meaning = record.command == "bump", status(record, result)
    if bump and result.pin == record.baseline:
        return None
    if meaning in _BY_STATUS:
        return _BY_STATUS[meaning]
    if bump and result.verdict in _BY_VERDICT:
        return _BY_VERDICT[result.verdict]
    if _ending(result) == _IMPORTED:
        return f"{_IMPORTED} with no answer compared"
    if bump and result.succeeded and result.verdict is None:
        return f"{result.outcome} with no need of the baseline"
    if bump and (meaning or result.outcome is Outcome.PASSED):
        return meaning or _PASSED_ON_BOTH
    if bump and result.succeeded and result.verdict is Verdict.SAME:
        return _LOWERED_ON_BOTH
    return result.outcome


def _never_tested(record: Record) -> list[str]:
    """Name the pins, or else the flows, in which no cell got as far as an export."""
    tested = [result for result in record.results if _got_past_eager(result)]
    # Modules that import are no evidence where there were cases to export.
    exporting = {result.pin for result in record.results if result.flow != IMPORTS}
    pins = {r.pin for r in tested if r.flow != IMPORTS or r.pin not in exporting}
    pins |= {cell.pin for cell in record.not_run}
    if untested := [name for name in record.pins if name not in pins]:
        return [f"nothing got past eager on {', '.join(untested)}"]
    # Such as a user's flow whose file does not import.
    idle = {r.flow for r in record.results if r.failing} - {result.flow for result in tested}
    idle -= {*barely_tried_flows(record), *unusable_flows(record)}
    return [f"nothing got past eager in flow {flow}" for flow in sorted(idle)]


def _flows_without_a_pass(record: Record) -> list[str]:
    """Name a bump's flows in which no cell passed. A shared failure hides every later stage."""
    if record.command != "bump":
        return []
    candidates = [result for result in record.results if result.pin != record.baseline]
    passing = {result.flow for result in candidates if result.succeeded}
    flows = dict.fromkeys(r.flow for r in record.results if not is_replayed(r.flow))
    settled = {*passing, *idle_flows(record), *barely_tried_flows(record), *unusable_flows(record)}
    return [f"no cell passed in flow {flow}" for flow in flows if flow not in settled]


def _uncollected(record: Record) -> list[str]:
    """Name the test files that the baseline could not collect, and that fail on the candidate."""
    failing = [r for r in record.results if r.flow == "pytest" and r.failing]
    before = [CaseId.parse(r.case) for r in failing if r.pin == record.baseline]
    others = [f"{r.case}::" for r in failing if r.pin != record.baseline]
    # Such a file is one cell, whose id names no test in it.
    unread = [case for case in before if case.file == case.name != WHOLE_SUITE]
    return [str(file) for file in unread if any(map(file.holds, others))]


def _got_past_eager(result: Result) -> bool:
    if result.succeeded or result.outcome is Outcome.FLAKY:
        return True
    return result.failing and result.stage not in BUILDING
