"""A case's own standard of right: its `expected`, its `judge`, and its floor after `lower`."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import torch

from harness.probe.authoring.calls import Call, Reference, snapshot, structure_of
from harness.probe.authoring.cases import Example
from harness.probe.checks import tolerances
from harness.probe.failure import Mismatch

_KEY = re.compile(r"[^{ ]+: ")


def expected_outputs(example: Example) -> list[Any] | None:
    """Give the case's `expected` as flat outputs, with a tensor for each numpy array."""
    if example.expected is None:
        return None
    leaves = snapshot(example.expected)
    return [torch.tensor(x) if type(x).__module__ == "numpy" else x for x in leaves]


def stated(example: Example, eager: list[Call]) -> Reference | None:
    """Give eager's calls with `expected` as the outputs of the first, or None without that."""
    if (outputs := expected_outputs(example)) is None:
        return None
    # Outputs are compared by position, so a dict in another order would pair the wrong ones.
    ours, theirs = structure_of(example.expected), eager[0].structure or ""
    if (keys := _KEY.findall(ours)) and _KEY.findall(theirs) not in ([], keys):
        raise Mismatch("structure", f"the outputs are {theirs}, where `expected` has {ours}")
    if any(_is_meta(leaf) for leaf in eager[0].outputs):
        outputs = [x.to("meta") if isinstance(x, torch.Tensor) else x for x in outputs]
    first = replace(eager[0], outputs=outputs, structure=None)
    return Reference("`expected`", [first, *eager[1:]])


def judged(example: Example, got: Any, want: Any) -> bool:
    """Ask the case's judge about one output. Only a plain yes or no is taken for an answer."""
    assert example.judge is not None
    if want is None or _is_meta(want):
        return True
    answer = example.judge(*snapshot((got, want)))
    single = hasattr(answer, "shape") and all(size == 1 for size in answer.shape)
    if isinstance(verdict := answer.item() if single else answer, bool):
        return verdict
    kind = f"values of shape {list(answer.shape)}" if hasattr(answer, "shape") else repr(answer)
    raise TypeError(
        f"judge returned {repr(verdict) if single else kind}; let it return True or False, "
        "as torch.allclose or (got == want).all() does"
    )


def require_an_output(example: Example, calls: list[Call]) -> None:
    """Raise if the case has a judge that was never asked."""
    if example.judge and all(leaf is None for call in calls for leaf in call.outputs):
        raise ValueError("judge is asked about outputs, and the case returns none; leave it out")


def errors(want: Any, got: Any) -> tuple[float, float]:
    """Give the largest absolute and relative error of an output, or zeros if it has no values."""
    if not tolerances.has_values(want):
        return 0.0, 0.0
    return tolerances.errors(tolerances.wide(want), tolerances.wide(got))


def by_floor(example: Example) -> bool:
    """Say whether `min_snr_db` replaces the default tolerances, since `lower` may quantise."""
    return bool(example.lower and example.min_snr_db and example.atol is example.rtol is None)


def advice(example: Example) -> str:
    """Give the end of a message about values, for an own lowering under float's limits."""
    unset = example.min_snr_db is example.atol is example.rtol is None
    return "; if lower quantises, set min_snr_db or judge" if example.lower and unset else ""


def left_behind(*_: Any) -> Any:
    """Stand for a function of the case in a kept program, since a function cannot be stored."""
    raise NotImplementedError


def _is_meta(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.is_meta
