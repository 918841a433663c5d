"""Operators that work along dimensions."""

from __future__ import annotations

import math

from harness.probe.programs.draft import Draft, fixed, operator, require
from harness.probe.programs.model import Shape, Value, elements, largest


def reduced(shape: Shape, axes: list[int], keep: bool) -> Shape:
    return tuple(1 if n in axes else size for n, size in enumerate(shape) if keep or n not in axes)


@operator("reduction", "sum", "mean", "amax", "amin", "var")
def reduce(d: Draft) -> None:
    name = d.operator
    integers = name in ("sum", "amax", "amin")
    x = d.take(lambda v: v.rank and (v.floating or (integers and v.dtype != "bool")))
    axes = sorted(d.rng.sample(range(x.rank), min(x.rank, d.one_of(1, 1, 2))))
    count, keep = elements(tuple(x.shape[axis] for axis in axes)), d.chance(0.6)
    require(name != "var" or count > 2)
    dims = tuple(d.spell(axis, x.rank) for axis in axes)
    arguments = f"{dims if len(dims) > 1 else dims[0]}{', keepdim=True' * keep}"
    if d.chance(0.1):
        axes, keep, arguments, count = list(range(x.rank)), False, "", elements(x.shape)
    growth = {"sum": math.sqrt(count), "var": x.magnitude}.get(name, 1)
    d.compute(
        f"{x}.{name}({arguments})",
        x,
        shape=reduced(x.shape, axes, keep),
        dtype="int64" if name == "sum" and not x.floating else x.dtype,
        magnitude=x.magnitude * growth,
    )


def _ordered(x: Value) -> bool:
    return x.rank > 0 and x.dtype != "bool"


@operator("reduction")
def max_dim(d: Draft) -> None:
    x = d.take(_ordered)
    axis, keep = d.axis(x), d.chance(0.5)
    call = f"{x}.{d.one_of('max', 'min')}({d.spell(axis, x.rank)}{', keepdim=True' * keep})"
    values = d.result(x, shape=reduced(x.shape, [axis], keep), exact=x.exact)
    if x.exact and d.chance(0.6):  # Rounding could move the position of any other maximum.
        d.emit(call, values, d.result(values, dtype="int64", magnitude=largest(x.shape[axis])))
    else:
        d.emit(f"{call}.values", values)


@operator("reduction")
def argmax(d: Draft) -> None:
    x = d.take(lambda v: _ordered(v) and v.exact)
    axis = d.axis(x)
    d.compute(
        f"{x}.{d.one_of('argmax', 'argmin')}({d.spell(axis, x.rank)})",
        x,
        shape=reduced(x.shape, [axis], False),
        dtype="int64",
        magnitude=largest(x.shape[axis]),
    )


@operator("reduction")
def topk(d: Draft) -> None:
    x = d.take(_ordered)
    k = d.rng.randint(1, fixed(x.shape[-1]))
    d.move(f"{x}.topk({k}).values", x, (*x.shape[:-1], k))


@operator("reduction")
def cumsum(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.rank)
    axis = d.axis(x)
    magnitude = x.magnitude * math.sqrt(largest(x.shape[axis]))
    d.compute(f"{x}.cumsum({d.spell(axis, x.rank)})", x, magnitude=magnitude)


@operator("reduction", "softmax", "log_softmax")
def softmax(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.rank and v.magnitude <= 12)
    axis = x.rank - 1 if d.chance(0.6) else d.axis(x)
    require(x.shape[axis] != 1)
    magnitude = 1 if d.operator == "softmax" else x.magnitude + 2
    d.compute(f"{x}.{d.operator}({d.spell(axis, x.rank)})", x, magnitude=magnitude)
