"""Collect deprecation warnings. Children inherit those that a server met while it warmed up."""

from __future__ import annotations

import re
import warnings
from typing import Any

from harness.credentials import redact

_KINDS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_MOST = 20
# Python gives these only while it compiles a file, so not once the bytecode is cached.
_BY_COMPILER = re.compile(r"invalid (\w+ )?(escape sequence|literal)|.* is an invalid escape")
_seen: set[str] = set()
_show = warnings.showwarning


def watch() -> None:
    """Start to collect deprecation warnings, in place of printing them."""
    for kind in _KINDS:
        warnings.simplefilter("default", kind)
    warnings.showwarning = _record


def seen() -> list[str]:
    return sorted(_seen)[:_MOST]


def _record(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
    if _BY_COMPILER.match(str(message)):
        return
    if issubclass(category, _KINDS):
        text = re.sub(r"\S*site-packages/", "", " ".join(redact(str(message)).split()))
        _seen.add(f"{category.__name__}: {text[:200]}")
    else:
        _show(message, category, *where, **more)
