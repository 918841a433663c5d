"""Name a failure coarsely, so that the name survives rewording: `stage: kind [operator] [code]`."""

import re

from harness.probe.stages import RUNTIME
from harness.results.names import Signature
from harness.results.record import Origin

_OPERATOR = re.compile(
    r"\b(aten|prims|executorch_prim|dim_order_ops|quantized_decomposed|higher_order|torchao|llama)"
    r"(?:\.|::)(\w+)"
)
_CUSTOM_OPERATOR = re.compile(r"\btorch\._?ops\.(\w+)\.(\w+)|'(\w+)::(\w+)'")
_NATIVE_OPERATOR = re.compile(r"(?:Missing operator:|in operator|kernel ')[^\n]*?(\w+)::(\w+)")
_KERNEL = re.compile(r"\bop_(\w+)\.cpp")
# Short, so that it is never an address.
_CODE = re.compile(r"\b0x:?([0-9a-fA-F]{1,3})\b")


def signature(
    stage: str, kind: str, message: str = "", stderr: str = "", origin: Origin | None = None
) -> str:
    """Name a failure. `kind` is an exception's type, a kind of mismatch, a signal or "timeout"."""
    native = stage in RUNTIME
    operator = _operator(message) or (_native_operator(stderr) if native else None)
    code = _CODE.search(message) if native else None
    details = [operator, code and f"0x{int(code[1], 16):x}"]
    if not any(details) and origin and origin.package not in ("suite", "harness"):
        # A bare RuntimeError would stand for too much; where it was raised narrows it.
        module = origin.file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        details = ["in", module if origin.function == "<module>" else origin.function]
    return Signature.spell(stage, kind, *filter(None, details))


def _operator(message: str) -> str | None:
    """Find the first operator in a message. Those on one line may come from a set, so sort."""
    for line in message.splitlines():
        found = [f"{space}.{name}" for space, name in _OPERATOR.findall(line)]
        found += [".".join(filter(None, groups)) for groups in _CUSTOM_OPERATOR.findall(line)]
        if found:
            return min(found)
    return None


def _native_operator(stderr: str) -> str | None:
    """Find the operator in what the runtime printed, since its exception holds only a code."""
    if found := _NATIVE_OPERATOR.findall(stderr):
        return min(f"{space}.{name}" for space, name in found)
    kernels = _KERNEL.findall(stderr)
    return f"aten.{kernels[-1]}" if kernels else None
