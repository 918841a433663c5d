"""Operators that work element by element."""

from __future__ import annotations

import math

from harness.probe.programs.draft import Draft, operator, require
from harness.probe.programs.model import DTYPES, Shape, Value

ACTIVATIONS = {
    "relu": ["F.relu({})"],
    "hardtanh": ["F.hardtanh({})", "F.relu6({})", "F.hardtanh({}, -0.5, 1.5)"],
    "clamp": ["{}.clamp(-1, 0.75)", "{}.clamp(min=0.25)", "{}.clamp(max=0.5)"],
    "sigmoid": ["{}.sigmoid()"],
    "tanh": ["{}.tanh()"],
    "gelu": ["F.gelu({})", 'F.gelu({}, approximate="tanh")'],
    "silu": ["F.silu({})"],
    "leaky_relu": ["F.leaky_relu({})", "F.leaky_relu({}, 0.3)"],
    "elu": ["F.elu({})", "F.elu({}, 0.5)"],
    "hardswish": ["F.hardswish({})"],
    "hardsigmoid": ["F.hardsigmoid({})"],
}


@operator("activation", *ACTIVATIONS)
def activation(d: Draft) -> None:
    x = d.take(lambda v: v.floating, any_size=True)
    d.compute(d.rng.choice(ACTIVATIONS[d.operator]).format(x), x)


@operator("unary", "sin", "cos", "erf", "atan")
def bounded(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.magnitude <= 8, any_size=True)
    d.compute(f"{x}.{d.operator}()", x, magnitude=1.5)


@operator("unary", "neg", "abs")
def signed(d: Draft) -> None:
    x = d.take(lambda v: v.dtype != "bool", any_size=True)
    d.compute(f"{x}.{d.operator}()", x, exact=x.exact)


@operator("unary", "sqrt", "rsqrt", "log", "reciprocal")
def of_positive(d: Draft) -> None:
    x = d.take_float()
    if not x.positive:
        x = d.compute(f"{x}.abs()", x, name="abs")
        x = d.compute(f"{x} + 0.5", x, positive=True, name="scalar")
    d.compute(f"{x}.{d.operator}()", x, magnitude=3.0)


@operator("unary", "floor", "ceil", "round", "trunc", "sign")
def stepped(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.exact)
    d.compute(f"{x}.{d.operator}()", x, exact=True)


@operator("unary")
def exp(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.magnitude <= 3)
    d.compute(f"{x}.exp()", x, magnitude=math.ceil(math.exp(x.magnitude)))


@operator("unary")
def pow_(d: Draft) -> None:
    x, power = d.take_float(), d.one_of(2, 2, 3)
    d.compute(f"{x} ** {power}", x, magnitude=x.magnitude**power)


@operator("binary")
def scalar(d: Draft) -> None:
    x = d.take(lambda v: v.dtype != "bool", any_size=True)
    number = d.one_of(2, 3, -1, 1, 0.5, -1.5) if x.floating or d.wide else d.one_of(2, 3, -1)
    form = d.one_of("{0} + {1}", "{0} - {1}", "{1} - {0}", "{0} * {1}", "{0} / {1}")
    inexact = isinstance(number, float) or "/" in form
    dtype = "float32" if inexact and not x.floating else x.dtype
    magnitude = x.magnitude * abs(number) if "*" in form else x.magnitude + abs(number)
    d.compute(form.format(x, number), x, dtype=dtype, magnitude=magnitude)


def broadcastable(d: Draft, shape: Shape) -> Shape:
    """Draw a shape that broadcasts to `shape`. Most often it is `shape` itself."""
    if d.chance(0.65):
        return shape
    kept = shape[d.rng.randint(0, len(shape)) :] if d.chance(0.5) else shape
    return tuple(1 if d.chance(0.5) else size for size in kept)


@operator("binary", "add", "sub", "mul", "div", "maximum", "minimum")
def binary(d: Draft) -> None:
    name = d.operator
    x = d.take(lambda v: v.dtype != "bool" and (v.floating or name != "div"))
    shape, dtype = broadcastable(d, x.shape), x.dtype
    if d.wide and shape and d.chance(0.15):
        dtype = d.one_of("int32", "int64", "float32", "float64")
    divides = name == "div"
    y = d.partner(
        shape, dtype, lambda v: v.positive if divides else v.name != x.name, positive=divides
    )
    if name in ("add", "mul") and d.chance(0.08):
        y = x
    a, b = (y, x) if not divides and d.chance(0.4) else (x, y)
    sign = {"add": "+", "sub": "-", "mul": "*", "div": "/"}.get(name)
    expression = f"{a} {sign} {b}" if sign else f"torch.{name}({a}, {b})"
    magnitude = {"mul": x.magnitude * y.magnitude, "div": x.magnitude * 2}.get(
        name, math.hypot(x.magnitude, y.magnitude)
    )
    if name in ("add", "sub") and d.chance(0.1):
        expression, magnitude = f"torch.{name}({a}, {b}, alpha={d.one_of(2, -1)})", magnitude * 2
    promoted = max(x.dtype, y.dtype, key=DTYPES.index)
    d.compute(expression, x, y, dtype=promoted, magnitude=round(magnitude, 2))


