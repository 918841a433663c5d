"""Freeze a project's pins."""

from collections.abc import Sequence

from harness.engine.session import Session
from harness.errors import MachineError
from harness.pins.lock import Frozen, still_locked, write_lock


def lock(session: Session, names: Sequence[str] = ()) -> dict[str, Frozen]:
    """Resolve the named pins afresh, or all of them, and keep the entries of the others."""
    project = session.project
    chosen = [project.pin(name) for name in names or project.pins]
    frozen = still_locked(project) if names else {}
    for pin in project.pins.values():
        if pin.interpreter or (pin.name in frozen and pin not in chosen):
            continue
        try:
            settled = session.builder.settle(pin, session.packages, refresh=True)
        except MachineError as error:
            raise MachineError(f"pin {pin.name}: {error}") from None
        for note in settled.notes:
            session.progress.say(f"{pin.name}: warning: {note}")
        frozen[pin.name] = settled.frozen
    write_lock(project, frozen)
    return frozen
