"""Hold what a program did against what eager did."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Call, Reference, identical, plain
from harness.probe.authoring.cases import Example, skip
from harness.probe.checks.comparison import Comparison, kind_of
from harness.probe.failure import Mismatch


@dataclass(frozen=True)
class Compared:
    """`error` has the fields of the record's `NumericError`. A `mismatch` fails the cell."""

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
    """Hold the program's calls against the flow's own `reference`, or else against eager's.

    Raise `Skip` if they agree only because the case gives nothing to compare. An example that
    has no module to run comes with the `other_runs` that show its rounding.
    """
    comparison = Comparison(example, seed, tolerances, eager, reference, other_runs)
    mismatch = comparison.check(actual)
    if not mismatch:
        _require_evidence(example, eager, actual)
    if not example.check_values:
        return Compared(mismatch, None, None, {})
    metrics = {"snr_db": signal_to_noise(reference.unrounded or eager, actual)} if reference else {}
    return Compared(mismatch, comparison.error, digest(actual), metrics)


def _require_evidence(example: Example, eager: list[Call], actual: list[Call]) -> None:
    if any(leaf is not None for call in eager for leaf in call.outputs):
        return
    given = (example.args, *example.more_args)
    for args, expected, call in zip(given, eager, actual, strict=False):
        pairs = zip(tree_leaves((args, dict(example.kwargs or {}))), expected.inputs, strict=False)
        if any(kind_of(old) == "Tensor" and not identical(old, new) for old, new in pairs):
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


def signal_to_noise(signal: list[Call], noisy: list[Call]) -> float:
    """Give the ratio of the worst float output, in decibels. It is infinite where none differs."""
    worst = math.inf
    for clean, call in zip(signal, noisy, strict=True):
        for want, got in zip(clean.outputs, call.outputs, strict=False):
            both = kind_of(want) == kind_of(got) == "Tensor"
            if both and not got.is_meta and want.is_floating_point() and want.shape == got.shape:
                want, got = plain(want).double(), plain(got).double()
                power, noise = want.norm().item(), (got - want).norm().item()
                if 0 < power < math.inf and 0 < noise < math.inf:
                    worst = min(worst, 20 * math.log10(power / noise))
    return round(worst, 2)
