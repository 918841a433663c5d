"""Move a pin in pins.toml."""

from pathlib import Path
from typing import Any

from harness import files
from harness.errors import InputError
from harness.pins.file import parse_project, pin_to_toml
from harness.pins.model import Pin, Project
from harness.tables import Value


def moving_pin(project: Project, pin: Pin) -> files.Change:
    """Give the change that stores `pin` and keeps the rest of the file, comments included."""
    import tomlkit  # Slow to import, and only needed here.

    document = tomlkit.parse(files.read_text(project.file))
    table: Any = document["pins"]
    before = pin_to_toml(project.pins[pin.name], project.folder)
    after = pin_to_toml(pin, project.folder)
    for key in before.keys() - after.keys():
        del table[pin.name][key]
    for key, value in after.items():
        if value == before.get(key):
            continue
        current = table[pin.name].get(key)
        if isinstance(value, dict) and isinstance(current, dict):
            for gone in current.keys() - value.keys():
                del current[gone]
            current.update({k: v for k, v in value.items() if current.get(k) != v})
        elif isinstance(value, dict):
            inline = tomlkit.inline_table()
            inline.update(value)
            table[pin.name][key] = inline
        else:
            table[pin.name][key] = value

    def read_back(draft: Path) -> None:
        written = parse_project(Value(files.read_toml(draft), project.file))
        if _as_toml(written.pins, project) != _as_toml({**project.pins, pin.name: pin}, project):
            raise InputError("its pins are not the intended ones; make the edit by hand")

    return project.file, tomlkit.dumps(document), read_back


def _as_toml(pins: dict[str, Pin], project: Project) -> dict[str, Any]:
    return {name: pin_to_toml(pin, project.folder) for name, pin in pins.items()}
