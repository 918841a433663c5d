"""Edit the entries of known-failures.toml as text, and leave every comment with its own entry.

tomlkit counts the comment above an entry as the end of the entry before, and moves entries of two
kinds apart. So the entries' lines are found here, and tomlkit sees one entry at a time.
"""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import tomlkit
from tomlkit.items import AoT

Table = dict[str, Any]
_HEADER = re.compile(r"""\s*\[\[\s*["']?(\w+)["']?\s*\]\]""")


def edit(
    text: str, kind: str, remove: Collection[int], add: Sequence[Table], amend: Mapping[int, Table]
) -> str:
    """Edit the `[[kind]]` entries, which are numbered from 1.

    `amend` has, for an entry, either keys to set in it or items to add to its `except`.
    """
    lines = (text.rstrip("\n") + "\n").split("\n")
    spans = _spans(lines)
    top = spans[0][1] if spans else len(lines)
    document = tomlkit.parse("\n".join(lines[:top]) + "\n")
    if kind in document:  # The entries are written inline, in one list.
        listed: Any = document[kind]
        for number, keys in amend.items():
            _amend(listed[number - 1], keys)
        for number in sorted(remove, reverse=True):
            del listed[number - 1]
        listed.extend(tomlkit.value(_value(entry)) for entry in add)
        return (tomlkit.dumps(document) + "\n".join(lines[top:])).rstrip("\n") + "\n"

    own = [(header, end) for found, header, end in spans if found == kind]
    for number, (header, end) in reversed(list(enumerate(own, 1))):
        if number in remove:
            del lines[_start(lines, header, end) : end]
        elif number in amend:
            lines[header:end] = _amended(lines[header:end], kind, amend[number])
    kept = "\n".join(lines).rstrip("\n") + "\n"
    return kept + "".join(f"\n[[{kind}]]\n{_keys(entry)}" for entry in add)


def _amended(lines: list[str], kind: str, keys: Table) -> list[str]:
    """Give the lines of one entry with an amendment, in the style that its `except` already has."""
    text = "\n".join(lines) + "\n"
    document: Any = tomlkit.parse(text)
    entry = document[kind][0]
    if "except" in keys and "except" not in entry:
        text += _keys(keys)
    elif "except" in keys and isinstance(entry["except"], AoT):
        text += "".join(f"[[{kind}.except]]\n{_keys(item)}" for item in keys["except"])
    else:
        _amend(entry, keys)
        text = tomlkit.dumps(document)
    return text.rstrip("\n").split("\n")


def _amend(entry: Any, keys: Table) -> None:
    if "except" in keys:
        items = (tomlkit.value(_value(item)) for item in keys["except"])
        entry.setdefault("except", tomlkit.array()).extend(items)
    else:
        entry.update(keys)


def _keys(table: Table) -> str:
    """Write a key on each line, and give each item of a list a line of its own."""
    lines = []
    for key, value in table.items():
        if isinstance(value, list):
            lines += [f"{key} = [", *(f"    {_value(item)}," for item in value), "]"]
        else:
            lines.append(f"{key} = {_value(value)}")
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_value(v)}" for key, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return str(tomlkit.item(value).as_string())


def _spans(lines: list[str]) -> list[tuple[str, int, int]]:
    """Give each entry's kind, its header's line, and the line after its last key."""
    headers: list[tuple[str, int]] = []
    for number, line in enumerate(lines):
        last = headers[-1][1] if headers else 0
        # What looks like a header may stand inside a string, which is then unfinished above it.
        if (found := _HEADER.match(line)) and _is_whole(lines[last:number]):
            headers.append((found[1], number))
    spans = []
    ends = [*(header for _, header in headers[1:]), len(lines)]
    for (kind, header), end in zip(headers, ends, strict=False):
        while _is_comment(lines[end - 1]) or not lines[end - 1].strip():
            end -= 1
        spans.append((kind, header, end))
    return spans


def _is_whole(lines: list[str]) -> bool:
    """Say whether these lines are valid TOML on their own."""
    try:
        tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:
        return False
    return True


def _start(lines: list[str], header: int, end: int) -> int:
    """Give the first line to delete with an entry: its comment goes too, and one blank line."""
    start = header
    while start and _is_comment(lines[start - 1]):
        start -= 1
    if start == 0:  # That comment opens the file, and is about all of it.
        return header
    return start - 1 if not (lines[start - 1].strip() or lines[end].strip()) else start


def _is_comment(line: str) -> bool:
    # The last line of a multi-line string may start with # too.
    return line.lstrip().startswith("#") and not line.rstrip().endswith(('"""', "'''"))
