"""A generated program as data: lines of torch code, and what is known of each tensor in them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

FLOATS = ("float16", "bfloat16", "float32", "float64")
DTYPES = ("bool", "int8", "int16", "int32", "int64", *FLOATS)  # In the order of promotion.
_NAME = re.compile(r"\b(?:self\.[a-z]+|x|v)\d+\b")


@dataclass(frozen=True)
class Dynamic:
    """A size that changes from call to call. `sizes` is empty where it depends on the data."""

    name: str
    sizes: tuple[int, ...] = ()


Size = int | Dynamic
Shape = tuple[Size, ...]


@dataclass(frozen=True)
class Value:
    """A tensor of a generated program, with what the generator knows of it.

    `storage` names the value whose memory it may share, which is often itself.

    Three facts keep a program well conditioned. `magnitude` estimates its largest element.
    `exact` says that no rounding went into it, so a step function of it is the same on every
    backend. `positive` says that it stays well above zero.
    """

    name: str
    shape: Shape
    dtype: str
    storage: str
    magnitude: float = 2.0
    exact: bool = False
    positive: bool = False
    contiguous: bool = True
    writable: bool = True

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def floating(self) -> bool:
        return self.dtype in FLOATS

    @property
    def data_dependent(self) -> bool:
        return any(isinstance(size, Dynamic) and not size.sizes for size in self.shape)

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Leaf:
    """An input, weight or constant of a generated program: a value that no step computes.

    Its elements are drawn from `ranges`, which the calls take in turn. A `number` is an input that
    is a plain Python number, and an `attribute` is a tensor that the module does not register.
    """

    value: Value
    kind: Literal["input", "number", "parameter", "buffer", "attribute"]
    ranges: tuple[tuple[float, float], ...] = ((-2, 2),)
    layout: Literal["contiguous", "channels_last", "transposed"] = "contiguous"

    @property
    def is_input(self) -> bool:
        return self.kind in ("input", "number")


@dataclass(frozen=True)
class Layer:
    """A submodule of a generated program. `tied_to` names an earlier one with the same weight."""

    name: str
    code: str
    dtype: str = "float32"
    channels_last: bool = False
    tied_to: str | None = None


@dataclass(frozen=True)
class Step:
    """One operator call in a generated program. A step with no `results` writes in place."""

    operator: str
    code: str
    results: tuple[Value, ...] = ()
    bodies: tuple[Body, ...] = ()

    @property
    def mentions(self) -> list[str]:
        """The names of values and layers in the step's code and bodies, in order, with repeats."""
        found = names_in(self.code)
        for body in self.bodies:
            found += [name for step in body.steps for name in step.mentions]
            found += names_in(body.returns)
        return found

    @property
    def uses(self) -> list[str]:
        made = {value.name for value in self.results}
        return [name for name in self.mentions if name not in made]


@dataclass(frozen=True)
class Body:
    """A local function that a step of control flow calls."""

    name: str
    parameters: tuple[Value, ...]
    steps: tuple[Step, ...]
    returns: str


@dataclass(frozen=True)
class Program:
    """A generated program: its inputs and weights, submodules, steps and outputs.

    `outputs` are expressions. `seed` decides the elements of every leaf and layer.
    """

    leaves: tuple[Leaf, ...]
    layers: tuple[Layer, ...]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    calls: int = 2
    seed: str = ""

    @property
    def operators(self) -> list[str]:
        return [step.operator for step in walk(self.steps)]

    @property
    def values(self) -> dict[str, Value]:
        found = [leaf.value for leaf in self.leaves]
        for step in walk(self.steps):
            found += step.results
            found += [value for body in step.bodies for value in body.parameters]
        return {value.name: value for value in found}

    @property
    def alone(self) -> bool:
        """Whether the program must be lowered by itself, and never in a pack.

        executorch leaves the result of a `cond` in memory that all subgraphs share, so the control
        flow of a later member would overwrite it.
        """
        return self.unusual or any(step.operator == "cond" for step in self.steps)

    @property
    def unusual(self) -> bool:
        """Say whether the program is unusual as a whole, in a way that a pack would hide."""
        computed = {value.name for step in self.steps for value in step.results}
        used = {name for step in self.steps for name in step.uses}
        inputs = [leaf for leaf in self.leaves if leaf.is_input]
        return (
            not computed.issuperset(self.outputs)
            or len(set(self.outputs)) < len(self.outputs)
            or not inputs
            or any(leaf.kind == "number" or leaf.value.name not in used for leaf in inputs)
        )


def names_in(code: str) -> list[str]:
    return _NAME.findall(code)


def renamed(code: str, names: Mapping[str, str]) -> str:
    return _NAME.sub(lambda found: names.get(found[0], found[0]), code)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, including those in the bodies of branches and loops."""
    for step in steps:
        for body in step.bodies:
            yield from walk(body.steps)
        yield step


def largest(size: Size) -> int:
    return size if isinstance(size, int) else max(size.sizes, default=1)


def elements(shape: Shape) -> int:
    return math.prod(map(largest, shape))


def can_be_input(shape: Shape) -> bool:
    """Say whether an input can have this shape: each dynamic size must be a plain `Dim`."""
    return all(isinstance(s, int) or (bool(s.sizes) and s.name.isidentifier()) for s in shape)


def pruned(program: Program) -> Program:
    """Drop the steps, leaves and layers that no output and no write depends on."""
    steps = live_steps(program.steps, ", ".join(program.outputs))
    used = {name for step in steps for name in step.uses}
    used.update(names_in(", ".join(program.outputs)))
    used.update([layer.tied_to for layer in program.layers if layer.tied_to and layer.name in used])
    return replace(
        program,
        leaves=tuple(leaf for leaf in program.leaves if leaf.value.name in used),
        layers=tuple(layer for layer in program.layers if layer.name in used),
        steps=steps,
    )


def live_steps(steps: Sequence[Step], returns: str) -> tuple[Step, ...]:
    """Keep the steps that write in place, or that the expression `returns` depends on."""
    live, kept = set(names_in(returns)), []
    for step in reversed(steps):
        if not step.results or any(value.name in live for value in step.results):
            bodies = [replace(b, steps=live_steps(b.steps, b.returns)) for b in step.bodies]
            kept.append(replace(step, bodies=tuple(bodies)))
            live.update(kept[-1].uses)
    return tuple(reversed(kept))
