"""Wording that every report shares."""

import re
from typing import Literal

from harness.results.record import Origin, Outcome, Result

Level = Literal["bad", "doubt", "quiet", "good"]
"""How much something should worry the reader. Each report has a colour or a sign for it."""
LEVELS: tuple[Level, ...] = ("bad", "doubt", "quiet", "good")
_CONTROL = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    r"|[\ud800-\udfff\ufffe\uffff]"  # XML cannot hold these.
)


def printable(text: str) -> str:
    """Drop control characters and marks that reorder text. Tabs and newlines stay."""
    return _CONTROL.sub("", text)


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def first_line(text: str | None, width: int = 200) -> str:
    return clipped(printable(text or "").strip().partition("\n")[0], width)


def excerpt(text: str | None, most: int, width: int = 300) -> str:
    """Give the first lines of a text, and count the rest."""
    lines = printable(text or "").strip("\n").split("\n")
    rest = [f"... and {len(lines) - most:,} more lines"] if len(lines) > most else []
    return "\n".join([*(clipped(line, width) for line in lines[:most]), *rest])


def percent(share: float | None) -> str:
    """Write a share as a percentage, rounded down so that only a clean pin reads 100%."""
    return "-" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def raised_at(origin: Origin) -> str:
    return f"{origin.package}, {origin.file}:{origin.line} in {origin.function}"


def attempts(result: Result) -> str | None:
    if result.outcome is not Outcome.FLAKY:
        return None
    return f"passed {result.passes} of {len(result.attempts)} attempts"
