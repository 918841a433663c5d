"""The content-addressed cache on disk: `$HARNESS_CACHE/<kind>/<key>/`."""

import contextlib
import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec
import platformdirs
from filelock import FileLock

from harness import files
from harness.errors import InputError

COMPLETE = ".complete"
T = TypeVar("T")


def read_json(path: Path, shape: type[T]) -> T | None:
    """Read one of the cache's JSON files, or give None if it is absent or damaged."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except (OSError, ValueError, RecursionError):
        return None


class Cache(contextlib.ExitStack):
    """The folders in the cache. Each is built in place under a lock, and then marked complete.

    An entry cannot be built aside and renamed, because an environment's scripts hold absolute
    paths. Each entry that this object has handed out stays share-locked until `close`, so that
    nothing prunes it meanwhile.
    """

    def __init__(self, root: Path | None = None) -> None:
        super().__init__()
        chosen = root or os.environ.get("HARNESS_CACHE") or platformdirs.user_cache_dir("harness")
        self.root = Path(chosen).expanduser().absolute()
        self._held: set[Path] = set()

    def entry(
        self,
        kind: str,
        key: str,
        build: Callable[[Path], object] = lambda folder: None,
        intact: Callable[[Path], bool] = lambda folder: True,
    ) -> Path:
        """Give an entry's folder, calling `build` on an empty one if it is missing or damaged."""
        folder = self.root / kind / key
        with self._writable():
            folder.parent.mkdir(parents=True, exist_ok=True)
            self._hold(folder)
            with self.lock(folder):
                if not ((folder / COMPLETE).exists() and intact(folder)):
                    _build_afresh(folder, build)
                (folder / COMPLETE).touch()  # Its time is the entry's last use.
        return folder

    def value(
        self, kind: str, key: str, shape: type[T], make: Callable[[], T], refresh: bool = False
    ) -> T:
        """Give a cached JSON value, calling `make` if it is missing, damaged or to be refreshed.

        If a refresh fails, the old value stays in the cache.
        """
        path = self.root / kind / key / f"{kind.removesuffix('s')}.json"
        found: T | None = None

        def read(_: Path) -> bool:
            nonlocal found
            return (found := read_json(path, shape)) is not None

        def build(_: Path) -> None:
            nonlocal found
            files.write(path, msgspec.json.encode(found := make()))

        existed = path.with_name(COMPLETE).exists()
        folder = self.entry(kind, key, build, read)
        if refresh and existed:
            build(folder)
        return cast(T, found)

    def remove(self, folder: Path) -> bool:
        """Delete an entry and give True, or give False if some process is using it."""
        return self.if_unused(folder, _clear)

    def if_unused(self, folder: Path, change: Callable[[Path], object]) -> bool:
        """Call `change` on an entry while nobody can use it. Give False if it is in use."""
        with self._writable(), _use_file(folder) as handle:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            change(folder)
        return True

    def lock(self, folder: Path) -> FileLock:
        """Give the lock under which an entry is built or changed."""
        return FileLock(folder.with_name(f"{folder.name}.lock"))

    @contextlib.contextmanager
    def _writable(self) -> Iterator[None]:
        """Turn a refused write to the cache into an error that says how to fix it."""
        try:
            yield
        except OSError as error:
            refused = error.errno in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)
            path = Path(error.filename or "")
            if not (refused and (path.is_relative_to(self.root) or path in self.root.parents)):
                raise
            raise InputError(
                f"{path}: {error.strerror}; make the cache {self.root} writable, or set "
                "HARNESS_CACHE to a folder that is"
            ) from None

    def _hold(self, folder: Path) -> None:
        """Share-lock an entry until `close`, to mark it as in use."""
        if folder not in self._held:
            fcntl.flock(self.enter_context(_use_file(folder)), fcntl.LOCK_SH)
            self._held.add(folder)
            self.callback(self._held.discard, folder)


def _use_file(folder: Path) -> IO[bytes]:
    # NFS gives a shared lock only on a file open for reading, and an exclusive one for writing.
    return folder.with_name(f"{folder.name}.use").open("a+b")


def _build_afresh(folder: Path, build: Callable[[Path], object]) -> None:
    _clear(folder)
    folder.mkdir()
    try:
        build(folder)
    except Exception:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _clear(folder: Path) -> None:
    if folder.is_dir():
        (folder / COMPLETE).unlink(missing_ok=True)  # First, in case we are killed half way.
        shutil.rmtree(folder)
    else:
        folder.unlink(missing_ok=True)
