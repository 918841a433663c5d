"""Writes in place: to intermediates, views, inputs and buffers."""

from __future__ import annotations

from dataclasses import replace

from harness.probe.programs.draft import MOST_MAGNITUDE, Draft, fixed, operator, require
from harness.probe.programs.model import Shape, Value
from harness.probe.programs.operators.pointwise import broadcastable
from harness.probe.programs.operators.shapes import resized, subscript


def _is_target(x: Value) -> bool:
    return x.writable and x.floating


def _operand(d: Draft, target: Value, shape: Shape) -> Value:
    """Pick an operand for a write to `target`. Torch refuses one that overlaps the target."""
    return d.partner(shape, target.dtype, lambda v: v.storage != target.storage)


def _write(d: Draft, code: str, target: Value, magnitude: float) -> None:
    require(magnitude <= MOST_MAGNITUDE)
    d.emit(code)
    d.update(target.storage, exact=False, positive=False, magnitude=magnitude)


def _positions(d: Draft, size: int) -> Value:
    """Add an input that holds one index, since two writes to the same index have no order."""
    return d.leaf((1,), "int64", "input", ((0, size - 1),))


@operator("write")
def write_unary(d: Draft) -> None:
    x = d.take(_is_target)
    call = d.one_of("relu_()", "add_(1)", "mul_(-0.5)", "clamp_(-1, 1)", "tanh_()", "neg_()")
    _write(d, f"{x}.{call}", x, x.magnitude + 1)


@operator("write")
def write_binary(d: Draft) -> None:
    x, name = d.take(_is_target), d.one_of("add_", "sub_", "mul_", "copy_")
    y = _operand(d, x, broadcastable(d, x.shape))
    magnitude = x.magnitude * y.magnitude if name == "mul_" else x.magnitude + y.magnitude
    _write(d, f"{x}.{name}({y})", x, max(magnitude, x.magnitude))


@operator("write")
def write_part(d: Draft) -> None:
    x, axis, size = d.take_along(_is_target)
    require(size > 1)
    parts: list[tuple[object, Shape]] = [
        (d.rng.randrange(-size, size), ()),
        ("1:", (size - 1,)),
        ("::2", (size - size // 2,)),
    ]
    index, left = d.rng.choice(parts)
    y = _operand(d, x, resized(x.shape, axis, *left))
    change = d.one_of(f"= {y}", f"= {y}", f"+= {y}", "= 0.5", "*= -1")
    _write(d, f"{x}{subscript(axis, index)} {change}", x, x.magnitude + y.magnitude)


@operator("write")
def write_indexed(d: Draft) -> None:
    x, axis, size = d.take_along(_is_target)
    positions, y = _positions(d, size), _operand(d, x, resized(x.shape, axis, 1))
    code = d.one_of(
        f"{x}{subscript(axis, positions)} = {y}",
        f"{x}.{d.one_of('index_copy_', 'index_add_')}({axis}, {positions}, {y})",
    )
    _write(d, code, x, x.magnitude + y.magnitude)


@operator("put")
def index_put(d: Draft) -> None:
    """Write to a copy of a value, which reinplacing may turn into a write to the value itself."""
    x = d.take(lambda v: v.floating and v.rank)
    positions, y = _positions(d, fixed(x.shape[0])), _operand(d, x, resized(x.shape, 0, 1))
    code = f"{x}.index_put(({positions},), {y}{d.one_of('', '', ', True')})"
    d.compute(code, x, y, magnitude=x.magnitude + y.magnitude)


@operator("state")
def state(d: Draft) -> None:
    """Update a new buffer from a value, so that each call depends on the calls before it."""
    x = d.take_float()
    form = d.one_of("add", "average", "delay", "cache")
    shape: Shape = tuple(map(fixed, x.shape))
    # Buffers that start alike, as most do, must still not share their memory.
    start = d.one_of((-2, 2), (0, 0), (1, 1))
    buffer = d.leaf((3, *shape) if form == "cache" else shape, x.dtype, "buffer", (start,))
    magnitude = x.magnitude * 2 + 2
    buffer = replace(buffer, exact=False, writable=True, magnitude=magnitude)
    d.values.append(buffer)
    if form == "delay" or d.chance(0.2):
        d.compute(f"{x} - {buffer}", buffer, x, name="sub")
    code = {
        "add": f"{buffer}.add_({x})",
        "average": f"{buffer}.mul_(0.5).add_({x})",
        "delay": f"{buffer}.copy_({x})",
        "cache": f"{buffer}[{d.one_of(_positions(d, 3), 1)}] = {x}",
    }[form]
    _write(d, code, buffer, magnitude)
    if form == "cache":
        d.compute(f"{buffer}.mean(0)", buffer, shape=shape, name="mean")
    elif form != "delay":
        d.compute(f"{x} + {buffer}", buffer, x, name="add")


@operator("counter")
def counter(d: Draft) -> None:
    """Count the calls in a buffer, as a cache does to know its position."""
    x = d.take_float()
    count = d.leaf(d.one_of((), (1,)) if x.rank else (), "int64", "buffer", ((0, 1),))
    if early := d.chance(0.5):
        d.emit(f"{count}.add_(1)")
    d.compute(f"{x} + {count}", x, magnitude=x.magnitude + 5, name="add")
    if not early:
        d.emit(f"{count}.add_(1)")


@operator("shift")
def shift(d: Draft) -> None:
    """Hand a value down a line of two buffers, so that the order of the writes matters."""
    x = d.take_float()
    shape = tuple(map(fixed, x.shape))
    newer, older = (d.leaf(shape, x.dtype, "buffer", ((-2, 2),)) for _ in range(2))
    d.compute(f"{x} - {older}", x, magnitude=x.magnitude * 2 + 2, name="sub")
    for target, source in d.rng.sample([(older, newer), (newer, x)], 2):
        d.emit(f"{target}.copy_({source})")
