"""The summary and the comment of a wide bump, most of whose failures are old ones."""

import io
import re

import pytest
from report_records import bumped, wrong
from rich.console import Console
from support import result

from harness.report import markdown, terminal


@pytest.fixture(scope="module")
def made():
    """20,000 cells: 4,000 shared failures, 600 regressions, and 400 cells that move otherwise."""
    long = {"message": "a long line " * 50 + "\nand more" * 50, "traceback": "a frame\n" * 200}

    def failing(stage, kind):
        return result("failed", stage, kind, **long)

    pairs = [[failing("edge", f"Old{n % 800}")] * 2 for n in range(4000)]
    pairs += [(result(), failing("edge", "Widest"))] * 300
    pairs += [(result(), wrong(culprit=f"aten.op{n % 150}.default")) for n in range(300)]
    pairs += [(failing("edge", "Old"), result())] * 200
    pairs += [(failing("edge", "Old"), failing("run", f"Later{n}")) for n in range(200)]
    pairs += [(result(), result(program_size=1))] * (10_000 - len(pairs))
    made = bumped(*pairs)
    assert len(made.results) == 20_000
    return made


def test_the_summary_fits_a_screen_names_wrong_answers_first_and_counts_the_rest(made):
    screen = Console(file=io.StringIO(), width=200)
    screen.print(terminal.summary(made), soft_wrap=True)
    text = screen.file.getvalue()
    assert len(text.splitlines()) < 50 and len(text) < 5000, text
    causes = re.findall("^(?:regressed|already failing): .*", text, re.M)
    assert causes[0].startswith("regressed: compare: values at aten.op0.default (2 cells")
    assert "not shown: 146 causes, 590 cells" in text
    assert "also failing as expected: 997 causes, 4,185 cells" in text
    assert "\nCannot land: 600 regressions from 151 causes (" in text


def test_the_comment_needs_no_scrolling_and_counts_what_it_folds(made):
    comment = markdown.render(made)
    shown = re.sub("<details>.*?</details>", "fold", comment, flags=re.S)
    assert len(shown.splitlines()) < 30 and len(shown) < 2000, shown
    assert len(comment.encode()) <= markdown.LIMIT
    assert "600 regressions from 151 causes" in comment.splitlines()[0]
    assert (
        re.search(r"\| Regressed \| (.*?) \|", shown)[1] == "`compare: values at aten.op0.default`"
    )
    assert "Details and commands: 151 causes, 600 cells" in comment
    assert "Already failing: 1,000 causes, 4,200 cells" in comment
