"""pins.lock: the exact packages and commits of each pin. It holds no URL."""

from pathlib import Path

import msgspec

from harness import files
from harness.errors import InputError
from harness.pins.file import pin_to_toml
from harness.pins.model import Pin, Project
from harness.pins.sources import without_credentials

FORMAT = 1
_HEADER = "# Written by `harness lock`. Check it in, and do not edit it.\n"


class Frozen(msgspec.Struct, frozen=True, omit_defaults=True):
    """A pin's entry in pins.lock: its Python, and its exact package versions and commits.

    Versions carry no local label such as `+cpu`. `added` has, by the requirements of each flow that
    has an environment of its own, the packages in which that differs.
    """

    python: str
    packages: dict[str, str]
    commits: dict[str, str] = {}
    as_of: str | None = None
    added: dict[str, dict[str, str]] = {}


class Preferred(Frozen, frozen=True):
    """The entry of a project's pin. It counts only where the project's own files leave a choice."""


class _Entry(Frozen, frozen=True, kw_only=True, omit_defaults=True):
    definition: str


def lock_path(project: Project) -> Path:
    return project.file.with_suffix(".lock")


def read_lock(project: Project, pins: list[Pin], path: Path | None = None) -> dict[str, Frozen]:
    """Give the lock's entries for these pins, or none without a lock. A stale entry is an error."""
    path = path or lock_path(project)
    if not path.exists():
        return {}
    entries = _read(path)
    for pin in pins:
        if pin.interpreter:
            continue
        if pin.name not in entries:
            raise InputError(f"{path.name} has no pin {pin.name!r}; run `harness lock`")
        if entries[pin.name].definition != _definition(project, pin):
            raise InputError(
                f"{path.name} is out of step with {project.file.name}: pin {pin.name!r} has "
                "changed since it was locked; run `harness lock`"
            )
    found: dict[str, Frozen] = {pin.name: entries[pin.name] for pin in pins if not pin.interpreter}
    for name in (pin.name for pin in pins if pin.manifest):
        found[name] = msgspec.convert(found[name], Preferred, from_attributes=True)
    return found


def still_locked(project: Project) -> dict[str, Frozen]:
    """Give the lock's entries for the pins that have not changed since they were locked."""
    path = lock_path(project)
    return {
        name: entry
        for name, entry in (_read(path) if path.exists() else {}).items()
        if name in project.pins and entry.definition == _definition(project, project.pins[name])
    }


def locking(project: Project, frozen: dict[str, Frozen]) -> files.Replacement:
    """Give the edit that rewrites pins.lock with these entries."""
    import tomlkit  # Slow to import, and only needed here.

    pins = {
        name: msgspec.to_builtins(frozen[name]) | {"definition": _definition(project, pin)}
        for name, pin in project.pins.items()
        if name in frozen
    }

    def read_back(draft: Path) -> None:
        if msgspec.to_builtins(_read(draft)) != pins:
            raise InputError("its entries differ from those written; run `harness lock` again")

    return lock_path(project), _HEADER + tomlkit.dumps({"format": FORMAT, "pins": pins}), read_back


def _read(path: Path) -> dict[str, _Entry]:
    document = files.read_toml(path)
    files.check_format(path, document.get("format"), FORMAT)
    try:
        return msgspec.convert(document.get("pins", {}), dict[str, _Entry])
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}; delete it and run `harness lock`") from None


def _definition(project: Project, pin: Pin) -> str:
    """Hash a pin's table, so that the lock can tell when the pin has been edited."""
    return files.key(without_credentials(pin_to_toml(pin, project.folder)))
