"""Find whose change caused each regression, from pins in which only one package moved."""

from dataclasses import replace as replace_field

import msgspec
from msgspec.structs import replace

from harness.engine.execute import execute
from harness.engine.prepare import survey
from harness.engine.session import Session
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import (
    PACKAGES,
    Commit,
    Pin,
    Source,
)
from harness.plan.cells import plan
from harness.results.blame import blame_causes, lands_first
from harness.results.known import KnownFailures
from harness.results.record import Blame, Bump, Record, Verdict


def blame(session: Session, record: Record, old: Pin, new: Pin, findings: Bump) -> Bump:
    regressed = [result for result in record.results if result.verdict is Verdict.REGRESSED]
    if not regressed:
        return findings
    moved = [
        package
        for package, (was, now) in findings.moves.items()
        if was != now or old.sources[package] != new.sources[package]
    ]
    if len(moved) < 2:
        sole: Blame = "unknown" if not moved else "torch" if moved == ["torch"] else "executorch"
        return replace(findings, blame={str(result.signature): sole for result in regressed})

    def exact(pin: Pin) -> dict[str, Source]:
        frozen = msgspec.convert(record.pins[pin.name].frozen, Frozen)
        settled = session.builder.settle(pin, session.packages, frozen)
        return {
            package: replace_field(s, revision=settled.commits[package])
            if isinstance(s, Commit)
            else s
            for package, s in settled.sources.items()
        }

    try:
        before, after = exact(old), exact(new)
    except MachineError as error:  # The verdict stands without the blame.
        session.progress.say(f"the crossed pairs could not be set up: {error}")
        return replace(findings, blame={str(result.signature): "unknown" for result in regressed})
    pins = {p: new.moved(f"only-{p}", {**before, p: after[p]}) for p in PACKAGES}
    surveyed = survey(session, list(pins.values()), {})
    wanted = {(result.case, result.flow) for result in regressed}
    records = {pin.name: pin.record for pin in surveyed}
    cells = [
        cell
        for cell in plan(surveyed, surveyed[0].name, session.suites, session.flows, None)
        if (cell.id.case, cell.id.flow) in wanted
    ]
    # A flake may pass once by luck, which would clear the guilty side.
    flaky = {(r.case, r.flow) for r in regressed if r.passes}
    results = execute(
        session,
        cells,
        KnownFailures([], records),
        lambda first: {cell for cell in first if (cell.case, cell.flow) in flaky},
    )
    crossed = {
        package: {(r.case, r.flow): r for r in results if r.pin == pin.name}
        for package, pin in pins.items()
    }
    baseline = [r for r in record.results if r.pin == old.name and (r.case, r.flow) in wanted]
    return replace(
        findings,
        blame=blame_causes(regressed, crossed),
        lands_first=lands_first(baseline, crossed),
        crossed=records,
        crossed_results=results,
    )
