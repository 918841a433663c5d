"""Run a hunt: set up its pins, search on them, and write the findings."""

from dataclasses import replace
from pathlib import Path

from harness.diagnose.hunt.cells import ProgramCells
from harness.diagnose.hunt.faults import Failure
from harness.diagnose.hunt.findings import Hunt, keep
from harness.diagnose.hunt.screening import Scope, draw
from harness.diagnose.hunt.search import Search
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.errors import InputError, MachineError
from harness.pins.lock import read_lock
from harness.probe.authoring.shipped import CASE_FLOWS, OWN, SHIPPED
from harness.progress import Progress


def hunt(
    session: Session, pin: str, against: str | None, seconds: float, out: Path, so_far: Hunt
) -> None:
    """Search a pin for faults for so many seconds, and write each as a suite file in `out`.

    Findings are added to `so_far`, so that the caller has them even after an interrupt.
    """
    pins = [session.project.pin(name) for name in (pin, against) if name is not None]
    if pin == against:
        raise InputError(f"--against {against} is the pin that is searched; name another one")
    scope = Scope(pin, against, _flows(session))
    out.mkdir(parents=True, exist_ok=True)
    prepared = prepare(session, pins, read_lock(session.project, pins))
    for each in prepared:
        if each.environment is None:
            raise MachineError(f"the pin {each.name} could not be set up: {each.record.error}")
        for why in filter(None, map(each.why_not, scope.flows)):
            raise MachineError(why)

    # The engine would count each of the hunt's many small batches aloud.
    progress, session = session.progress, replace(session, progress=Progress())

    def found(failure: Failure) -> None:
        # An interrupt in the middle of this brings the same failure here again.
        if (finding := keep(failure, out)) not in so_far.findings:
            so_far.findings.append(finding)
            progress.say(f"found {finding.signature}: {finding.file}")

    cells = ProgramCells(session, prepared, progress)
    search = Search(scope, cells, session.options.workers, progress, found)
    try:
        search.run(draw(so_far.seed), seconds)
    finally:
        so_far.programs, so_far.only_lowered = search.programs, search.only_lowered


def _flows(session: Session) -> list[str]:
    """Choose the flows to search. By default `aten` is left out, as `portable` repeats its work."""
    if SHIPPED in session.options.flows:
        raise InputError(f"--flow {SHIPPED} runs stored files, not programs; name another flow")
    if OWN in session.options.flows:
        raise InputError(f"--flow {OWN} runs a case's own lowering; name another flow")
    flows = [flow for flow in session.flows if flow not in CASE_FLOWS]
    if "portable" in flows and not session.options.flows:
        return [flow for flow in flows if flow != "aten"]
    return flows
