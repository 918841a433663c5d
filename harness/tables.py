"""Read TOML values with type checks. Every error names the file and the key."""

import datetime
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from harness.credentials import redact
from harness.errors import InputError, unknown


@dataclass(frozen=True)
class Value:
    """A value of a TOML file with its key's path, read through methods that check its type."""

    raw: Any
    file: Path
    where: str = ""

    def fail(self, problem: str) -> NoReturn:
        """Raise an `InputError` that names this value's file and key, followed by `problem`."""
        gap = "" if problem.startswith(":") else " "
        place = f"{self.file.name}: {self.where}" if self.where else self.file.name
        raise InputError(redact(place + gap + problem))

    def table(self, keys: Collection[str] | None = None) -> dict[str, "Value"]:
        """Give the entries of this table, and refuse a key that is not among `keys`."""
        if not isinstance(self.raw, dict):
            self.fail(f"is {self.shown}; it must be a table")
        for key in self.raw:
            if keys is not None and key not in keys:
                self.fail(f": {unknown('key', key, keys)}")
        prefix = f"{self.where}." if self.where else ""
        return {key: Value(raw, self.file, prefix + key) for key, raw in self.raw.items()}

    def items(self) -> list["Value"]:
        """Give the items of this list. A lone string counts as a list of one."""
        if isinstance(self.raw, str):
            return [self]
        if not isinstance(self.raw, list):
            self.fail(f"is {self.shown}; it must be a list")
        return [Value(raw, self.file, f"{self.where}[{n}]") for n, raw in enumerate(self.raw, 1)]

    def text(self) -> str:
        if not isinstance(self.raw, str):
            self.fail(f"is {self.shown}; it must be a string in quotes")
        if not self.raw.strip():
            self.fail("is empty")
        if "\0" in self.raw:
            self.fail("holds a NUL character")
        return self.raw.strip()

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def flag(self) -> bool:
        if not isinstance(self.raw, bool):
            self.fail(f"is {self.shown}; it must be true or false")
        return self.raw

    def path(self) -> Path:
        """Give this value as a path from the file's folder. Links stay: a venv's python is one."""
        return self.file.parent / os.path.expanduser(self.text())

    def date(self) -> datetime.date:
        try:
            return datetime.datetime.fromisoformat(str(self.raw).strip()).date()
        except ValueError:
            self.fail(f"is {self.shown}; write a day as YYYY-MM-DD, e.g. 2025-02-01")

    @property
    def shown(self) -> str:
        if type(self.raw) in (int, float):
            return f"the number {self.raw}"
        if isinstance(self.raw, dict | list):
            return "a table" if isinstance(self.raw, dict) else "a list"
        return repr(self.raw)[:200]
