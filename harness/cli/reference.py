"""The command reference, made from the commands themselves. `make docs` writes it."""

import inspect
import re
from collections.abc import Iterator

import click

from harness.cli import COMMANDS, load_command

_INTRODUCTION = """# Commands

<!-- `make docs` writes this page from the commands' own help. Do not edit it by hand. -->

`harness COMMAND --help` prints the same text. All commands share one set of
[exit codes](running.md#exit-codes). An option that ends in `...` may be repeated."""


def reference() -> str:
    rows = [f"| [`{name}`](#harness-{name}) | {_text(job)} |" for name, job in COMMANDS.items()]
    parts = [_INTRODUCTION, "\n".join(["| Command | Job |", "|---|---|", *rows])]
    top = click.Context(click.Group(), info_name="harness")
    for name in COMMANDS:
        parts += _describe(click.Context(load_command(name), top, name))
    return "\n\n".join(parts) + "\n"


def _describe(context: click.Context) -> Iterator[str]:
    command = context.command
    yield f"## {context.command_path}"
    yield f"```\n{' '.join([context.command_path, *command.collect_usage_pieces(context)])}\n```"
    yield from map(_text, inspect.cleandoc(command.help or "").split("\n\n"))
    rows = []
    for option in command.params:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            names = record[0].replace("|", r"\|") + " ..." * option.multiple
            rows.append(f"| `{names}` | {_text(record[1])} |")
    if rows:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *rows])
    if isinstance(command, click.Group):
        for name, part in command.commands.items():
            yield from _describe(click.Context(part, context, name))


def _text(help_text: str) -> str:
    """Turn a command's help into Markdown, escaping all but its backticks."""
    line = " ".join(help_text.replace("\b", "").split())
    line = re.sub(r"\bx>=(\d+)", r"at least \1", re.sub(r"(\d+)<=x<=(\d+)", r"\1 to \2", line))
    return re.sub(r"(`[^`]*`)|[*<|\\]", lambda found: found[1] or f"\\{found[0]}", line)


if __name__ == "__main__":
    print(reference(), end="")
