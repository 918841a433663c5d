"""Wording that every report shares."""

import re

from harness.results.record import Cause, Outcome, Record, Result

_CONTROL = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
    r"|[\ud800-\udfff\ufffe\uffff]"  # XML cannot hold these.
)


def printable(text: str) -> str:
    """Drop what would steer a terminal or reorder a line. Tabs and newlines stay."""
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
    """Round down, so that only a clean pin reads 100%."""
    return "-" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def raised_by(cause: Cause) -> str | None:
    if not (origin := cause.origin):
        return None
    return (
        f"{cause.exception} from {origin.package}, {origin.file}:{origin.line} in {origin.function}"
    )


def attempts(result: Result) -> str | None:
    if result.outcome is not Outcome.FLAKY:
        return None
    return f"passed {result.passes} of {len(result.attempts)} attempts"


def landing_order(record: Record) -> str | None:
    """Say which side of a bump of several packages can go first."""
    bump = record.bump
    if not (bump and any(f"only-{package}" in bump.crossed for package in bump.moves)):
        return None
    sides, two = bump.lands_first, len(bump.moves) == 2
    if not sides:
        return f"{'Neither side' if two else 'No package'} was shown to be able to land first."
    who = "Either side" if len(sides) > 1 and two else " or ".join(sides)
    return f"{who} can land first: alone, it regresses none of these cells."
