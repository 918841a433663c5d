"""Operators that compute with a size, and those whose result has a size that depends on data."""

from __future__ import annotations

from dataclasses import replace

from harness.probe.programs.draft import Draft, fixed, operator, require
from harness.probe.programs.model import Dynamic, Value
from harness.probe.programs.operators.shapes import resized


def _with_dynamic_axis(d: Draft) -> tuple[Value, int]:
    x = d.take(lambda v: v.floating and any(isinstance(size, Dynamic) for size in v.shape))
    return x, d.rng.choice([n for n, size in enumerate(x.shape) if isinstance(size, Dynamic)])


@operator("size")
def size_as_scalar(d: Draft) -> None:
    x, axis = _with_dynamic_axis(d)
    size = d.one_of("{}", "{}", "({} + 1)", "({} // 2)").format(f"{x}.shape[{axis}]")
    d.compute(f"{x} {d.one_of('+', '-', '/')} {size}", x, magnitude=x.magnitude + 6)


@operator("size")
def size_as_shape(d: Draft) -> None:
    x, axis = _with_dynamic_axis(d)
    size, dtype = f"{x}.shape[{axis}]", f"dtype=torch.{x.dtype}"
    made = d.one_of(f"torch.arange({size}, {dtype})", f"torch.full(({size},), 1.5, {dtype})")
    ones = (1,) * (x.rank - axis - 1)
    expression = made + (f".view{(-1, *ones)}" if ones else "")
    y = d.compute(expression, x, shape=(x.shape[axis], *ones), magnitude=6, contiguous=True)
    d.compute(f"{x} + {y}", x, magnitude=x.magnitude + 6, name="add")


@operator("size")
def size_as_bound(d: Draft) -> None:
    """Cut a table to the length of a value, as a model does with its position embeddings."""
    x, axis = _with_dynamic_axis(d)
    size = x.shape[axis]
    require(isinstance(size, Dynamic) and max(size.sizes) < 8)
    table = d.leaf((8, *map(fixed, x.shape[axis + 1 :])), x.dtype, "parameter", ((-2, 2),))
    y = d.view(f"{table}[: {x}.shape[{axis}]]", table, x.shape[axis:])
    d.compute(f"{x} + {y}", x, magnitude=x.magnitude + 2, contiguous=False, name="add")


@operator("data")
def narrow_to_item(d: Draft) -> None:
    x, axis, size = d.take_along(lambda v: v.floating and v.rank)
    require(size > 2)
    count = d.leaf((), "int64", "input", ((2, 2), (size, size), (1, size)))
    length = d.name("length")
    shape = resized(x.shape, axis, Dynamic(length))
    d.view(f"{x}.narrow({axis}, 0, {length})", x, shape, writable=False)
    lines = [
        f"{length} = {count}.item()",
        f"torch._check({length} >= 1)",
        f"torch._check({length} <= {size})",
        d.steps[-1].code,
    ]
    d.steps[-1] = replace(d.steps[-1], code="\n".join(lines))


@operator("data")
def select_by_mask(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.rank)
    mask = d.leaf((fixed(x.shape[0]),), "bool", "input")
    d.move(f"{x}[{mask}]", x, (Dynamic(d.name("length")), *x.shape[1:]), writable=False)


@operator("nonzero")
def nonzero(d: Draft) -> None:
    x = d.take(lambda v: v.exact and v.rank and all(isinstance(size, int) for size in v.shape))
    shape = (Dynamic(d.name("length")), x.rank)
    d.compute(f"{x}.nonzero()", x, shape=shape, dtype="int64", magnitude=6, contiguous=False)


@operator("after_data")
def sum_over_data(d: Draft) -> None:
    """Bring a value whose size depends on data back to a size that every operator takes."""
    x = d.take(lambda v: v.data_dependent and v.floating, any_size=True)
    axis = next(n for n, size in enumerate(x.shape) if isinstance(size, Dynamic) and not size.sizes)
    shape = resized(x.shape, axis)
    d.compute(f"{x}.sum({axis})", x, shape=shape, magnitude=x.magnitude * 2, contiguous=False)
