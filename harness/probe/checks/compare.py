"""Compare a program's calls with eager's, and give the result as a cell records it."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Call, Reference, identical, plain
from harness.probe.authoring.cases import Example, skip
from harness.probe.checks.comparison import Comparison
from harness.probe.failure import Mismatch

# JSON has no infinity, so this stands for exact outputs, and its negative for NaN or infinite ones.
_EXTREME_DB = 200.0


@dataclass(frozen=True)
class Compared:
    """The result of comparing a program's calls with their reference. A `mismatch` fails the cell.

    `error` has the fields of the record's `NumericError`.
    """

    mismatch: Mismatch | None
    error: dict[str, float] | None
    digest: str | None
    metrics: dict[str, float]


def compare(
    example: Example,
    seed: int,
    tolerances: Mapping[str, float],
    eager: list[Call],
    reference: Reference | None,
    actual: list[Call],
    other_runs: list[list[Call]] | None = None,
) -> Compared:
    """Compare the program's calls with the flow's own `reference`, or else with eager's.

    Raise `Skip` if they agree only because the case gives nothing to compare. An example that
    has no module to run comes with the `other_runs` that show its rounding.
    """
    comparison = Comparison(example, seed, tolerances, eager, reference, other_runs)
    comparison.check(actual)
    snr_db, mismatch = comparison.check_snr(actual)
    if not mismatch:
        _require_evidence(example, eager, actual)
    if not example.check_values:
        return Compared(mismatch, None, None, {})
    metrics = {}
    if snr_db is not None:
        metrics["snr_db"] = round(min(max(snr_db, -_EXTREME_DB), _EXTREME_DB), 2)
    return Compared(mismatch, comparison.error, digest(actual), metrics)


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


def digest(calls: list[Call]) -> str:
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
