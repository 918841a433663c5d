"""Put any text into GitHub's Markdown so that it stays text.

GitHub finds @names, #numbers and addresses after it has read the Markdown, so a backslash does not
stop it. Only code is left alone, and so whatever is not a plain word is set as code.
"""

import html
import re
from collections.abc import Callable, Iterable, Sequence

from harness.report.text import clipped, printable

# A word such as "today's", or a number, a version, a date or a time.
_PLAIN_WORD = re.compile(r"[^\W\d_]+([-'\u2019/][^\W\d_]+)*|e\.g|[-+]?\d{1,6}([-,.:/]\d{1,4})*%?")
# Our own messages put a command between backticks, and it counts as one word.
_WORD = re.compile(r"`[^`]+`[,.:;]?(?!\S)|\S+")
# GitHub's parser knows no code span with over 80 backticks round it, and no fence of over 255.
_TOO_MANY_BACKTICKS = re.compile("(`{60})`+")


def code(text: str, width: int = 300) -> str:
    """Write text as one line of inline code, cut to `width`."""
    line = clipped(" ".join(_quotable(text).split()), width)
    if not line:
        return ""
    fence, pad = _fence(line, 1), " " if "`" in line else ""
    return f"{fence}{pad}{line}{pad}{fence}"


def prose(text: str, width: int = 500, as_code: Callable[[str], str] = code) -> str:
    """Write a sentence as Markdown, with each word that GitHub might interpret set as code."""

    def written(found: re.Match[str]) -> str:
        word = found[0]
        name = word.rstrip(",.:;!?").strip("\"'")
        name = name if "(" in name[1:] else name.strip("()").rstrip(",.:;")
        if not name or _PLAIN_WORD.fullmatch(name):
            return word if name else as_code(word)
        before, _, after = word.partition(name)
        quoted = re.fullmatch("`([^`]+)`", name)
        return before + as_code(quoted[1] if quoted else name) + after

    return _WORD.sub(written, clipped(" ".join(printable(text).split()), width))


def block(text: str, language: str = "text") -> str:
    """Write text as a fenced code block that nothing in it can close."""
    text = _quotable(text).strip("\n")
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Make a table of cells that are Markdown already. A bar is escaped, even inside code."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def folded(title: str, parts: Iterable[str]) -> str:
    """Fold these parts away under a title, which GitHub reads as HTML and not as Markdown."""
    title = prose(title, 200, lambda name: f"<code>{html.escape(_quotable(name))}</code>")
    return "\n\n".join([f"<details><summary>{title}</summary>", *parts, "</details>"])


def _quotable(text: str) -> str:
    return _TOO_MANY_BACKTICKS.sub(r"\1...", printable(text))


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
