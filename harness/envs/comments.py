"""Tell the comments of C++, CMake, shell and YAML files from their code."""

import re

from harness.envs.layout import matches

_LIKE_C = ("*.c", "*.cc", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp", "*.mm", "*.fbs")
_C_TOKEN = re.compile(
    rb"""//(?:\\\n|[^\n])*|/\*.*?\*/|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])*')""", re.S
)
# A raw string may hold anything, and so may what follows a quote that separates digits.
_C_DOUBT = re.compile(rb"""\b(?:u8|[uUL])?R"|\b\d+'""")
_IDLE_LINE = rb"[ \t]*(?:#(?![!\[])[^\r\n]*)?\r?\n"  # Blank, or only a comment.
# By the files' patterns: a line to drop, or else text to keep, in which no line is a comment.
# Where the end of such text is in doubt, as with a here-document, the rest of the file is kept.
_HASH_TOKENS = {
    ("*CMakeLists.txt", "*.cmake"): (
        _IDLE_LINE,
        rb"""#?\[=*\[.*|#[^\n]*|\\.|"(?:\\.|[^"\\])*"|".*""",
    ),
    ("*.sh",): (
        _IDLE_LINE,
        rb"""(?:\A|[ \t])#[^\n]*|\\.|\$\{\w+\}|'[^']*'|"(?:\\.|\$\{\w+\}|\$(?![({])|[^"\\$`])*"|"""
        rb"""(?:<<|\$['{]|\(\(|["'`#]).*""",
    ),
    # A comment may not interrupt a plain scalar, and a quote inside one opens no string.
    ("*.yaml", "*.yml"): (
        rb"%b(?=(?:%b)*(?: *(?:- +)?[\w.]+:\s|- |\Z))" % (_IDLE_LINE, _IDLE_LINE),
        rb"""(?:^|[ \t])#[^\r\n]*|(?P<quote>["'])[^"'\\#\n]*(?<![\s\[{,:])(?P=quote)|"""
        rb"""(?:["']|[|>][-+\d]*[ \t]*[\r\n#]).*""",
    ),
}


def has_comments(path: str) -> bool:
    """Say whether a file is of a kind, Python included, whose comments can be told apart."""
    return any(matches(path, patterns) for patterns in (["*.py"], _LIKE_C, *_HASH_TOKENS))


def only_comments_differ(path: str, old: bytes | None, new: bytes | None) -> bool:
    """Say whether two versions of a file that is not Python surely have the same lines of code."""
    if not (old and new):
        return False
    for patterns, (dropped, kept) in _HASH_TOKENS.items():
        if matches(path, patterns):
            tokens = re.compile(rb"^(?<!\\\n)%b|(%b)" % (dropped, kept), re.S | re.M)
            # Only on the first line does `#!` name an interpreter.
            same_start = old.startswith(b"#!") == new.startswith(b"#!")
            return same_start and tokens.sub(rb"\1", old) == tokens.sub(rb"\1", new)
    if not matches(path, _LIKE_C) or _C_DOUBT.search(old + new):
        return False

    def code(text: bytes) -> list[bytes]:
        lines = _C_TOKEN.sub(lambda token: token[1] or b" ", text).splitlines()
        ends = [b"", *lines]  # An empty line ends a macro that the line before continues.
        return [
            s.strip() for s, last in zip(lines, ends, strict=False) if s.strip() or b"\\" in last
        ]

    return code(old) == code(new)
