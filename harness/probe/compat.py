"""Every difference between versions of torch and executorch. Each is chosen by feature."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Identity:
    version: str
    path: str
    commit: str | None


def has_module(name: str) -> bool:
    parent = name.rpartition(".")[0]
    return (not parent or has_module(parent)) and importlib.util.find_spec(name) is not None


def identify(name: str) -> Identity | None:
    """Import a package and say which one it is. Only executorch may be absent."""
    if name != "torch" and not has_module(name):
        return None
    path = next(iter(importlib.import_module(name).__path__))
    if not has_module(f"{name}.version"):  # An editable executorch has no version.py.
        return Identity(importlib.metadata.version(name), path, None)
    version = importlib.import_module(f"{name}.version")
    return Identity(str(version.__version__), path, getattr(version, "git_version", None))


def predates(since: Mapping[str, str]) -> str | None:
    """Say which package is older than the first release that had something.

    This alone goes by version: by feature, a release that lost something would skip, not fail.
    """
    for name, first in since.items():
        loaded = identify(name) if name in ("torch", "executorch") else None
        version = loaded.version if loaded else importlib.metadata.version(name)
        if _release(version) < _release(first):
            return f"{name} {version} is older than {first}"
    return None


def _release(version: str) -> list[int]:
    """A nightly counts as the release that it leads to."""
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return [*map(int, numbers), 0, 0][:3]


def pt2e() -> tuple[Any, Any]:
    """Give the modules of XNNPACK's quantizer and of the prepare and convert that go with it.

    The quantizer moved from torch to executorch in 0.6.0, and onto torchao's classes in 0.7.0.
    """
    own = "executorch.backends.xnnpack.quantizer.xnnpack_quantizer"
    quantizer = importlib.import_module(
        own if has_module(own) else "torch.ao.quantization.quantizer.xnnpack_quantizer"
    )
    on_torchao = any(
        base.__module__.startswith("torchao.") for base in quantizer.XNNPACKQuantizer.__mro__
    )
    home = "torchao.quantization.pt2e" if on_torchao else "torch.ao.quantization"
    return quantizer, importlib.import_module(f"{home}.quantize_pt2e")


def trainable(exported: Any, trial: Any) -> Any:
    """Give the graph that PT2E works on. Where torch has an export of its own for it, use that."""
    import torch

    if not hasattr(torch.export, "export_for_training"):
        return exported.module()
    shapes = trial.example.dynamic_shapes
    strict: dict[str, Any] = (
        {} if trial.example.strict is None else {"strict": trial.example.strict}
    )
    return torch.export.export_for_training(
        *trial.fresh(), dynamic_shapes=shapes, **strict
    ).module()


def to_executorch(edge: Any) -> Any:
    """Finish a program, keeping the initial values of its mutable buffers where the pin can.

    From 0.6.0 on users ask for that with a pass; before, such a buffer starts uninitialised.
    """
    signature = edge.exported_program().graph_signature
    mutated = set(signature.buffers_to_mutate.values())
    names = [name for name, buffer in signature.inputs_to_buffers.items() if buffer in mutated]
    if not (names and has_module("executorch.exir.passes.init_mutable_pass")):
        return edge.to_executorch()

    from executorch.exir import ExecutorchBackendConfig
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

    return edge.to_executorch(ExecutorchBackendConfig(passes=[InitializedMutableBufferPass(names)]))
