"""The two ways in which a command ends early. `harness.cli` turns each into a message."""

import difflib
from collections.abc import Iterable


class HarnessError(Exception):
    """Its text says where, what, and what to do."""

    exit_code: int


class InputError(HarnessError):
    """A bad command line or input file, or a selection that matches nothing."""

    exit_code = 2


class MachineError(HarnessError):
    """The harness could not tell: an install, a clone or the machine itself failed."""

    exit_code = 3


class NoSuchCommitError(MachineError):
    """A repository could be read, and has no commit of that name."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Name a misspelling, with its nearest match or else all the choices."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; choose from {', '.join(choices)}"
