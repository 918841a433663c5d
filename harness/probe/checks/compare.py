"""Compare a program's calls with eager's, and report the result as a cell records it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Call, Reference, identical, plain
from harness.probe.authoring.cases import Example, skip
from harness.probe.channel import Channel
from harness.probe.checks.comparison import Comparison
from harness.probe.protocol import OutputsCompared

# JSON has no infinity, so this stands for exact outputs, and its negative for NaN or infinite ones.
_EXTREME_DB = 200.0


def compare(
    example: Example,
    seed: int,
    tolerances: Mapping[str, float],
    eager: list[Call],
    reference: Reference | None,
    actual: list[Call],
    channel: Channel,
    other_runs: list[list[Call]] | None = None,
    measure: Callable[[str, float], None] | None = None,
) -> None:
    """Compare a program's calls with the flow's `reference`, or else eager's, and send the errors.

    Raise `Mismatch` if they differ, and `Skip` if they agree only because the case gives nothing
    to compare. An example that has no module to run comes with the `other_runs` that show its
    rounding. `measure` is given the signal-to-noise ratio, where the cell has one.
    """
    comparison = Comparison(example, seed, tolerances, eager, reference, other_runs)
    comparison.check(actual)
    snr_db, mismatch = comparison.check_snr(actual)
    if not mismatch:
        _require_evidence(example, eager, actual)
    error, hashed = (comparison.error, _digest(actual)) if example.check_values else (None, None)
    channel.send(OutputsCompared(error, hashed))
    if measure and snr_db is not None:
        measure("snr_db", round(min(max(snr_db, -_EXTREME_DB), _EXTREME_DB), 2))
    if mismatch:
        raise mismatch


def _require_evidence(example: Example, eager: list[Call], actual: list[Call]) -> None:
    """Skip a cell that has nothing to compare: no output, and no write that the flow shows."""
    if any(leaf is not None for call in eager for leaf in call.outputs):
        return
    given = (example.args, *example.more_args)
    for args, expected, call in zip(given, eager, actual, strict=False):
        pairs = zip(tree_leaves((args, dict(example.kwargs or {}))), expected.inputs, strict=False)
        if any(isinstance(old, torch.Tensor) and not identical(old, new) for old, new in pairs):
            return
        if any(name in call.buffers for name in expected.written):
            return
    if any(call.written for call in eager):
        skip("nothing to compare: the case only changes buffers, which this flow cannot read")
    skip("nothing to compare: the case returns nothing, and changes no input or buffer")


def _digest(calls: list[Call]) -> str:
    """Hash the exact bits of everything that these calls gave."""
    sha = hashlib.sha256()
    for leaf in (leaf for call in calls for leaf in call.outputs + call.inputs):
        if isinstance(leaf, torch.Tensor) and not leaf.is_meta:
            flat = plain(leaf).reshape(-1)
            packed = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
            sha.update(f"{leaf.dtype}{tuple(leaf.shape)}".encode())
            sha.update(packed.view(torch.uint8).numpy().tobytes() if packed.numel() else b"")
        elif isinstance(leaf, (int, float, str)):
            sha.update(repr(leaf).encode())
    return sha.hexdigest()[:16]
