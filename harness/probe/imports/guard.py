"""Keep a process, and all that it forks, from the network, from programs and from others' files.

An audit hook refuses what Python code tries, and says why. The kernel refuses sockets and programs
to native code too. Neither needs root, and neither can be undone. This is a guard against careless
modules, not hostile ones: on Linux, native code can still write a file that it names in full.
"""

from __future__ import annotations

import ctypes
import errno
import os
import platform
import socket
import struct
import sys
import tempfile
from typing import Any

from harness.probe import reads

_NETWORK = {
    f"socket.{name}"
    for name in "bind connect sendto getaddrinfo gethostbyaddr gethostbyname getnameinfo".split()  # noqa: SIM905
}
_PROGRAMS = {"os.exec", "os.posix_spawn", "os.spawn", "os.system", "subprocess.Popen"}
# The events that change files, with the number of leading arguments that are paths.
_WRITES = {
    **dict.fromkeys(("open", "os.chflags", "os.chmod", "os.chown", "os.mkdir", "os.remove"), 1),
    **dict.fromkeys(("os.removexattr", "os.rmdir", "os.setxattr", "os.truncate", "os.utime"), 1),
    **dict.fromkeys(("shutil.rmtree", "sqlite3.connect"), 1),
    **dict.fromkeys(("os.link", "os.rename", "os.symlink"), 2),
}
_WATCHED = {"socket.__new__", *_NETWORK, *_PROGRAMS, *_WRITES}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
# Python stores bytecode, and the probe stores what it has read.
_TRUSTED = ("importlib._bootstrap_external", "_frozen_importlib_external", reads.__name__)
# Libraries keep their caches in these, so a module that makes one can still be imported.
_FOLDERS = (
    *("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "HF_HOME"),
    *("TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR"),
)
# The numbers of the system calls socket, execve and execveat.
_SYSTEM_CALLS = {"x86_64": (41, 59, 322), "aarch64": (198, 221, 281)}
_PR_SET_SECCOMP, _PR_SET_NO_NEW_PRIVS, _SECCOMP_MODE_FILTER = 22, 38, 2
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _FAIL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
_MACOS_PROFILE = b"(version 1) (allow default) (deny process-exec*) (deny network* (remote ip))"


class Refused(PermissionError):
    """The error that a module gets when it tries what the guard forbids."""


def confine() -> None:
    """Take the network and all programs away, and let only the working directory be written."""
    scratch = os.path.realpath(os.getcwd())

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _WATCHED and (deed := _forbidden(event, arguments, scratch)):
            raise Refused(errno.EPERM, deed)

    sys.addaudithook(audit)
    if sys.platform == "darwin":
        ctypes.CDLL(None).sandbox_init(_MACOS_PROFILE, 0, ctypes.byref(ctypes.c_char_p()))
    else:
        _fail_system_calls(_SYSTEM_CALLS.get(platform.machine(), ()))
    move_to_new_folder()


def move_to_new_folder() -> None:
    """Make an empty folder in this one, as the working directory, the home and every cache."""
    folder = tempfile.tempdir = tempfile.mkdtemp(dir=os.getcwd())
    os.chdir(folder)
    os.environ.update(dict.fromkeys(_FOLDERS, folder))


def _forbidden(event: str, arguments: tuple[Any, ...], scratch: str) -> str | None:
    """Say what an audited event would do that is forbidden, or give None if it is harmless."""
    if event == "socket.__new__":
        return "uses the network" if arguments[1] in (socket.AF_INET, socket.AF_INET6) else None
    if event in _NETWORK:
        return "uses the network"
    if event in _PROGRAMS:
        return "starts a program"
    if event == "open" and not arguments[2] & _WRITING:
        return None
    if sys._getframe(2).f_globals.get("__name__") in _TRUSTED:
        return None
    for given in arguments[event == "os.symlink" : _WRITES[event]]:  # A link may lead anywhere.
        if isinstance(given, int):  # An open file.
            continue
        path = os.path.realpath(os.fsdecode(given))
        harmless = path == os.devnull or (event == "os.mkdir" and os.path.isdir(path))
        if not (harmless or path.startswith(scratch + os.sep)):
            return f"changes {path}"
    return None


def _fail_system_calls(numbers: tuple[int, ...]) -> None:
    """Have Linux fail these system calls with EPERM, by a seccomp filter."""
    rules = [(_LOAD, 0, 0, 0)]
    for number in numbers:
        rules += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.EPERM)]
    rules.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program = struct.pack("HP", len(rules), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_SECCOMP_MODE_FILTER), program)
