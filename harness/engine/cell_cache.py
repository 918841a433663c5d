"""What the result cache holds of cells: passes, and expected failures that were seen twice."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from harness import files
from harness.engine.jobs import Attempted
from harness.engine.result_cache import is_whole
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.plan.flows import choose_flows
from harness.plan.suites import Suite
from harness.results.attempts import KILLED, fold
from harness.results.record import Outcome, Result
from harness.results.verdicts import differ


def is_on(session: Session) -> bool:
    return session.options.cache and session.options.repeat == 1


def recall(session: Session, cell: Cell) -> Attempted | None:
    found = _stored(session, cell) if is_on(session) else None
    timeout = session.options.timeout or session.flow_specs[cell.id.flow].timeout
    if found is None or any(attempt.seconds > timeout for attempt in found.result.attempts):
        return None
    kept, passed = found.result.kept, found.result.outcome is Outcome.PASSED
    if cell.keep and passed and not (kept and is_whole(cell.keep / kept)):
        return None
    return replace(found, result=replace(found.result, pin=cell.id.pin, cached=True))


def remember(
    session: Session, cell: Cell, attempts: Sequence[Attempted], expected: bool = False
) -> None:
    """Store what all the attempts so far come to, or else drop an entry that they contradict.

    A failure is stored only if it is `expected`: any other may be the machine's fault.
    """
    result, cache = fold([each.result for each in attempts]), session.results(cell.pin)
    if result.outcome is Outcome.ERROR:
        return
    if is_on(session) and (result.outcome is Outcome.PASSED or (expected and is_steady(result))):
        reads = sorted({name for each in attempts for name in each.reads})
        failed_pack = next((each.failed_pack for each in attempts if each.failed_pack), None)
        cache.put(_key(session, cell), Attempted(result, [], failed_pack), reads)
    elif (found := _stored(session, cell)) and differ(found.result, result):
        cache.drop(_key(session, cell))


def is_steady(result: Result, attempts: int = 2) -> bool:
    """Say whether a cell has failed so often, and not by a timeout or a kill from outside."""
    failed = result.outcome in (Outcome.FAILED, Outcome.CRASHED) and result.exception != KILLED
    return failed and len(result.attempts) >= attempts


def forget_edited(session: Session, cells: Iterable[Cell]) -> None:
    """A suite or flow saved during the run gave results that its old key does not stand for."""
    before, now = session.suite_keys, session.hash_suites()
    own = tuple(name for name, flow in session.flow_specs.items() if flow.file)
    rehashed = choose_flows(session.project, own) if own else {}
    flows = {name for name in own if rehashed[name].key != session.flow_specs[name].key}
    suites = {suite for suite in now if before.get(suite) != now[suite]}
    for cell in cells:
        if cell.suite in suites or cell.id.flow in flows:
            session.results(cell.pin).drop(_key(session, cell))
            session.results(cell.pin).drop(listing_key(session, cell.suite))


def listing_key(session: Session, suite: Suite) -> str | None:
    content = session.suite_keys.get(suite)
    return content and files.key(content, session.options.seed)


def _stored(session: Session, cell: Cell) -> Attempted | None:
    found = session.results(cell.pin).get(_key(session, cell), Attempted)
    return found and replace(found[0], reads=found[1])


def _key(session: Session, cell: Cell) -> str | None:
    """Tolerances are in the suite or the probe, and the environment names the cache's folder."""
    tests, options = cell.pin.collections.get(cell.suite), session.options
    suite = tests.key if tests else session.suite_keys.get(cell.suite)
    flow = session.flow_specs[cell.id.flow]
    settings = (flow.key, flow.file, options.seed, options.memory, options.isolation)
    file = (cell.file and cell.file.name, cell.together, cell.examine)
    return suite and files.key(suite, cell.id.case, cell.id.flow, settings, file)
