"""A rough reading of formatted C++: what a file includes, what it defines, and what that uses.

It only orders suspects, so a definition that it misreads costs a place in a list and no more.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)', re.MULTILINE)
_COMMENT_OR_STRING = re.compile(r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# Moving code to another namespace or header changes nothing that it computes.
_NAMING = re.compile(r"^(?:#include|#pragma once|namespace\b|using [\w: ]+;).*|\b\w+::|::", re.M)
_BOUNDARY = re.compile(r"(?<=\n\})[; ]*\n|\n[ \t]*\n(?=[^\s#])|\n(?=#define )")
_TEMPLATE = re.compile(r"\btemplate\s*<.*?>\n", re.DOTALL)
_NAME = re.compile(
    r"(?:#define|\b(?:class|struct|using|enum(?: class)?)) (\w+)"
    r"|\b(?!__|(?:defined|sizeof|decltype|float|void)\()(\w+)\("
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_PLACEHOLDER = re.compile(r"%[\w.]*|\\.")
_SHORTEST_PHRASE = 16
_TOKEN = re.compile(r"\w+|\S")


def includes(text: str) -> list[str]:
    return _INCLUDE.findall(text)


@functools.lru_cache(maxsize=512)
def definitions(text: str) -> dict[str, str]:
    """Give the code under each top-level name, without comments, strings, layout or namespaces."""
    code = _NAMING.sub("", _COMMENT_OR_STRING.sub("", text))
    found: dict[str, str] = defaultdict(str)
    name = ""
    for piece in _BOUNDARY.split(code):
        if match := _NAME.search(_TEMPLATE.sub("", piece)):
            name = match[1] or match[2]
        if piece.strip("}\\ \n"):  # Otherwise it is the end of a namespace.
            found[name] += "".join(f"{token} " for token in _TOKEN.findall(piece) if token != "\\")
    return dict(found)


def changed_names(before: str, after: str) -> list[str]:
    """Name the definitions whose code differs between two versions, the longest first."""
    old, new = definitions(before), definitions(after)
    both = old | new
    names = [name for name in both if old.get(name) != new.get(name)]
    return sorted(names, key=lambda name: -len(both[name]))


@functools.lru_cache(maxsize=512)
def phrases(text: str) -> frozenset[str]:
    """Give the longer stretches of fixed text in the messages that a file can print."""
    strings = [found[1:-1] for found in _COMMENT_OR_STRING.findall(text) if found[0] == '"']
    parts = (part.strip() for string in strings for part in _PLACEHOLDER.split(string))
    return frozenset(part for part in parts if len(part) >= _SHORTEST_PHRASE and " " in part)


def identifiers(text: str) -> set[str]:
    return set(_IDENTIFIER.findall(text))


def distances(users: Iterable[str], libraries: Iterable[str]) -> dict[str, int]:
    """Give each definition of `libraries` that `users` reach, with the number of calls to it."""
    uses: dict[str, set[str]] = defaultdict(set)
    for text in libraries:
        for name, code in definitions(text).items():
            uses[name].update(_IDENTIFIER.findall(code))
    codes = [code for text in users for code in definitions(text).values()]
    reached = {name for code in codes for name in _IDENTIFIER.findall(code)}
    found: dict[str, int] = {}
    distance = 1
    while fresh := (reached & uses.keys()) - found.keys():
        found |= dict.fromkeys(fresh, distance)
        reached, distance = set().union(*(uses[name] for name in fresh)), distance + 1
    return found
