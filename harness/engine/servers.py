"""The client's side of the fork servers."""

import contextlib
import os
import socket
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock
from msgspec import Struct
from msgspec.structs import replace

import harness.probe
from harness.errors import MachineError
from harness.probe.server import wire

BOOT = Path(harness.probe.__file__).with_name("boot.py")
FIRST_HASH_SEED = 1
KEPT_SERVERS = 2
_START_SECONDS = 120
# One parallel op in a server would deadlock every later child; cells are parallel instead.
_ONE_THREAD = (
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "TORCHINDUCTOR_COMPILE_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class Server(Struct, frozen=True):
    """Names a server. The first worker that needs it starts it, at the socket `address`.

    Forks share their parent's hash seed, so each repeat needs a server of its own.
    """

    address: str
    python: str
    hash_seed: int
    isolation: str
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def repeat(self) -> int:
        return self.hash_seed - FIRST_HASH_SEED

    def for_repeat(self, repeat: int) -> "Server":
        address = f"{self.address}-{repeat}" if repeat else self.address
        return replace(self, address=address, hash_seed=FIRST_HASH_SEED + repeat)

    def spawning(self) -> "Server":
        """Name the server whose children start as this one's do, but in a fresh interpreter."""
        return replace(self, address=f"{self.address}s", isolation="spawn")

    def environment(self) -> dict[str, str]:
        """Give the user's variables, less those that would let anything but the pin be imported."""
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "PYTEST_", "VIRTUAL_ENV", "__PYVENV"))
        }
        return {
            **inherited,
            **dict.fromkeys(_ONE_THREAD, "1"),
            # Before 1.0 executorch finds flatc only there.
            "PATH": os.path.dirname(self.python) + os.pathsep + os.environ.get("PATH", os.defpath),
            "PYTHONHASHSEED": str(self.hash_seed),
            "PYTHONNOUSERSITE": "1",
            "PYTHONUNBUFFERED": "1",
            "PYTHONUTF8": "1",
            **dict(self.variables),
        }


class Lease:
    """A connection to a server, which lives for as long as anyone holds one."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._connection = self._connect()

    def close(self) -> None:
        self._connection.close()

    def request(self, request: wire.Request) -> None:
        try:
            request.send(self._connection)
        except ConnectionError:  # It was killed since we last used it.
            self._connection.close()
            self._connection = self._connect()
            request.send(self._connection)

    def warm(self, steps: Sequence[str]) -> None:
        """Have the server take these steps now, and do not wait for it."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self.request(wire.Request(steps, *[theirs.fileno()] * 5))

    def _connect(self) -> socket.socket:
        address = self.server.address
        with FileLock(f"{address}.lock"):
            with contextlib.suppress(OSError):
                return _greeted(_dial(address))
            # Bound here and handed over, so that there is nothing to poll for.
            Path(address).unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener, open(f"{address}.log", "wb") as log:
                listener.bind(address)
                listener.listen(1024)
                connection = _dial(address)
                fd, isolation = listener.fileno(), self.server.isolation
                subprocess.Popen(
                    [self.server.python, BOOT, "server", str(fd), isolation],
                    env=self.server.environment(),
                    cwd=os.path.dirname(address),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[fd],
                    start_new_session=True,
                )
            try:
                return _greeted(connection)
            except OSError:
                said = Path(f"{address}.log").read_text("utf-8", "replace").strip()[-2000:]
                raise MachineError(
                    f"{self.server.python} could not start the probe, which needs Python 3.10 or "
                    f"later: {said or 'it said nothing'}"
                ) from None


class Leases:
    """The servers that the controller itself keeps alive, between one use and the next."""

    def __init__(self) -> None:
        self._held: dict[Server, Lease] = {}
        self._getting = threading.Lock()

    def get(self, server: Server) -> Lease:
        with self._getting:
            self._held[server] = lease = self._held.pop(server, None) or Lease(server)
        return lease

    @property
    def servers(self) -> list[Server]:
        """The servers that are held, the most recently used first."""
        return list(self._held)[::-1]

    def release(self, server: Server) -> None:
        if lease := self._held.pop(server, None):
            lease.close()

    def keep_only(self, servers: Sequence[Server]) -> None:
        for server in set(self.servers) - set(servers):
            self.release(server)


def _dial(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def _greeted(connection: socket.socket) -> socket.socket:
    """Wait for a server's greeting. One that is on its way out closes the connection instead."""
    connection.settimeout(_START_SECONDS)
    with contextlib.suppress(OSError):
        if connection.recv(1) == wire.READY:
            connection.settimeout(None)
            return connection
    connection.close()
    raise ConnectionResetError("the server has gone")
