"""Group failures into causes, so that 200 cells broken by one operator read as one line."""

from collections import defaultdict
from collections.abc import Iterator

from harness.results.blame import Crossing, joint_blame
from harness.results.culprits import (
    as_regressed,
    cause_signature,
    culprit_key,
    family,
    missing_backend,
    without_place,
)
from harness.results.names import DRIFT, Signature
from harness.results.record import Blame, Cause, CellId, Outcome, Record, Result, Status, Verdict
from harness.results.replays import is_replayed, runtime_package, side_of_cause

_ORDER = list(Status)


def status(record: Record, result: Result) -> Status | None:
    """Give a cell's status for the reader, such as regressed or known, or None if it is fine."""
    if result.outcome is Outcome.ERROR:
        return Status.ERROR
    if result.older_runtime:
        return Status.OLDER_RUNTIME
    regressed = result.verdict is Verdict.REGRESSED
    if record.command == "bump":
        # Only a regression stands in a bump's way, and only a waiver excuses one.
        if regressed:
            return Status.REGRESSED if result.waived is None else Status.WAIVED
        if result.pin == record.baseline or not result.failing:
            return None
        if result.verdict is Verdict.FLAKY:
            return Status.FLAKY
        there_before = result.verdict in (Verdict.SAME, Verdict.CHANGED)
        return Status.ALREADY_FAILING if there_before else Status.FAILING
    if not (result.failing or regressed):
        return None
    if result.known is not None:
        return Status.KNOWN
    if regressed:
        return Status.REGRESSED
    return Status.FLAKY if result.outcome is Outcome.FLAKY else Status.FAILING


def blocks(record: Record, meaning: Status | None) -> bool:
    """Say whether a cell or cause with this status makes the command exit 1."""
    if record.command == "bump":
        return meaning is Status.REGRESSED
    return meaning in (Status.REGRESSED, Status.FAILING, Status.FLAKY)


def find_causes(record: Record) -> list[Cause]:
    """Group a record's failures into causes. A cause has the status of its most pressing cell.

    The causes that block come first. Among equals come crashes, then wrong answers, and then the
    causes with the most cells, so that a rare crash is not buried under common errors.
    """
    causes, rank, blames = [], {}, _blame_by_cell(record)
    for members in _groups(record):
        statuses = [status(record, result) for result in members]
        worst = min(filter(None, statuses), key=_ORDER.index)
        pressing = [r for r, meaning in zip(members, statuses, strict=True) if meaning is worst]
        example = next((result for result in pressing if result.culprit), pressing[0])
        regressed = [result for result in members if result.verdict is Verdict.REGRESSED]
        urgency = -1 if blocks(record, worst) else _ORDER.index(worst)
        rank[example.id] = (
            urgency,
            min(map(_urgency_of_failure, pressing)),
            _ORDER.index(worst),
            -len(members),
        )
        causes.append(
            Cause(
                signature=cause_signature(example),
                cells=len(members),
                culprit=missing_backend(example) or _shared_culprit(members),
                blame=_blame(record, regressed, blames),
                side=side_of_cause(members),
                status=worst,
                regressed=len(regressed),
                pins=list(dict.fromkeys(result.pin for result in members)),
                stage=example.stage,
                exception=example.exception,
                origin=example.origin,
                message=example.message or example.regression,
                example=example.id,
            )
        )
    return sorted(causes, key=lambda cause: rank[cause.example])


def _urgency_of_failure(result: Result) -> int:
    """Rank a failure for sorting: 0 for a crash, 1 for a wrong answer or drift, else 2."""
    if any(attempt.outcome is Outcome.CRASHED for attempt in result.attempts):
        return 0
    return 1 if Signature.parse(cause_signature(result)).stage in ("compare", DRIFT) else 2


def cause_by_cell(record: Record) -> dict[CellId, Cause]:
    """Map each failing or regressed cell of an assessed record to its cause."""
    by_example = {cause.example: cause for cause in record.causes}
    found: dict[CellId, Cause] = {}
    for members in _groups(record):
        cells = [result.id for result in members]
        if cause := next(filter(None, map(by_example.get, cells)), None):
            found |= dict.fromkeys(cells, cause)
    return found


def _groups(record: Record) -> Iterator[list[Result]]:
    """Yield the cells of each cause.

    Waived cells stay apart, so that they neither hide the others nor are hidden by them.
    """
    alike: dict[tuple[str, str | None, bool], list[Result]] = defaultdict(list)
    for result in map(as_regressed, record.results):
        if meaning := status(record, result):
            waived = meaning is Status.WAIVED
            alike[cause_signature(result), missing_backend(result), waived].append(result)
    for results in alike.values():
        keys = [culprit_key(result) for result in results]
        named = set(filter(None, keys))
        groups: dict[str | None, list[Result]] = defaultdict(list)
        for result, key in zip(results, keys, strict=True):
            groups[key or _only_suspect(result, named)].append(result)
        yield from groups.values()


def _only_suspect(result: Result, culprits: set[str]) -> str | None:
    """Infer the culprit of a cell that names none, if only one of `culprits` fits it."""
    held = {family(name) for graph in result.operators.values() for name in graph}
    # Graphs rule out only operators, and only in a cell that got as far as a graph.
    suspects = [name for name in culprits if name in held or not (held and "." in name)]
    return suspects[0] if len(suspects) == 1 else None


def _shared_culprit(members: list[Result]) -> str | None:
    """Name the operator or submodule that all of a cause's cells blame, if there is one."""
    names = {without_place(result.culprit) for result in members if result.culprit}
    if len(names) > 1:
        names = set(map(family, names))
    return names.pop() if len(names) == 1 else None


def _blame_by_cell(record: Record) -> dict[CellId, Blame]:
    """Blame each regression of a bump: by its crossed pairs, or without them by `bump.blame`."""
    if not (bump := record.bump):
        return {}
    pairs = [(old, new) for old, new in record.pairs() if old and new.verdict is Verdict.REGRESSED]
    if bump.crossed_results:
        crossing = Crossing.of(bump, record.settings.budgets)
        return {new.id: crossing.blame(new, old) for old, new in pairs}
    return {new.id: blame for _, new in pairs if (blame := bump.blame.get(cause_signature(new)))}


def _blame(record: Record, regressed: list[Result], by_cell: dict[CellId, Blame]) -> Blame | None:
    """Name the package at fault in a cause. A replayed file can only blame the runtime."""
    if record.bump and regressed and all(is_replayed(result.flow) for result in regressed):
        package = runtime_package(regressed[0].flow, record.pins[record.baseline])
        moves = record.bump.moves
        return package if package in moves else min(moves) if len(moves) == 1 else None
    blames = [by_cell[result.id] for result in regressed if result.id in by_cell]
    return joint_blame(blames) if blames else None
