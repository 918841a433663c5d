"""Watch what the random generators give to a case, through Python's profiler."""

from __future__ import annotations

import contextlib
import math
import random
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from harness.probe.checks.answers import digest_of

_FIRST = 16  # Of each draw, so many elements are looked at.
# The profiler shows the tensor that one of these fills.
_FILLERS = {"uniform_", "normal_", "random_", "bernoulli_", "exponential_", "log_normal_"}
_FILLERS |= {"cauchy_", "geometric_"}
# It does not show what one of these returns, so each is asked again, from a fixed seed.
_SAMPLERS: dict[str, Callable[[Any], Any]] = {
    "rand": lambda like: torch.rand(like.shape, dtype=like.dtype),
    "randn": lambda like: torch.randn(like.shape, dtype=like.dtype),
    "randint": lambda like: torch.randint(100, like.shape),
    "randperm": lambda like: torch.randperm(len(like)),
    "rand_like": lambda like: torch.rand_like(like),
    "randn_like": lambda like: torch.randn_like(like),
    "randint_like": lambda like: torch.randint_like(like, 100),
    "normal": lambda like: torch.normal(like),
    "bernoulli": lambda like: torch.bernoulli(like),
    "poisson": lambda like: torch.poisson(like),
    "multinomial": lambda like: torch.multinomial(like, len(like), replacement=True),
    "dropout": lambda like: torch.dropout(like, 0.5, True),
}


class Draws:
    """A record of what torch's random samplers and initialisers gave while it was watching."""

    def __init__(self) -> None:
        self._figures: list[float] = []
        self._samplers: set[str] = set()
        self._filled: dict[int, list[float]] = {}  # By the address of the tensor's first element.
        self._seeded: list[Any] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Record the random draws made in this block, and change every seed that torch is given.

        So even a case that seeds itself runs under another seed than it asked for.
        """
        outer = sys.getprofile()
        sys.setprofile(self._see)
        try:
            yield
        finally:
            sys.setprofile(outer)

    def given(self) -> dict[str, Any]:
        """Summarise the recorded draws as the fields of the record's `Drawn`, apart from `made`.

        This reseeds the generator, so call it last.
        """
        own = sorted({digest_of(generator.get_state()) for generator in self._seeded})
        state = digest_of([generators_state(), own])
        figures = [*self._figures, *map(_sample_figure, sorted(self._samplers))]
        return {"state": state, "figure": round(sum(figures), 6)}

    def scale_of(self, tensor: Any) -> float:
        """Give the factor by which a tensor was multiplied after it was drawn, or else 1."""
        pairs = zip(self._filled.get(tensor.data_ptr(), ()), _first(tensor), strict=False)
        factors = [now / drawn for drawn, now in pairs if drawn]
        alike = len(factors) > 1 and all(math.isclose(f, factors[0], rel_tol=1e-4) for f in factors)
        return float(f"{factors[0]:.3g}") if alike else 1.0

    def _see(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "c_return":
            name, owner = argument.__name__, getattr(argument, "__self__", None)
            if name in _FILLERS:
                self._note(owner)
            elif name in _SAMPLERS:
                self._samplers.add(name)
            elif name == "manual_seed" and isinstance(owner, torch.Generator):
                owner.manual_seed(owner.initial_seed() ^ 1)
                self._seeded.append(owner)
        # These two initialisers go on to change what they have drawn.
        elif event == "return" and frame.f_code.co_name in ("trunc_normal_", "orthogonal_"):
            self._note(argument)

    def _note(self, tensor: Any) -> None:
        with contextlib.suppress(Exception):  # It may be a meta tensor, or none at all.
            if first := _first(tensor):
                self._filled[tensor.data_ptr()] = first
                self._figures.append(_figure(first))


def generators_state() -> str:
    """Hash the state of the random generators of torch, Python and numpy."""
    states = [digest_of(torch.get_rng_state()), random.getstate()]
    if "numpy" in sys.modules:
        _, keys, *place = sys.modules["numpy"].random.get_state()
        states.append((keys.tolist(), place[0]))
    return digest_of(states)


def _sample_figure(sampler: str) -> float:
    """Call a sampler from a fixed seed, and reduce what it draws to one number.

    Several sizes are drawn, since torch has one kernel for short tensors and another for long ones.
    """
    total = 0.0
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        for count in (5, 64):
            torch.manual_seed(0)
            with contextlib.suppress(RuntimeError):  # Not every sampler takes every dtype.
                like = torch.full((count,), 0.5, dtype=dtype)
                total += _figure(_first(_SAMPLERS[sampler](like)))
    return total


def _first(tensor: Any) -> list[float]:
    first = tensor.detach().reshape(-1)[:_FIRST].tolist()
    return [float(value.real) for value in first]


def _figure(values: list[float]) -> float:
    """Reduce values to one number that follows their scale and order, and hardly their rounding."""
    size = math.hypot(*values)
    if not 0 < size < math.inf:
        return 0.0
    return math.log(size) + sum(math.cos(n) * value / size for n, value in enumerate(values))
