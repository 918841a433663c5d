"""The errors that end a command early. `harness.cli` turns each into a message and an exit code."""

import difflib
from collections.abc import Iterable


class HarnessError(Exception):
    """An expected error, shown to the user as a message that says where, what, and what to do."""

    exit_code: int


class InputError(HarnessError):
    """A bad command line or input file, or a selection that matches nothing."""

    exit_code = 2


class MachineError(HarnessError):
    """An install, a clone or the machine itself failed, so the harness has no verdict."""

    exit_code = 3


class NoSuchCommitError(MachineError):
    """A repository was read, and has no commit of the name that was asked for."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Give the message for an unknown name, with its nearest match or else all the choices."""
    choices = list(choices)
    if nearest := difflib.get_close_matches(name.lower(), choices, n=1):
        return f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {kind} {name!r}; choose from {', '.join(choices)}"
