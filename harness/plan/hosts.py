"""Parse `--host`, whose syntax is that of pytest-xdist's `--tx`, into execnet connections."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from harness.errors import InputError, unknown

_MOST_WORKERS = 1024
_DESTINATION = re.compile(r"(?:(\d{1,9})\*)?(?:ssh=)?((?:\w[\w.-]*@)?\w[\w.-]*)(?::(\d{1,5}))?")
_VARIABLE = re.compile(r"env:([A-Za-z_]\w*)")
# Never wait for a password, or for a machine that has dropped off the network.
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=30",
    "ServerAliveInterval=15",
    "ServerAliveCountMax=4",
)
# It decides which build of torch a version stands for.
_PASSED_ON = ("UV_TORCH_BACKEND",)


@dataclass(frozen=True)
class Host:
    """A remote machine that runs cells over ssh. Without `workers`, its cores and memory decide."""

    destination: str
    port: int | None = None
    workers: int | None = None
    python: str = "python3"
    ssh_config: str | None = None
    variables: tuple[tuple[str, str], ...] = ()

    @property
    def name(self) -> str:
        return self.destination.rpartition("@")[2] + (f":{self.port}" if self.port else "")

    def gateway(self) -> str:
        """Give the execnet spec that opens one ssh connection to this host."""
        options = [f"-o{option}" for option in _SSH_OPTIONS]
        options += [f"-p{self.port}"] if self.port else []
        # A shell reads the interpreter's path, and starts in the home folder.
        python = shlex.quote(re.sub("^~/", "./", self.python))
        parts = [f"ssh={' '.join(options)} {self.destination}", f"python={python}"]
        parts += [f"ssh_config={self.ssh_config}"] if self.ssh_config else []
        return "//".join(parts)

    def environment(self) -> dict[str, str]:
        """Give the environment variables to set on this host."""
        passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        return passed_on | dict(self.variables)


def parse_hosts(texts: Sequence[str], workers: int | None) -> tuple[Host, ...]:
    """Parse the values of `--host`. `workers` is the default number of workers on a host."""
    hosts = tuple(_parse(text, workers) for text in texts)
    names = [host.name for host in hosts]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"--host {name} is given twice; for two workers write 2*{name}")
    return hosts


def _parse(text: str, workers: int | None) -> Host:
    # A variable's value may be a URL, so only a key can start the next setting.
    first, *settings = re.split(r"(?<!:)//(?=[\w:]+=)", text.strip())
    if not (found := _DESTINATION.fullmatch(first)):
        raise InputError(
            f"--host {first!r}: write [WORKERS*][USER@]NAME[:PORT][//python=PATH]; "
            "anything else about the connection goes in ssh's own configuration"
        )
    where = f"--host {found[2]}"
    workers, port = int(found[1]) if found[1] else workers, int(found[3]) if found[3] else None
    if workers is not None and not 1 <= workers <= _MOST_WORKERS:
        raise InputError(f"{where}: a host has from 1 to {_MOST_WORKERS} workers")
    if port is not None and not 1 <= port < 2**16:
        raise InputError(f"{where}: {port} is not a port")
    paths, variables = {}, {}
    for key, _, value in (setting.partition("=") for setting in settings):
        if variable := _VARIABLE.fullmatch(key):
            variables[variable[1]] = value
        elif key not in ("python", "ssh_config"):
            choices = ["python", "ssh_config", "env:NAME"]
            raise InputError(f"{where}: {unknown('setting', key, choices)}")
        elif not value or "//" in value or value.endswith("/"):
            raise InputError(f"{where}: {key} must be the path of a file")
        else:
            paths[key] = value
    config = os.path.expanduser(paths.get("ssh_config", "")) or None
    if config and not os.path.isfile(config):
        raise InputError(f"{where}: there is no file {config}")
    return Host(
        found[2], port, workers, paths.get("python", "python3"), config, (*variables.items(),)
    )
