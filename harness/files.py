"""Read, write and hash files safely: with size limits, atomic writes and clear errors."""

import codecs
import contextlib
import errno
import hashlib
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from harness import litter
from harness.credentials import redact
from harness.errors import HarnessError, InputError, MachineError

LARGEST_FILE = 8 * 2**20
_CHUNK = 2**16

ReadBack = Callable[[Path], object]
"""A check that reads a file's new text from a temporary path, and raises if it is wrong."""
Replacement = tuple[Path, str, ReadBack]
"""A file, its new text, and the check of that text: the arguments of `replace`."""


def read_bytes(path: Path, limit: int = LARGEST_FILE) -> bytes:
    too_large = f"{path}: the file is larger than the limit of {limit // 2**20} MiB"
    chunks, size = [], 0
    try:
        with path.open("rb") as stream:
            if (stated := os.fstat(stream.fileno()).st_size) > limit:
                raise InputError(too_large)
            # `read` allocates all that it is asked for, and a pipe states no size.
            while chunk := stream.read(max(stated - size, _CHUNK)):
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise InputError(too_large)
    except PermissionError as error:
        raise explained(error, path) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return b"".join(chunks)


def read_text(path: Path, limit: int = LARGEST_FILE) -> str:
    """Read a UTF-8 file, with or without a BOM. Line ends come back as `\\n`."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8; save it as UTF-8") from None


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line's repr shows what an editor hides, such as a no-break space.
        at = re.search(r"at line (\d+)", str(error))
        line = redact(text.split("\n")[int(at[1]) - 1]) if at else None
        shown = f"; the line is {line[:200]!r}" if line else ""
        raise InputError(f"{path}: not valid TOML: {error}{shown}") from None


def check_format(path: Path, found: object, supported: int) -> None:
    """Refuse a file whose format version is not the supported one."""
    if str(found) != str(supported):
        raise InputError(
            f"{path}: the format version is {found!r}, but this harness reads {supported}; "
            "if a newer harness wrote the file, upgrade"
        )


def explained(error: OSError, path: Path | None = None) -> HarnessError:
    """Turn an OS error into one that names the path and the remedy. A permission is bad input."""
    where = path or error.filename
    said = f"{where}: {error.strerror}" if where and error.strerror else str(error)
    if where and error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return InputError(f"{said}; give this user access to it and to its folder")
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MachineError(f"{said}; free some space, e.g. with `harness cache prune`")
    return MachineError(said)


def own_folder(project_folder: Path) -> Path:
    """Give a project's `.harness` folder, creating it with a .gitignore if need be."""
    folder = project_folder / ".harness"
    if not (folder / ".gitignore").exists():
        write(folder / ".gitignore", "*\n")
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock the project in `folder`, so that no other command changes its files meanwhile.

    Hold it from reading a file until writing it back. A thread may take it again inside itself.
    """
    from filelock import FileLock  # Slow to import, and `--help` has no need of it.

    with FileLock(own_folder(folder.resolve()) / "files.lock", is_singleton=True):
        yield


def is_stream(path: Path) -> bool:
    """Say whether a path is a device or a pipe. /dev/stdout is, even if redirected to a file."""
    return str(path.parent) in ("/dev", "/dev/fd") or (path.exists() and not path.is_file())


def write(path: Path, content: str | bytes) -> None:
    """Write a file whole or not at all, so that a full disk or a kill loses nothing."""
    data = content.encode() if isinstance(content, str) else content
    if is_stream(path):
        with contextlib.suppress(BrokenPipeError), path.open("ab") as stream:
            stream.write(data)
        return
    with _drafting_beside(path), _draft(path, data, sync=False) as draft:
        os.replace(draft, path.resolve())


def replace(path: Path, text: str, read_back: ReadBack) -> None:
    """Rewrite one of the user's files atomically, if `read_back` accepts the new text.

    `text` has the line ends that `read_text` gives. The file keeps its own, and its BOM, mode and
    owner. A symbolic link stays a link. The new content is on the disk when this returns.
    """
    replace_together((path, text, read_back))


def replace_together(*changes: Replacement) -> None:
    """Rewrite several files as `replace` does, touching none until all have been read back."""
    with contextlib.ExitStack() as stack:
        # One lock for each folder, since there may be more files than a process can hold open.
        for path in {path.resolve().parent: path for path, _, _ in changes}.values():
            stack.enter_context(_drafting_beside(path))
        drafts = {}
        for path, text, read_back in changes:
            draft = stack.enter_context(_draft(path, _encoded_like(path, text), sync=True))
            try:
                read_back(draft)
            except InputError as error:
                said = str(error).replace(str(draft), path.name).replace(draft.name, path.name)
                raise InputError(
                    f"{path} was left as it is, because its new text would not read back: {said}"
                ) from None
            drafts[path.resolve()] = draft
        for target, draft in drafts.items():
            os.replace(draft, target)
    for folder in {target.parent for target in drafts}:
        with litter.opened(folder) as descriptor:
            os.fsync(descriptor)


def _encoded_like(path: Path, text: str) -> bytes:
    old = path.read_bytes() if path.exists() else b""
    if 2 * old.count(b"\r\n") > old.count(b"\n"):
        text = text.replace("\n", "\r\n")
    return text.encode("utf-8-sig" if old.startswith(codecs.BOM_UTF8) else "utf-8")


def _drafting_beside(path: Path) -> contextlib.AbstractContextManager[None]:
    folder = path.resolve().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    return litter.drafting_in(folder)


@contextlib.contextmanager
def _draft(path: Path, data: bytes, sync: bool) -> Iterator[Path]:
    """Write `data` to a temporary file beside `path`, with that file's mode and owner."""
    target = path.resolve()
    draft = target.with_name(litter.draft_name())
    try:
        with draft.open("xb") as stream:
            # Before the content, which may be private. Only root may give a file away.
            with contextlib.suppress(FileNotFoundError, PermissionError):
                old = target.stat()
                draft.chmod(stat.S_IMODE(old.st_mode))
                os.chown(draft, old.st_uid, old.st_gid)
            stream.write(data)
            if sync:
                stream.flush()
                os.fsync(stream.fileno())
        yield draft
    except OSError as error:  # The draft's name would mean nothing to the user.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def key(*parts: object) -> str:
    """Give a short stable hash of values that JSON can hold, or whose `str` identifies them."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def file_key(path: Path) -> str:
    """Give the SHA-256 of a file's content."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except PermissionError as error:
        raise explained(error, path) from None
