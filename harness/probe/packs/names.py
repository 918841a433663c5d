"""The name under which a pack that failed becomes a case of its own."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

PACK = "<pack>"
"""Starts the name of a case that is several others lowered as one program. No suite lists it."""


def tag(case: str) -> str:
    """Give the short hash that stands for a case in the name of a pack."""
    return hashlib.sha256(case.encode()).hexdigest()[:8]


def pack_name(cases: Iterable[str]) -> str:
    return f"{PACK}[{'+'.join(map(tag, cases))}]"


def tags_in(name: str) -> list[str]:
    """Give the members' tags from a pack's name, or [] for the name of an ordinary case."""
    return name[len(PACK) + 1 : -1].split("+") if name.startswith(PACK) else []
