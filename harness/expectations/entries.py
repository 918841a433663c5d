"""Edit the `[[failure]]` entries of a TOML text, and leave every comment with its own entry.

tomlkit counts the comment above an entry as the end of the entry before, so it cannot remove or
extend one by itself. Here it finds the lines, and the text is edited.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT

from harness.errors import InputError

_MARK = "\N{PUSHPIN} an entry starts here"
Table = dict[str, Any]


def edit(
    text: str,
    remove: Collection[int],
    excepted: Mapping[int, Sequence[Table]],
    add: Sequence[Table],
) -> str:
    """Entries are numbered from 1. `excepted` are items for their `except` lists."""
    document = tomlkit.parse(text.rstrip("\n") + "\n")
    tables: Any = document.get("failure", AoT([]))
    if not isinstance(tables, AoT):
        raise InputError("known-failures.toml: accept needs each entry written as [[failure]]")
    new_lists = {}
    for number, items in excepted.items():
        listed = tables[number - 1].get("except")
        if listed is None:
            listed = new_lists[number] = tomlkit.array().multiline(True)
        for item in items:
            if isinstance(listed, AoT):
                raise InputError("known-failures.toml: accept needs except written as [{ ... }]")
            inline = tomlkit.inline_table()
            inline.update(item)
            listed.append(inline)

    lines = tomlkit.dumps(document).split("\n")
    for number, (header, end) in reversed(list(enumerate(_spans(document), 1))):
        if number in remove:
            del lines[_start(lines, header, end) : end]
        elif number in new_lists:
            lines.insert(end, f"except = {new_lists[number].as_string()}")
    kept = "\n".join(lines).rstrip("\n") + "\n"
    return kept + "".join("\n" + tomlkit.dumps({"failure": [entry]}) for entry in add)


def _spans(document: tomlkit.TOMLDocument) -> list[tuple[int, int]]:
    """Give each entry's header line and the line after its last key. Spoils the document."""
    tables: Any = document.get("failure", [])
    for table in tables:
        table.comment(_MARK)
    lines = tomlkit.dumps(document).split("\n")
    headers = [number for number, line in enumerate(lines) if _MARK in line]
    spans = []
    for header, end in zip(headers, [*headers[1:], len(lines)], strict=False):
        while _is_comment(lines[end - 1]) or not lines[end - 1].strip():
            end -= 1
        spans.append((header, end))
    return spans


def _start(lines: list[str], header: int, end: int) -> int:
    """An entry goes with the comment directly above it, and with one blank line."""
    start = header
    while start and _is_comment(lines[start - 1]):
        start -= 1
    if start == 0:  # That comment opens the file, and is about all of it.
        return header
    return start - 1 if not (lines[start - 1].strip() or lines[end].strip()) else start


def _is_comment(line: str) -> bool:
    # The last line of a multi-line string may start with # too.
    return line.lstrip().startswith("#") and not line.rstrip().endswith(('"""', "'''"))
