"""Notice a program that repeats one random draw, where the case's values are not compared."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Protocol

import torch

from harness.probe.authoring.calls import Call, seed_everything, snapshot
from harness.probe.authoring.cases import Example
from harness.probe.checks.answers import digest_of_calls
from harness.probe.failure import Mismatch

# A right program may repeat a coin's toss. If so many of eager's answers all differ, then the
# chance that it does so, and that the program repeats itself, is under 1 in 20,000.
_DRAWS = 128


class _Trial(Protocol):
    """The part of a `Trial` that this module uses, since the flows import the checks."""

    example: Example
    eager: list[Call]
    seed: int

    @property
    def draws_anew(self) -> bool: ...

    def fresh(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]: ...


def mismatch(trial: _Trial, actual: list[Call]) -> Mismatch | None:
    """Give a mismatch if two equal calls draw anew in eager, and not in the program."""
    for number in equal_calls(trial):
        first, second = (_digest(call.outputs) for call in actual[number : number + 2])
        if first == second and trial.draws_anew:
            text = f"calls {number + 1} and {number + 2} give the same values; eager draws anew"
            return Mismatch("frozen draw", text)
    return None


def equal_calls(trial: _Trial) -> list[int]:
    """Number the calls that repeat the case's first, as the next one does with other outputs."""
    if trial.example.check_values:
        return []
    first = trial.eager[0]
    return [
        number
        for number, pair in enumerate(itertools.pairwise(trial.eager))
        if all(
            c.method == first.method and _digest(c.inputs) == _digest(first.inputs) for c in pair
        )
        if _digest(pair[0].outputs) != _digest(pair[1].outputs)
    ]


def draws_anew(trial: _Trial) -> bool:
    """Say whether eager uses torch's generator, and never gives the same outputs twice."""
    module, args, kwargs = trial.fresh()
    name = trial.eager[0].method
    method, seen = module if name == "forward" else getattr(module, name), set[str]()
    seed_everything(trial.seed)
    seeded = torch.get_rng_state()
    for count in range(1, _DRAWS + 1):
        with torch.no_grad():
            seen.add(_digest(snapshot(method(*copy.deepcopy(args), **copy.deepcopy(kwargs)))))
        if len(seen) < count or torch.equal(seeded, torch.get_rng_state()):
            return False
    return True


def _digest(leaves: list[object]) -> str:
    return digest_of_calls([Call(leaves, [])])
