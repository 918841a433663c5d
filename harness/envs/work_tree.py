"""What git knows of a user's work tree. It is only ever read."""

import os
from collections.abc import Collection
from pathlib import Path

from harness.envs.git_command import git_folder, run_git
from harness.errors import InputError, MachineError


def state_of(folder: Path, used: Collection[str]) -> tuple[str | None, bool]:
    """Give the commit that is checked out, if any, and whether the files differ from it.

    A file that git does not track counts only if it is `used`, since the pins file may be one.
    """
    try:
        git_folder(folder)
        head = _git(folder, "rev-parse", "--verify", "HEAD^{commit}").strip()
        edited = _git(folder, "status", "--porcelain", "-uno", "--ignore-submodules=all")
        tracked = _git(folder, "ls-files", "-z").split("\0")
    except MachineError:
        return None, False
    return head, bool(edited) or not set(used) <= set(tracked)


def merge_base(folder: Path, revision: str) -> str:
    """Give the last commit that the work tree's history shares with a revision of its own."""
    where = f"--against {revision}: {folder}"
    try:
        git_folder(folder)
    except MachineError:
        raise InputError(f"{where} is not the top folder of a git work tree") from None
    try:
        query = ["--verify", "--end-of-options", f"{revision}^{{commit}}"]
        commit = _git(folder, "rev-parse", *query).strip()
    except MachineError:
        raise InputError(f"{where} has no such revision; fetch it there") from None
    try:
        return _git(folder, "merge-base", "HEAD", commit).strip()
    except MachineError:
        raise InputError(
            f"{where} shares no history with it; in a shallow clone, run `git fetch --unshallow`"
        ) from None


def _git(folder: Path, *arguments: str) -> str:
    return os.fsdecode(run_git("-C", folder, *arguments))
