"""A program while it is being generated, and the table of the operators that can extend it."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from harness.probe.programs.model import (
    FLOATS,
    Body,
    Layer,
    Leaf,
    Shape,
    Size,
    Step,
    Value,
    can_be_input,
    elements,
)
from harness.probe.programs.themes import Theme

MOST_ELEMENTS, MOST_MAGNITUDE, MOST_RANK = 4096, 40.0, 5
_TRIES = 40

T = TypeVar("T")
Operator = Callable[["Draft"], object]
Novelty = Callable[[str, str], float]
"""Weighs an operator, given the operator before it."""

GROUPS: dict[str, dict[str, Operator]] = {}


class Unfit(Exception):
    """The operator that was drawn cannot be applied to the values at hand."""


def operator(group: str, *names: str) -> Callable[[Operator], Operator]:
    """Register a function as an operator of `group`, under its own name or each of `names`.

    A function with several names reads the one that was drawn from `Draft.operator`.
    """

    def register(function: Operator) -> Operator:
        for name in names or [function.__name__.rstrip("_")]:
            GROUPS.setdefault(group, {})[name] = function
        return function

    return register


def require(condition: object) -> None:
    """Reject the operator that is being applied unless `condition` holds."""
    if not condition:
        raise Unfit


def fixed(size: Size) -> int:
    """Give a size as an int, or reject the operator that is being applied if it is dynamic."""
    if not isinstance(size, int):
        raise Unfit
    return size


class Draft:
    """A program that is being generated, with the random choices and steps that extend it.

    `wide` allows rare dtypes, ranks and arguments.
    """

    def __init__(self, rng: random.Random, theme: Theme, wide: bool, novelty: Novelty) -> None:
        self.rng, self.theme, self.wide, self.novelty = rng, theme, wide, novelty
        self.values: list[Value] = []  # Those in scope that an operator may take.
        self.steps: list[Step] = []
        self.leaves: list[Leaf] = []
        self.layers: list[Layer] = []
        self.channels_last = theme.channels_last  # The share of 4-d leaves and layers with it.
        self.focus = 15  # How much likelier the newest value is to be taken than one in use.
        self.depth = 0  # Of bodies.
        self.operator = ""  # The name of the one that is being applied.
        self._names = 0

    def extend(self, groups: Mapping[str, float] | None = None) -> None:
        """Add one random operator to the program, drawing again until one fits."""
        before = self.steps[-1].operator if self.steps else ""
        table = [
            (name, function, weight / len(GROUPS[group]) * self.novelty(before, name))
            for group, weight in (groups or self.theme.groups).items()
            for name, function in GROUPS[group].items()
        ]
        for name, function, _ in self.rng.choices(table, [row[2] for row in table], k=_TRIES):
            saved: dict[str, Any] = {
                k: list(v) if isinstance(v, list) else v for k, v in vars(self).items()
            }
            self.operator = name
            try:
                function(self)
            except Unfit:
                vars(self).update(saved)
            else:
                self.operator = saved["operator"]
                return
        raise Unfit

    def one_of(self, *options: T) -> T:
        return self.rng.choice(options)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def axis(self, x: Value) -> int:
        require(x.rank)
        return self.rng.randrange(x.rank)

    def spell(self, axis: int, rank: int) -> int:
        """Write an axis as users do, sometimes counted from the end."""
        return axis - rank if self.chance(0.35) else axis

    def name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def take(self, fits: Callable[[Value], object] = bool, any_size: bool = False) -> Value:
        """Pick an operand that `fits` from the values in scope, most often the newest.

        `any_size` allows values whose size depends on the data.
        """
        found = [v for v in self.values if fits(v) and (any_size or not v.data_dependent)]
        require(found)
        used = {name for step in self.steps for name in step.uses}
        weights = [
            self.focus if v is self.values[-1] else 1 if v.name in used else 3 for v in found
        ]
        return self.rng.choices(found, weights)[0]

    def take_float(self, *ranks: int) -> Value:
        return self.take(lambda v: v.floating and (not ranks or v.rank in ranks))

    def take_along(self, fits: Callable[[Value], object]) -> tuple[Value, int, int]:
        """Pick an operand that `fits`, and give it with one of its static axes and that size."""
        x = self.take(fits)
        axis = self.axis(x)
        return x, axis, fixed(x.shape[axis])

    def partner(
        self, shape: Shape, dtype: str, fits: Callable[[Value], object] = bool, **facts: Any
    ) -> Value:
        """Pick a further operand of this shape and dtype: an existing value, or else a new leaf."""
        found = [v for v in self.values if (v.shape, v.dtype) == (shape, dtype) and fits(v)]
        if found and (self.chance(0.7) or not can_be_input(shape)):
            return self.rng.choice(found)
        return self.leaf(shape, dtype, **facts)

    def leaf(
        self,
        shape: Shape,
        dtype: str,
        kind: Any = None,
        ranges: tuple[tuple[float, float], ...] = (),
        positive: bool = False,
    ) -> Value:
        """Add an input, parameter, buffer or attribute to the program, and give its value."""
        require(can_be_input(shape))
        if kind is None:
            static = all(isinstance(size, int) for size in shape)
            kind = self.rng.choice(self.theme.kinds) if static else "input"
        if kind == "parameter" and dtype not in FLOATS:
            kind = "buffer"
        layout: Any = "contiguous"
        if len(shape) == 4 and self.chance(self.channels_last):
            layout = "channels_last"
        elif len(shape) > 1 and kind != "input" and not ranges and self.chance(0.15):
            layout = "transposed"
        name = self.name("x" if kind in ("input", "number") else f"self.{kind}")
        value = Value(name, shape, dtype, name, 2.0, True, positive, layout == "contiguous")
        value = replace(value, writable=kind == "input" and not self.depth)
        self.leaves.append(Leaf(value, kind, ranges or ranges_of(value), layout))
        return value

    def layer(self, code: str, x: Value, channels_last: bool = False) -> str:
        self.layers.append(Layer(self.name("self.layer"), code, x.dtype, channels_last))
        return self.layers[-1].name

    def result(self, like: Value, **facts: Any) -> Value:
        """Describe a new tensor. It has the shape, dtype, magnitude and layout of `like`."""
        name = self.name("v")
        new = {"storage": name, "exact": False, "positive": False, "writable": True, **facts}
        value = replace(like, name=name, **new)
        require(elements(value.shape) <= MOST_ELEMENTS and value.rank <= MOST_RANK)
        require(value.magnitude <= MOST_MAGNITUDE)
        return value if value.floating else replace(value, exact=True)

    def emit(self, expression: str, *results: Value, bodies: tuple[Body, ...] = ()) -> None:
        targets = ", ".join(value.name for value in results)
        code = f"{targets} = {expression}" if results else expression
        self.steps.append(Step(self.operator, code, results, bodies))
        self.values += results

    def compute(self, expression: str, *operands: Value, name: str = "", **facts: Any) -> Value:
        """Add a step whose result is like its first operand, and contiguous if all of them are.

        `name` is the step's operator, where that is not the one that was drawn.
        """
        facts.setdefault("contiguous", all(operand.contiguous for operand in operands))
        value = self.result(operands[0], **facts)
        self.steps.append(Step(name or self.operator, f"{value} = {expression}", (value,)))
        self.values.append(value)
        return value

    def move(self, expression: str, x: Value, shape: Shape, **facts: Any) -> Value:
        """Add a step that copies elements of `x` and leaves their values as they are."""
        kept = {"exact": x.exact, "positive": x.positive, **facts}
        return self.compute(expression, x, shape=shape, **kept)

    def view(self, expression: str, x: Value, shape: Shape, **facts: Any) -> Value:
        shared = {"storage": x.storage, "writable": x.writable, "contiguous": False, **facts}
        return self.move(expression, x, shape, **shared)

    def update(self, storage: str, **facts: Any) -> None:
        """Change what is known of every value in one piece of memory."""
        self.values = [replace(v, **facts) if v.storage == storage else v for v in self.values]


def ranges_of(value: Value) -> tuple[tuple[float, float], ...]:
    if value.dtype == "bool":
        return ((0, 1),)
    if value.positive:
        return ((0.5, 2),) if value.floating else ((1, 2),)
    return ((-2, 2),)
