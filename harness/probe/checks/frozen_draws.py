"""Notice a program that repeats one random draw, where the case's values are not compared."""

from __future__ import annotations

import itertools

import torch

from harness.probe.authoring.calls import Call, identical, runner_of, seed_everything
from harness.probe.checks.tolerances import has_values
from harness.probe.failure import Mismatch
from harness.probe.flows.trial import Trial

# Where eager's draws differ in so many elements, a program's are all equal less than once in 1e9.
_ENOUGH = 32


def mismatch(trial: Trial, actual: list[Call]) -> Mismatch | None:
    """Give a mismatch if two equal calls draw anew in eager, and not in the program."""
    if trial.example.check_values:
        return None
    for number, (first, second) in enumerate(itertools.pairwise(trial.eager)):
        if (
            first.method == second.method
            and not _differences(first.inputs, second.inputs)
            and _differences(first.outputs, second.outputs) >= _ENOUGH
            and all(map(_is_same, actual[number].outputs, actual[number + 1].outputs))
            and _draws(trial)
        ):
            text = (
                f"calls {number + 1} and {number + 2} give the same values, where eager draws anew"
            )
            return Mismatch("frozen draw", text)
    return None


def _differences(one: list[object], other: list[object]) -> int:
    """Count the elements in which the tensors of two calls differ. NaN does not count."""
    return sum(
        int(((a != b) & (a == a)).sum()) if a.shape == b.shape else a.numel()
        for a, b in zip(one, other, strict=False)
        if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor) and has_values(a)
    )


def _is_same(one: object, other: object) -> bool:
    return identical(one, other) if has_values(one) else not isinstance(one, float) or one == other


def _draws(trial: Trial) -> bool:
    """Say whether eager uses torch's generator. Uninitialised memory differs between calls too."""
    seed_everything(trial.seed)
    seeded = torch.get_rng_state()
    trial.call(runner_of(trial.fresh()[0]))
    return not torch.equal(seeded, torch.get_rng_state())