def mask_for(d: Draft, x: Value) -> Value:
    return d.partner(broadcastable(d, x.shape), "bool")


@operator("logic")
def compare(d: Draft) -> None:
    x = d.take(lambda v: v.exact and v.dtype != "bool")
    y = d.partner(broadcastable(d, x.shape), x.dtype, lambda v: v.exact and v.name != x.name)
    expression = f"{x} {d.one_of('<', '<=', '>', '>=', '!=')} {d.one_of(y, y, 0, 0.5)}"
    d.compute(expression, x, y, dtype="bool", magnitude=1)


@operator("logic")
def logical(d: Draft) -> None:
    x = d.take(lambda v: v.dtype == "bool")
    y = mask_for(d, x)
    expression = d.one_of(f"~{x}", f"{x} & {y}", f"{x} | {y}", f"torch.logical_xor({x}, {y})")
    d.compute(expression, x, y)


@operator("logic")
def where(d: Draft) -> None:
    x = d.take(lambda v: v.dtype != "bool")
    mask = mask_for(d, x)
    y = d.partner(broadcastable(d, x.shape), x.dtype, lambda v: v.name != x.name)
    d.compute(f"torch.where({mask}, {x}, {y})", x, y, mask, magnitude=max(x.magnitude, y.magnitude))


@operator("logic")
def masked_fill(d: Draft) -> None:
    x = d.take_float()
    d.compute(f"{x}.masked_fill({mask_for(d, x)}, {d.one_of(0, -1.5)})", x, exact=x.exact)


@operator("logic")
def convert(d: Draft) -> None:
    x = d.take()
    dtype = d.rng.choice(DTYPES if d.wide else ("float32", "int32", "int64", "bool"))
    require(dtype != x.dtype and (x.exact or "float" in dtype))
    d.compute(f"{x}.to(torch.{dtype})", x, dtype=dtype, exact=x.exact)


@operator("constant")
def filled_like(d: Draft) -> None:
    x = d.take(lambda v: v.dtype != "bool")
    forms = ["torch.ones_like({})", "torch.zeros_like({})", "torch.full_like({}, 2)"]
    d.compute(d.rng.choice(forms).format(x), x, magnitude=2)


@operator("constant")
def factory(d: Draft) -> None:
    x = d.take(lambda v: v.floating and v.rank and isinstance(v.shape[-1], int))
    size, dtype = x.shape[-1], "" if x.dtype == "float32" else f", dtype=torch.{x.dtype}"
    assert isinstance(size, int)
    require(size <= 8)
    literal = [d.rng.randint(-8, 8) / 4 for _ in range(size)]
    form = d.one_of(f"arange(0.0, {size}", f"full(({size},), 1.5", f"tensor({literal}")
    made = d.compute(f"torch.{form}{dtype})", x, shape=(size,), magnitude=4, contiguous=True)
    d.compute(f"{x} + {made}", x, magnitude=x.magnitude + 4, name="add")


@operator("constant")
def constant_expression(d: Draft) -> None:
    """Compute on a weight alone, which a pass may fold, and then use the result."""
    x = d.take(lambda v: v.floating and all(isinstance(size, int) for size in v.shape))
    weight = d.leaf(broadcastable(d, x.shape), x.dtype, d.one_of("parameter", "attribute"))
    folded = d.compute(d.one_of("{}.tanh()", "{} * 0.5", "-{}").format(weight), weight)
    d.compute(f"{x} * {folded}", x, folded, magnitude=x.magnitude * 2, name="mul")


@operator("constant")
def equal_constants(d: Draft) -> None:
    """Use two weights that hold the same bytes, which the emitter stores only once."""
    x = d.take(lambda v: v.floating and all(isinstance(size, int) for size in v.shape))
    for name, sign, shape in [("mul", "*", x.shape), ("add", "+", (1, *x.shape))]:
        weight = d.leaf(shape, x.dtype, d.one_of("parameter", "buffer"), ((1.5, 1.5),))
        facts = {"magnitude": x.magnitude * 1.5 + 1, "contiguous": False}
        x = d.compute(f"{x} {sign} {weight}", x, shape=shape, name=name, **facts)


@operator("twin")
def twin(d: Draft) -> None:
    """Compute something a second time, which a pass may take for the same value."""
    require(d.steps and len(d.steps[-1].results) == 1)
    step = d.steps[-1]
    require(not step.bodies and not step.results[0].data_dependent)
    (first,) = step.results
    require(first.storage == first.name)
    d.compute(step.code.partition(" = ")[2], first, exact=first.exact, name=step.operator)
