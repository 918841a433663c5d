"""List cases without running them. Only a pin can import a suite, so this builds one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.pins.lock import read_lock
from harness.plan.cells import plan
from harness.plan.keywords import selector
from harness.results.record import Outcome


@dataclass(frozen=True)
class Listing:
    """What `harness list` prints: case ids, what could not be listed, and the exit code."""

    cases: list[str]
    problems: list[str]
    exit_code: int


def list_cases(session: Session, names: Sequence[str] = ()) -> Listing:
    """List the selected cases of the named pins, or else of the baseline."""
    project, select = session.project, session.options.select
    selector(select)
    pins = [project.pin(name) for name in dict.fromkeys(names or [project.baseline])]
    listed = prepare(session, pins, read_lock(project, pins))
    listed = [replace(pin, flows={}) for pin in listed]  # A case is listed whatever its flows.
    cells = plan(listed, pins[0].name, session.suites, session.flows[:1], select)
    unlisted = [str(c.settled.message) for c in cells if c.settled and c.settled.failing]
    unlisted += [
        f"{suite.name}::{file} is not collected: {failure.message}"
        for pin in listed
        for suite, found in pin.collections.items()
        for file, failure in found.uncollected.items()
        if failure.failing
    ]
    broken = [f"pin {pin.name}: {pin.record.error}" for pin in listed if pin.record.error]
    broken += [
        f"pin {pin.name}: {failure.message}"
        for pin in listed
        for failure in pin.unlisted.values()
        if failure.outcome is Outcome.ERROR
    ]
    return Listing(
        cases=list(dict.fromkeys(cell.id.case for cell in cells if not cell.settled)),
        problems=list(dict.fromkeys(unlisted + broken)),
        exit_code=1 if unlisted else 3 if broken else 0,
    )
