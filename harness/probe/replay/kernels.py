"""Load the kernels that a file needs besides the runtime's own, as its lowering did."""

from __future__ import annotations

import importlib
import mmap

from harness.probe.flows.definition import Stored


def load_for(stored: Stored) -> None:
    if stored.path.suffix != ".pte":
        return
    with (
        stored.path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        quantized = content.find(b"quantized_decomposed::") >= 0
    if quantized:  # Their library is linked to the runtime's, which has to come first.
        importlib.import_module("executorch.extension.pybindings.portable_lib")
        importlib.import_module("executorch.kernels.quantized")
