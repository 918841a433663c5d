"""Read the manual's pages: their fenced blocks, and the commands and output in those."""

import re

from markdown_it import MarkdownIt
from support import ROOT

MARKDOWN = MarkdownIt("commonmark").enable("table")
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
    *sorted((ROOT / "examples").glob("*/README.md")),
]


def blocks(page):
    """Give each fenced block's language and text."""
    tokens = MARKDOWN.parse(page.read_text("utf-8"))
    return [(token.info, token.content) for token in tokens if token.type == "fence"]


def typed(console):
    """Give each command of a console block, with the lines that it is said to print."""
    parts = re.split(r"^\$ (.*)\n", console, flags=re.M)[1:]
    return list(zip(parts[::2], map(str.splitlines, parts[1::2]), strict=True))


def not_printed(shown, output):
    """Give the first of these lines that the output lacks, in this order. `...` is anything."""
    printed = map(_steady, output.splitlines())
    for line in filter(None, map(_steady, shown)):
        pattern = ".*".join(map(re.escape, line.split("...")))
        if line != "..." and not any(re.fullmatch(pattern, each) for each in printed):
            return line
    return None


def _steady(line):
    """Leave out what differs between machines: hashes, the labels of builds, and spacing."""
    line = re.sub(r"\b[0-9a-f]{10,40}\b", "HASH", line)
    return " ".join(re.sub(r"\+(cpu|cu\d+)", "", line).split())
