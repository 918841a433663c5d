"""Find whose change caused each regression, from pins in which only one package moved."""

from dataclasses import replace as replace_field

import msgspec
from msgspec.structs import replace

from harness.engine.execute import run_cells
from harness.engine.policy import Policy
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import (
    PACKAGES,
    Commit,
    Pin,
    Source,
)
from harness.plan.cells import cells_for
from harness.results.blame import blame_causes, lands_first
from harness.results.culprits import cause_signature
from harness.results.record import Blame, Bump, Outcome, Record, Verdict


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
        sole: Blame = next(iter(moved), "unknown")
        return replace(findings, blame={cause_signature(result): sole for result in regressed})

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
        return replace(findings, blame={cause_signature(result): "unknown" for result in regressed})
    pins = {p: new.moved(f"only-{p}", {**before, p: after[p]}) for p in PACKAGES}
    listed = prepare(session, list(pins.values()), {})
    wanted = {(result.case, result.flow) for result in regressed}
    records = {pin.name: pin.record for pin in listed}
    cells = cells_for(listed, session.suites, [(r.case, r.flow) for r in regressed])
    # A flake may pass once by luck, which would clear the guilty side.
    flaky = {(r.case, r.flow) for r in regressed if r.outcome is Outcome.FLAKY}
    policy = Policy(doubts=lambda first: {c for c in first if (c.case, c.flow) in flaky})
    results = [r for r in run_cells(session, cells, policy) if (r.case, r.flow) in wanted]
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
