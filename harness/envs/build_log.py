"""Find the error in a build's log. It comes early, and the tools above it then add their own."""

import re
from collections import deque
from itertools import chain, islice
from pathlib import Path

_LINES_SHOWN, _WIDEST = 12, 400
_COMPILER = re.compile(r":\d+(?::\d+)?: (?:fatal )?error\b")
_TOOL = re.compile(
    r"^\s*CMake Error|undefined reference to|^\s*(?:ninja|(?:\S*/)?ld\S*|\S*(?:cc|\+\+)): "
    r"(?:(?:fatal )?error|cannot find)|No rule to make target|No space left on device"
)
# Builds also print these and then go on, so they count only where nothing else does.
_ANY = re.compile(r"^\s*(?:[\w.]+Error:|(?:error|fatal|FAILED):)|: (?:command )?not found$", re.I)


def first_error(log: Path, start: int = 0) -> str:
    """Give the first error past byte `start` and the lines after it, or else the last lines."""
    with log.open(encoding="utf-8", errors="replace") as stream:
        for patterns in ((_COMPILER, _TOOL), (_ANY,)):
            stream.seek(start)
            for line in stream:
                if any(pattern.search(line[:2000]) for pattern in patterns):
                    return _shown(list(islice(chain([line], stream), _LINES_SHOWN)))
        stream.seek(start)
        return _shown(list(deque(stream, _LINES_SHOWN)))


def is_compile_error(error: str) -> bool:
    return bool(_COMPILER.search(error.partition("\n")[0]))


def _shown(lines: list[str]) -> str:
    return "\n".join(line.rstrip()[-_WIDEST:] for line in lines).strip()
