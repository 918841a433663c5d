"""How the HTML page stores the text of its cells."""

from collections.abc import Iterable

from harness.report.text import printable

_LONGEST_TEXT = 40_000


class Texts:
    """Cells share most of their words, so each text is stored once and cells hold its number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {"": 0}

    def number(self, text: str | None) -> int:
        return self._numbers.setdefault(text or "", len(self._numbers))

    def in_order(self) -> list[str]:
        return [_bounded(text) for text in self._numbers]


def unaltered(commands: Iterable[str]) -> list[str]:
    """Leave out the commands that the page would have to change, as they would not work."""
    return [command for command in commands if _bounded(command) == command]


def _bounded(text: str) -> str:
    """A traceback tells most at its end, so it is the middle that goes."""
    text, half = printable(text), _LONGEST_TEXT // 2
    if len(text) <= _LONGEST_TEXT:
        return text
    gap = f"[{len(text) - _LONGEST_TEXT:,} characters left out; the JSON record has them]"
    return f"{text[:half]}\n{gap}\n{text[-half:]}"
