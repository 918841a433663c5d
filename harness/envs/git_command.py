"""Run git."""

import os
import tempfile
from pathlib import Path

import git

from harness.credentials import redact
from harness.envs.kill_with_parent import group_killed_with_parent
from harness.errors import MachineError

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
    """Run git, which may never prompt, and give its output."""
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
        raise MachineError(
            redact(f"git failed: {redact(said.strip())[-2000:] or f'status {status}'}")
        )
    return bytes(output)


def git_folder(path: Path) -> Path:
    # The ceiling keeps a plain folder from passing for the repository around it.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(path.resolve().parent)}
    try:
        found = run_git(
            "-C", path, "rev-parse", "--path-format=absolute", "--git-common-dir", env=ceiling
        )
    except MachineError as error:
        raise MachineError(f"{path} is not a git repository ({error})") from None
    return Path(os.fsdecode(found.removesuffix(b"\n")))
