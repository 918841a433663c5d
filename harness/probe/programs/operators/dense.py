"""Matrix products and the layers around them, and layers that are used more than once."""

from __future__ import annotations

import math
from dataclasses import replace

from harness.probe.programs.draft import Draft, fixed, operator, require
from harness.probe.programs.model import Shape, Value, renamed
from harness.probe.programs.operators.pointwise import ACTIVATIONS

# A large epsilon keeps a norm from magnifying the rounding in values that are nearly equal.
EPSILON = "eps=0.05"


def apply_layer(
    d: Draft, code: str, x: Value, shape: Shape | None = None, channels_last: bool = False
) -> None:
    """Add a new layer, built by `code`, and a step that calls it on `x`.

    Weights are drawn so that a layer keeps the scale of its input, apart from its bias.
    """
    d.compute(
        f"{d.layer(code, x, channels_last)}({x})",
        x,
        shape=x.shape if shape is None else shape,
        magnitude=x.magnitude + 2,
        contiguous=x.contiguous and not channels_last,
    )


def _features(d: Draft) -> tuple[Value, int]:
    x = d.take(lambda v: v.floating and v.rank > (0 if d.wide else 1))
    return x, fixed(x.shape[-1])


@operator("linear")
def linear(d: Draft) -> None:
    x, size = _features(d)
    out = d.one_of(size, size, 1, 3, 4, 8)
    code = f"nn.Linear({size}, {out}{', bias=False' * d.chance(0.3)})"
    apply_layer(d, code, x, (*x.shape[:-1], out))


@operator("dense")
def matmul(d: Draft) -> None:
    x, size = _features(d)
    out = d.one_of(size, 2, 5)
    batch = x.shape[:-2] if d.chance(0.6) else ()
    y = d.partner((*batch, size, out), x.dtype)
    magnitude = x.magnitude * y.magnitude * math.sqrt(size) / 2
    expression = f"{x} @ {y}"
    if x.rank == 2 and d.chance(0.5):
        scales = d.one_of("", "", ", beta=0.5", ", alpha=0.5")
        expression = f"torch.addmm({d.partner((out,), x.dtype)}, {x}, {y}{scales})"
    d.compute(expression, x, shape=(*x.shape[:-1], out), magnitude=magnitude)


@operator("dense")
def functional_linear(d: Draft) -> None:
    x, size = _features(d)
    out = d.one_of(size, 2, 5)
    weight = d.partner((out, size), x.dtype)
    bias = f", {d.partner((out,), x.dtype)}" if d.chance(0.6) else ""
    magnitude = x.magnitude * weight.magnitude * math.sqrt(size) / 2
    d.compute(f"F.linear({x}, {weight}{bias})", x, shape=(*x.shape[:-1], out), magnitude=magnitude)


@operator("dense")
def layer_norm(d: Draft) -> None:
    x, size = _features(d)
    require(size > 2)
    affine = ", elementwise_affine=False" * d.chance(0.25)
    apply_layer(d, f"nn.{d.one_of('LayerNorm', 'RMSNorm')}({size}, {EPSILON}{affine})", x)


@operator("dense")
def attention(d: Draft) -> None:
    query = d.take(lambda v: v.floating and v.rank in (3, 4) and v.magnitude <= 6)
    key, value = (d.partner(query.shape, query.dtype, lambda v: v.magnitude <= 6) for _ in "kv")
    length = fixed(query.shape[-2])
    option = d.one_of("", ", is_causal=True", ", scale=0.25", ", attn_mask=")
    if option.endswith("="):
        option += d.leaf((length, length), query.dtype).name
    expression = f"F.scaled_dot_product_attention({query}, {key}, {value}{option})"
    d.compute(expression, query, magnitude=value.magnitude, contiguous=False)


@operator("dense")
def embedding(d: Draft) -> None:
    x = d.take_float(2, 3)
    tokens = d.leaf(x.shape[:-1], "int64", "input", ((0, 6),))
    layer = d.layer(f"nn.Embedding(7, {fixed(x.shape[-1])})", x)
    looked_up = d.compute(f"{layer}({tokens})", x, magnitude=2, contiguous=True)
    d.compute(f"{x} + {looked_up}", x, magnitude=x.magnitude + 2, name="add")


@operator("reuse")
def reuse(d: Draft) -> None:
    """Run a chain of layers again on another value, or run twins that share their weights."""
    layers, known = {layer.name: layer for layer in d.layers}, {v.name: v for v in d.values}
    starts = [n for n, step in enumerate(d.steps) if layers.keys() & step.uses]
    require(starts)
    chain = [d.steps[d.rng.choice(starts)]]
    require(not chain[0].bodies and chain[0].uses[-1] in known)
    for step in d.steps[d.steps.index(chain[0]) + 1 :][:2]:
        simple = step.operator in ACTIVATIONS or (layers.keys() & step.uses and not step.bodies)
        if simple and step.uses[-1] == chain[-1].results[0].name:
            chain.append(step)
    first = known[chain[0].uses[-1]]
    other = d.partner(first.shape, first.dtype, lambda v: v.name != first.name, kind="input")
    names, layer = {first.name: other.name}, layers[chain[0].uses[0]]
    if layer.code.startswith(("nn.Linear", "nn.Conv")) and not layer.tied_to and d.chance(0.25):
        names[layer.name] = d.name("self.layer")
        d.layers.append(replace(layer, name=names[layer.name], tied_to=layer.name))
    for step in chain:
        (before,), expression = step.results, renamed(step.code.partition(" = ")[2], names)
        magnitude = before.magnitude + other.magnitude
        again = d.compute(expression, before, other, magnitude=magnitude, name=step.operator)
        names[before.name] = again.name
