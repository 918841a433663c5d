"""Record what a process reads: files, folders and variables. Cached results are keyed on that.

A server reads thousands of files, and most attempts read the same few on top. So reads are written
in sets, each to a file that is named by its hash, and a child's replies only name its sets.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import pathlib
import stat
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Mapping
from typing import IO, Any

FILE, FOLDER, LINK, MODULES, VARIABLE = "file", "folder", "link", "modules", "variable"
"""The kinds of read. `LINK` is where a link leads, and `MODULES` a folder searched by `import`."""
EVERY_VARIABLE = "*"
WHOLE_PIN = "pin"
"""The kind of read of an attempt that started a program, which may read any file of the pin."""
UNKNOWN = "unknown"
"""Stands among the names of sets for reads that cannot be checked later."""

_stat, _listdir, _readlink = os.stat, os.listdir, os.readlink
_NOT_READING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
_HARNESS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
# These open nothing of a pin but the files that they are given.
_SELF_CONTAINED = ("flatc", "ldconfig", "lscpu", "sysctl", "uname")
_SERVER = "harness.probe.server.fork_server"

listeners: list[Callable[[str], None]] = []
"""Each is called with a path when it is first looked at."""

_folder = ""
_ignored: tuple[str, ...] = ()
_seen: set[tuple[str, str]] = set()
_unwritten: dict[tuple[str, str], str] = {}
_sets: list[str] = []
_from_forks: tuple[int, IO[bytes]] | None = None  # An attempt's pid, and what its forks have read.


def watch(scratch: str) -> None:
    """Begin to record, in this process and its forks. The sets are written to `scratch`."""
    global _folder, _ignored
    _folder = tempfile.tempdir = os.environ["TMPDIR"] = scratch
    _ignored = (scratch + os.sep, "/dev/", "/proc/", "/sys/", _HARNESS + "probe", _STANDARD_LIBRARY)
    sys.addaudithook(_audit)
    # Python has no audit event for a look at a file that may be absent, a link or a variable.
    for name, kind in {"stat": FILE, "access": FILE, "readlink": LINK}.items():
        setattr(os, name, _noting_path(kind, getattr(os, name)))
    os.path.lexists = _noting_path(FILE, os.path.lexists)  # `glob` asks this of a plain name.
    if sys.version_info < (3, 11):  # There pathlib has taken its own reference.
        vars(pathlib)["_normal_accessor"].stat = os.stat
    _watch_safetensors()
    _watch_variables(os.environ)


def note_file(path: Any) -> None:
    """Record a file that is read, such as one that native code is about to open."""
    _note_path(FILE, path)


def sets() -> list[str]:
    """Name the sets that hold all that has been read so far."""
    if _from_forks and _from_forks[0] == os.getpid():
        told = os.pread(fd := _from_forks[1].fileno(), os.fstat(fd).st_size, 0)
        for kind, name, seen in map(json.loads, told.split(b"\n")[:-1]):
            if (kind, name) not in _seen:
                _note(kind, name, seen)
    if _unwritten:
        _sets.append(write_set(_folder, _unwritten))
        _unwritten.clear()
    return list(_sets)


def write_set(scratch: str, stamps: Mapping[tuple[str, str], str]) -> str:
    """Write reads with their stamps, and give the set's name. A set that is lost costs a miss."""
    text = json.dumps(sorted([*read, seen] for read, seen in stamps.items())).encode()
    name = f"reads-{hashlib.sha256(text).hexdigest()[:20]}"
    with contextlib.suppress(OSError), open(os.path.join(scratch, name), "xb") as file:
        file.write(text)
    return name


def stamp(kind: str, path: str) -> str:
    """Describe a file or folder cheaply, in a way that any change to it alters."""
    try:
        if kind == FILE:
            found = _stat(path)
            regular = stat.S_ISREG(found.st_mode)
            return f"{found.st_size} {found.st_mtime_ns} {found.st_ino}" if regular else "present"
        if kind == LINK:
            return _readlink(path)
        names = [name for name in _listdir(path) if name not in ("__pycache__", ".harness")]
    except (OSError, ValueError):
        return "absent"
    if kind == MODULES:
        names = [name for name in names if name.endswith((".py", ".so")) or name.isidentifier()]
    return hashlib.sha256(repr(sorted(names)).encode()).hexdigest()[:20]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _EVENTS:  # Python calls this for every `id()` too, so it has to be quick.
        _EVENTS[event](*arguments)


def _opened(path: Any, mode: Any, flags: int) -> None:
    if not flags & _NOT_READING:
        if isinstance(path, str) and path.endswith(".pyc") and "__pycache__" in path:
            with contextlib.suppress(ValueError):
                path = importlib.util.source_from_cache(path)
        note_file(path)


def _listed(path: Any) -> None:
    caller = sys._getframe(2).f_globals.get("__name__", "")
    if caller != __name__:
        _note_path(MODULES if "importlib" in caller and "bootstrap" in caller else FOLDER, path)


