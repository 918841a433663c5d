"""Run git, and ask it about a user's repository, which is only ever read."""

import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from harness import files
from harness.credentials import redact
from harness.envs.processes import group_killed_with_parent
from harness.errors import InputError, MachineError

# Under a git hook these point at the user's repository.
_INHERITED = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
)
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "600",
    "GIT_OPTIONAL_LOCKS": "0",
}


def run_git(*arguments: str | Path, stdin: bytes = b"", env: dict[str, str] | None = None) -> bytes:
    """Run git with its prompts turned off, and give its output. A failure is a `MachineError`."""
    import git  # GitPython is slow to import, and most pins need no repository.

    for name in _INHERITED:
        os.environ.pop(name, None)
    with tempfile.TemporaryFile() as stream:
        stream.write(stdin)
        stream.seek(0)
        status, output, said = git.Git().execute(
            ["git", *map(str, arguments)],
            istream=stream,
            env={**_UNATTENDED, **(env or {})},
            with_extended_output=True,
            with_exceptions=False,
            stdout_as_string=False,
            strip_newline_in_stdout=False,
            process_group=group_killed_with_parent(),
        )
    if status:
        said = redact(said.strip())[-2000:] or f"status {status}"
        raise MachineError(redact(f"git failed: {said}"))
    return bytes(output)


def git_in(folder: Path, *arguments: str) -> str:
    """Run git in a folder, and give its output as text without the final line end."""
    return os.fsdecode(run_git("-C", folder, *arguments)).removesuffix("\n")


def list_files(work_tree: Path, *options: str) -> list[str]:
    """Give the lines of `git ls-files` with these options."""
    return git_in(work_tree, "ls-files", "-z", *options).split("\0")[:-1]


def staged_entries(work_tree: Path) -> dict[str, tuple[str, str]]:
    """Give the mode and object id of each path in a work tree's index."""
    rows = (line.partition("\t") for line in list_files(work_tree, "--stage"))
    return {path: (about.split()[0], about.split()[1]) for about, _, path in rows}


def read_config(*command: str | Path) -> dict[str, str]:
    """Give the settings that a `git config` command lists."""
    entries = os.fsdecode(run_git(*command, "-z", "--list")).split("\0")
    return dict(entry.partition("\n")[::2] for entry in entries)


def borrow_objects(git_dir: Path, lender: Path) -> None:
    """Let one git folder read the objects of another, whose history may be shallow."""
    files.write(git_dir / "objects/info/alternates", f"{lender / 'objects'}\n")
    (git_dir / "shallow").unlink(missing_ok=True)
    if (lender / "shallow").exists():
        shutil.copy(lender / "shallow", git_dir)


def git_folder(path: Path) -> Path:
    """Give the git folder of the repository whose top folder is `path`."""
    # The ceiling keeps a plain folder from passing for the repository around it.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(path.resolve().parent)}
    query = ["rev-parse", "--path-format=absolute", "--git-common-dir"]
    try:
        found = run_git("-C", path, *query, env=ceiling)
    except MachineError as error:
        raise MachineError(f"{path} is not a git repository ({error})") from None
    return Path(os.fsdecode(found.removesuffix(b"\n")))


def state_of(folder: Path, used: Collection[str]) -> tuple[str | None, bool]:
    """Give a work tree's checked-out commit, if any, and whether its files differ from that.

    A file that git does not track counts only if it is `used`, since the pins file may be one.
    """
    try:
        git_folder(folder)
        head = git_in(folder, "rev-parse", "--verify", "HEAD^{commit}")
        edited = git_in(folder, "status", "--porcelain", "-uno", "--ignore-submodules=all")
        tracked = list_files(folder)
    except MachineError:
        return None, False
    return head, bool(edited) or not set(used) <= set(tracked)


def merge_base(folder: Path, revision: str) -> str:
    """Give the merge base of a work tree's HEAD and a revision, for `bump --against`."""
    where = f"--against {revision}: {folder}"
    try:
        git_folder(folder)
    except MachineError:
        raise InputError(f"{where} is not the top folder of a git work tree") from None
    try:
        query = ["--verify", "--end-of-options", f"{revision}^{{commit}}"]
        commit = git_in(folder, "rev-parse", *query)
    except MachineError:
        raise InputError(f"{where} has no such revision; fetch it there") from None
    try:
        return git_in(folder, "merge-base", "HEAD", commit)
    except MachineError:
        raise InputError(
            f"{where} shares no history with it; in a shallow clone, run `git fetch --unshallow`"
        ) from None
