"""Report the files that a result depends on although they are no part of the pin."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from harness.probe.channel import SocketChannel
from harness.probe.protocol import Began, Failed, Imported, Passed, Reply, Skipped

_PROBE = str(Path(__file__).parents[1])


class ImportsChannel(SocketChannel):
    """Names those files before each stage too, since a child that crashes gives no outcome."""

    def watch(self, workdir: str) -> None:
        """Whatever is imported by now is the pin's own."""
        self._ours = tuple(top + os.sep for top in (sys.prefix, sys.base_prefix, _PROBE, workdir))
        self._modules = set(sys.modules)
        self._files: set[str] = set()

    def send(self, reply: Reply) -> None:
        ours = self._member is None and isinstance(reply, (Began, Failed, Passed, Skipped))
        if ours and (found := self._new_files()):
            self._files |= found
            super().send(Imported(sorted(self._files)))
        super().send(reply)

    def _new_files(self) -> set[str]:
        names = set(sys.modules) - self._modules
        self._modules |= names
        # Not getattr, which a lazy module would answer by importing something.
        files = [getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in names]
        paths = {os.path.abspath(file) for file in files if isinstance(file, str)}
        return {path for path in paths if not path.startswith(self._ours) and os.path.isfile(path)}