def _started(program: Any, arguments: Any, folder: Any, *_: Any) -> None:
    """Record a subprocess's program and the files that it is given. It may read any variable."""
    _note_every_variable()
    if os.path.basename(os.fsdecode(program)) not in _SELF_CONTAINED:
        _note_whole_pin()
    for word in [program, *(arguments if isinstance(arguments, (list, tuple)) else ())]:
        if isinstance(word, (str, bytes, os.PathLike)):
            path = os.path.join(os.fsdecode(folder or ""), os.fsdecode(word))
            if os.path.isabs(word) or stamp(FILE, path) != "absent":
                note_file(path)


def _imported(name: str, extension_file: str | None, *_: Any) -> None:
    note_file(extension_file)
    # multiprocessing starts a fresh Python with no audit event.
    if name in ("multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"):
        _note_whole_pin()


def _forking() -> None:
    """Give an attempt's forks a file for their reads. A server's forks answer for themselves."""
    global _from_forks
    if sys._getframe(2).f_globals.get("__name__") == _SERVER:
        sets()
        _from_forks = None
    elif _from_forks is None:
        _from_forks = os.getpid(), tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _opened,
    "import": _imported,
    "ctypes.dlopen": note_file,
    "sqlite3.connect": note_file,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "os.fork": _forking,
    "os.forkpty": _forking,
    "os.exec": lambda program, arguments, _: _started(program, arguments, None),
    "os.posix_spawn": lambda program, arguments, _: _started(program, arguments, None),
    "os.system": lambda command: _started("sh", (), None),
    "subprocess.Popen": _started,
}


def _note_path(kind: str, given: Any) -> None:
    if not (_folder and isinstance(given, (str, bytes, os.PathLike))):
        return
    # Not abspath, which would drop a ".." that follows a symbolic link.
    path = os.fsdecode(given)
    with contextlib.suppress(OSError):  # The working directory may be gone.
        path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    if (kind, path) not in _seen:
        _seen.add((kind, path))
        if path != _folder and (not path.startswith(_ignored) or "site-packages" in path):
            _note(kind, path, stamp(kind, path))
            for listener in listeners:
                listener(path)


def _note(kind: str, name: str, seen: str = "") -> None:
    _seen.add((kind, name))
    _unwritten[kind, name] = seen
    if _from_forks and _from_forks[0] != os.getpid():  # A fork may end without a word.
        with contextlib.suppress(OSError):
            _from_forks[1].write(json.dumps([kind, name, seen]).encode() + b"\n")


def _note_whole_pin() -> None:
    if (WHOLE_PIN, "") not in _seen:
        _note(WHOLE_PIN, "")


def _noting_path(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def noting(path: Any, *arguments: Any, **keywords: Any) -> Any:
        _note_path(kind, path)
        return function(path, *arguments, **keywords)

    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if function in able:
            able.add(noting)
    return noting


def _watch_safetensors() -> None:
    """Record the weights that safetensors opens in native code, wherever they lie."""
    loader: Any = importlib.machinery.ExtensionFileLoader
    execute = loader.exec_module

    def opening(self: Any, filename: Any, *arguments: Any, **keywords: Any) -> None:
        note_file(filename)

    def exec_module(self: Any, module: Any) -> None:
        execute(self, module)
        if self.name == "safetensors._safetensors_rust":
            with contextlib.suppress(AttributeError, TypeError):  # The import must not fail.
                module.safe_open.__init__ = opening  # Its `__new__` does all the work.

    loader.exec_module = exec_module


def _watch_variables(environ: Any) -> None:
    """Record each variable that is asked for by name, and not as part of a copy of them all."""
    encode, decode = environ.encodekey, environ.decodekey
    listed: dict[str, str] = {}

    def encodekey(name: str) -> Any:
        if type(name) is str and listed.get(name) is not name:
            _note_variable(name)
        return encode(name)

    def decodekey(raw: Any) -> str:
        name: str = decode(raw)
        listed[name] = name
        _note_every_variable()
        return name

    # Dynamo then calls these in place of tracing them, as after `assume_constant_result`.
    vars(encodekey)["_dynamo_marked_constant"] = vars(decodekey)["_dynamo_marked_constant"] = True
    environ.encodekey, environ.decodekey = encodekey, decodekey


def _note_variable(name: str) -> None:
    if (VARIABLE, name) not in _seen:
        _note(VARIABLE, name)


def _note_every_variable() -> None:
    """Record that the user's own code has taken the whole environment.

    Libraries copy it for their subprocesses too, which makes no result depend on every variable.
    """
    frame: Any = sys._getframe(1)
    between = (__name__, "os", "collections.abc", "subprocess")
    while frame.f_globals.get("__name__") in between and frame.f_back:
        frame = frame.f_back
    file = frame.f_code.co_filename
    if not ("site-packages" in file or file.startswith((_HARNESS, _STANDARD_LIBRARY, "<"))):
        _note_variable(EVERY_VARIABLE)
