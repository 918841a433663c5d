"""Counts in words."""

from collections.abc import Mapping


def plural(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def counted(counts: Mapping[str, int]) -> str:
    """Write counts as in "3 passed, 1 skipped". Those that are zero are left out."""
    return ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)
