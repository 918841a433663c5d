"""Make temporary files and scratch folders, and remove those that a killed command left behind.

A command holds a shared lock on each folder in which it has temporary files. The system releases
that lock however the command ends, so temporary files in an unlocked folder belong to nobody.
"""

import contextlib
import fcntl
import functools
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

_DRAFT = re.compile(r"\.harness-[0-9a-f]{32}\.tmp")
# Earlier releases left out the prefix. Outside a project, such a file may be another program's.
_DRAFT_IN_A_PROJECT = re.compile(r"\.(harness-)?[0-9a-f]{32}\.tmp")
_SCRATCH_MARK = ".harness-scratch"
# A socket's path may have about 100 bytes in all.
_LONGEST_TEMP = 60


def draft_name() -> str:
    """Give a new name for a temporary file, which may exist only inside `drafting_in`."""
    return f".harness-{uuid.uuid4().hex}.tmp"


@contextlib.contextmanager
def drafting_in(folder: Path) -> Iterator[None]:
    """Protect this command's temporary files in a folder, and remove abandoned ones there."""
    _remove_drafts_once(folder)
    with _held(folder):
        yield


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a command's scratch folder. While it exists, `tempfile` puts its files there too."""
    _remove_scratch_folders()
    usual = tempfile.gettempdir()
    parent = usual if len(usual.encode()) < _LONGEST_TEMP else "/tmp"
    scratch = tempfile.TemporaryDirectory(prefix="harness-", dir=parent, ignore_cleanup_errors=True)
    with _held(Path(scratch.name)), scratch as name:
        Path(name, _SCRATCH_MARK).touch()  # Only now that it is held may others take it for ours.
        tempfile.tempdir = name
        try:
            yield Path(name)
        finally:
            tempfile.tempdir = usual


def remove_litter(project_folder: Path) -> None:
    """Remove the temporary files and scratch folders that dead commands left behind."""
    with contextlib.suppress(OSError):
        patterns = (".harness/", ".harness/*/", "snapshots/*/*/")
        below = [folder for pattern in patterns for folder in project_folder.glob(pattern)]
        for folder in (project_folder, *below):
            _remove_drafts(folder, _DRAFT_IN_A_PROJECT)
    _remove_scratch_folders()


@functools.cache
def _remove_drafts_once(folder: Path) -> None:
    _remove_drafts(folder, _DRAFT)


def _remove_drafts(folder: Path, pattern: re.Pattern[str]) -> None:
    with contextlib.suppress(OSError):
        # The list comes first: a command that takes the folder later has other names.
        drafts = list(filter(pattern.fullmatch, os.listdir(folder)))
        if drafts and _is_abandoned(folder):
            for name in drafts:
                (folder / name).unlink(missing_ok=True)


def _remove_scratch_folders() -> None:
    with contextlib.suppress(OSError):
        for parent in {tempfile.gettempdir(), "/tmp"}:
            for folder in Path(parent).glob("harness-*"):
                with contextlib.suppress(OSError):
                    ours = (folder / _SCRATCH_MARK).lstat().st_uid == os.getuid()
                    if ours and _is_abandoned(folder):
                        shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _held(folder: Path) -> Iterator[None]:
    """Share-lock a folder. Where that is refused, `_is_abandoned` cannot lock it either."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            descriptor = stack.enter_context(opened(folder))
            # `_is_abandoned` holds it for a moment, but `flock . harness run` would never let go.
            for _ in range(50):
                if _try_lock(descriptor, fcntl.LOCK_SH):
                    break
                time.sleep(0.01)
        yield


def _is_abandoned(folder: Path) -> bool:
    with opened(folder) as descriptor:
        return _try_lock(descriptor, fcntl.LOCK_EX)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def opened(folder: Path) -> Iterator[int]:
    """Hold a folder open, and give its descriptor."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
