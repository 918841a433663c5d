"""`harness lock`: resolve a project's pins, and write their exact packages to the lock."""

from collections.abc import Sequence

from harness import files
from harness.engine.flow_environments import lock_flows
from harness.engine.session import Session
from harness.errors import InputError, MachineError
from harness.pins.file import load_project
from harness.pins.lock import Frozen, locking, still_locked


def lock(session: Session, names: Sequence[str] = ()) -> dict[str, Frozen]:
    """Resolve the named pins afresh, or all of them, and keep the entries of the others."""
    project = session.project
    chosen = [project.pin(name) for name in names or project.pins]
    kept, fresh = still_locked(project) if names else {}, {}
    for pin in project.pins.values():
        if pin.interpreter or (pin.name in kept and pin not in chosen):
            continue
        try:
            settled = session.builder.settle(pin, session.packages, refresh=True)
            fresh[pin.name] = lock_flows(session, settled, pin.name)
        except MachineError as error:
            raise MachineError(f"pin {pin.name}: {error}") from None
        for note in settled.notes:
            session.progress.say(f"{pin.name}: warning: {note}")
    with files.locked(project.folder):  # Another command may have written since we began.
        now = load_project(project.file)
        if stale := [name for name in fresh if now.pins.get(name) != project.pins[name]]:
            raise InputError(f"pin {stale[0]!r} changed while it was being locked; lock it again")
        frozen = (still_locked(now) if names else {}) | fresh
        files.replace(*locking(now, frozen))
    return frozen
