r"""Patterns of case ids. Only `*` is special, since brackets are part of an id. `\*` is a star."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

_KEY_LENGTH = 6


def as_written(text: str) -> str:
    """Escape and strip a text so that known-failures.toml can hold it. Ids are compared so."""
    return text.replace("\0", r"\x00").replace("\x1b", r"\x1b").strip()


def literal(case: str) -> str:
    """Give the pattern that matches this id alone."""
    return as_written(case).replace("*", r"\*")


def is_wild(pattern: str) -> bool:
    """Say whether a pattern has a `*` that is not escaped."""
    return len(_pieces(pattern)) > 1


def matches(pattern: str, text: str) -> bool:
    """Say whether a case id matches a pattern."""
    pieces, text = _pieces(pattern), as_written(text)
    if len(pieces) == 1:
        return text in (pieces[0], pattern)
    first, *middle, last = pieces
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:  # Taking each at its first place leaves the most room for the rest.
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return text.endswith(last, position)


class PatternIndex:
    """An index of patterns, which finds those that match an id without trying them all.

    Each pattern is filed under the few consecutive characters of it that the fewest others share,
    and an id is tried only against the patterns filed under some part of it.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: dict[str, list[str]] = defaultdict(list)
        keys = {}
        for pattern in dict.fromkeys(patterns):
            if is_wild(pattern):
                keys[pattern] = {
                    piece[start : start + _KEY_LENGTH]
                    for piece in _pieces(pattern)
                    if piece
                    for start in range(max(1, len(piece) - _KEY_LENGTH + 1))
                }
            else:
                for text in {_pieces(pattern)[0], pattern}:
                    self._exact[text].append(pattern)
        shared = Counter(key for each in keys.values() for key in each)
        self._filed: dict[str, list[str]] = defaultdict(list)
        for pattern, each in keys.items():
            rarest = min(each, key=lambda key: (shared[key], -len(key), key), default="")
            self._filed[rarest].append(pattern)
        self._lengths = {len(key) for key in self._filed}
        self._found: dict[str, list[str]] = {}

    def matching(self, case: str) -> list[str]:
        if case not in self._found:
            text = as_written(case)
            parts = {text[n : n + size] for size in self._lengths for n in range(len(text) + 1)}
            near = (pattern for key in parts & self._filed.keys() for pattern in self._filed[key])
            wild = [pattern for pattern in near if matches(pattern, text)]
            self._found[case] = [*self._exact.get(text, ()), *wild]
        return self._found[case]


@functools.cache
def _pieces(pattern: str) -> list[str]:
    return [piece.replace(r"\*", "*") for piece in re.split(r"(?<!\\)\*", as_written(pattern))]
