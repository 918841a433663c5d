"""The manual agrees with the product, and with itself."""

import ast
import re
import shlex
from itertools import pairwise

import click
import pytest
from manual_pages import MARKDOWN, PAGES, blocks, not_printed
from support import ROOT

from harness.cli import load_command
from harness.cli.reference import reference

DOCS = ROOT / "docs"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def links(page):
    parts = [
        part for token in MARKDOWN.parse(page.read_text("utf-8")) for part in token.children or ()
    ]
    found = [part.attrs.get("href", part.attrs.get("src")) for part in parts]
    return [link for link in found if link and "://" not in link]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens = MARKDOWN.parse(page.read_text("utf-8"))
    titles = [text.content for start, text in pairwise(tokens) if start.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_command_reference_is_up_to_date():
    assert (DOCS / "commands.md").read_text("utf-8") == reference(), "run `make docs`"


def test_the_readme_names_every_page():
    named = {link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} - named == set()


def test_the_manual_has_at_most_20000_words():
    written = [ROOT / "README.md", *set(DOCS.glob("*.md")) - {DOCS / "commands.md"}]
    assert sum(len(page.read_text("utf-8").split()) for page in written) <= 20_000


def test_the_pages_that_the_source_names_exist():
    sources = [
        path
        for folder in ("harness", "suites", "benchmarks", "examples")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".toml", ".yml")
    ]
    text = "\n".join(path.read_text("utf-8") for path in [*sources, ROOT / "Makefile"])
    named = set(re.findall(r"\bdocs/([\w-]+\.md)", text))
    assert named
    assert named - {page.name for page in DOCS.glob("*.md")} == set()


@each_page
def test_each_link_leads_to_a_file_and_a_heading(page):
    for link in links(page):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@each_page
def test_each_command_that_is_shown_has_its_options(page):
    text = "\n".join(text for language, text in blocks(page) if language in ("sh", "console"))
    for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )?harness (\w[^;&|\n]*)", text, re.M):
        name, *words = shlex.split(line, comments=True)
        command = load_command(name)
        if isinstance(command, click.Group) and words:
            command = command.commands[words[0]]
        known = {
            option for param in command.params for option in (*param.opts, *param.secondary_opts)
        }
        used = {word.partition("=")[0] for word in words if word.startswith("-")}
        assert used <= known | {"--help"}, line


def test_troubleshooting_quotes_messages_that_the_product_has():
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT / "harness").rglob("*.py")]
    constants = [
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    ]
    said = "\n".join(node.value for node in constants if isinstance(node.value, str))
    tables = re.findall(
        r"^\| Message .*\n((?:\|.*\n)+)", (DOCS / "troubleshooting.md").read_text(), re.M
    )
    quoted = re.findall(r"^\| `(.*?)` \|", "".join(tables), re.M)
    assert len(quoted) > 20
    assert [part for quote in quoted for part in quote.split("...") if part not in said] == []


def test_output_is_matched_in_order_and_apart_from_hashes_and_builds():
    output = "torch 2.7.0+cpu, executorch 0123456789 over 0.6.0\nmore\nPassed: 3 cells (1 s)"
    shown = ["torch 2.7.0+cu126, executorch 6a085fff7f over 0.6.0", "...", "Passed: 3 cells ..."]
    assert not_printed(shown, output) is None
    assert not_printed(shown[::-1], output) is not None
    assert not_printed(["Passed: 4 cells ..."], output) == "Passed: 4 cells ..."
