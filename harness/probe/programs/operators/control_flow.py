"""Branches and loops, whose bodies are small generated programs of their own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from harness.probe.programs.draft import Draft, Unfit, operator, require
from harness.probe.programs.model import Body, Dynamic, Step, Value, live_steps

_INSIDE = {"activation": 3, "unary": 1, "binary": 4, "linear": 2, "reduction": 1, "conv": 1}
_LOOPS_AND_BRANCHES = ("cond", "map", "scan")


def _operand(d: Draft, least_rank: int = 0) -> Value:
    return d.take(lambda v: v.floating and v.contiguous and v.rank >= least_rank)


def _parameter(d: Draft, like: Value, row: bool = False) -> Value:
    return d.result(like, shape=like.shape[row:], writable=False)


def _body(
    d: Draft, operands: Sequence[Value], parameters: Sequence[Value], wanted: Sequence[Value | None]
) -> tuple[Body, list[Value]]:
    """Generate the body of a branch or loop, and give it with the values that it returns.

    It has one result for each of `wanted`, of that shape and dtype unless the entry is None.

    Torch refuses a body that writes to what it is given, that returns a view of it, or that is
    given two views of one tensor.
    """
    outer = d.values, d.steps, d.operator
    taken = {value.storage for value in operands}
    visible = {v.storage: replace(v, writable=False) for v in d.values if v.storage not in taken}
    # A loop cannot stack results whose own size is dynamic, so only a wide draft tries that.
    closure = [v for v in visible.values() if d.wide or all(isinstance(n, int) for n in v.shape)]
    d.values, d.steps = [*closure[-2:], *parameters], []
    d.depth += 1
    nested = {name: 1.0 for name in _LOOPS_AND_BRANCHES if name in d.theme.groups and d.depth == 1}
    if nested:
        d.extend(nested)
    for _ in range(len(wanted) + (not nested and d.chance(0.5))):
        d.extend(_INSIDE)
    made = [v for step in d.steps for v in step.results if v.contiguous and v.floating]
    results: list[Value] = []
    for like in wanted:
        fitting = [
            v for v in made if like is None or (v.shape, v.dtype) == (like.shape, like.dtype)
        ]
        if not fitting:
            raise Unfit
        results.append(fitting[-1])
        made.remove(fitting[-1])
    returns = ", ".join(map(str, results))
    steps = live_steps(d.steps, returns)
    require(all(any(p.name in step.uses for step in steps) for p in parameters))
    require(not nested or any(step.bodies for step in steps))
    d.values, d.steps, d.operator = outer
    d.depth -= 1
    return Body(d.name("body"), tuple(parameters), steps, returns), results


def _predicate(d: Draft, x: Value) -> str:
    """Write the code of a branch's condition, on a new input or x's size, that varies by call."""
    if x.rank and isinstance(x.shape[0], Dynamic) and x.shape[0].name == "n" and d.chance(0.4):
        return f"{x}.shape[0] > 3"
    turns = (True, True, False, False) if d.depth else d.one_of((True, False), (False, True))
    if d.chance(0.5):
        return d.leaf((), "bool", "input", tuple((int(turn), int(turn)) for turn in turns)).name
    ranges = tuple((0.5, 2.0) if turn else (-2.0, -0.5) for turn in turns)
    return f"{d.leaf((2,), 'float32', 'input', ranges)}.sum() > 0"


@operator("cond")
def cond(d: Draft) -> None:
    operands = [_operand(d)]
    if d.chance(0.3):
        operands.append(d.leaf(operands[0].shape, operands[0].dtype, "input"))
    count = d.one_of(1, 1, 2)
    first, results = _body(d, operands, [_parameter(d, x) for x in operands], [None] * count)
    second, others = _body(d, operands, [_parameter(d, x) for x in operands], results)
    names = ", ".join(map(str, operands)) + "," * (len(operands) == 1)
    d.emit(
        f"torch.cond({_predicate(d, operands[0])}, {first.name}, {second.name}, ({names}))",
        *[
            d.result(a, magnitude=max(a.magnitude, b.magnitude))
            for a, b in zip(results, others, strict=True)
        ],
        bodies=(first, second),
    )


@operator("map")
def map_(d: Draft) -> None:
    rows = _operand(d, 2)
    extra = [d.leaf(rows.shape[1:], rows.dtype, "input")] if d.chance(0.5) else []
    parameters = [_parameter(d, rows, row=True), *(_parameter(d, x) for x in extra)]
    body, results = _body(d, [rows, *extra], parameters, [None] * d.one_of(1, 1, 1, 2))
    d.emit(
        f"control_flow.map({body.name}, {', '.join(map(str, [rows, *extra]))})",
        *[d.result(v, shape=(rows.shape[0], *v.shape)) for v in results],
        bodies=(body,),
    )


@operator("scan")
def scan(d: Draft) -> None:
    rows = _operand(d, 2)
    start = d.leaf(rows.shape[1:], rows.dtype, d.one_of("input", "input", "buffer"), ((-2, 2),))
    parameters = [_parameter(d, start), _parameter(d, rows, row=True)]
    body, (carry, each) = _body(d, [rows, start], parameters, [start, None])
    # Squashing the carry keeps it, and its rounding, from growing with every turn.
    require(carry.magnitude <= 8)
    squashed = d.result(carry, magnitude=1)
    step = Step("sigmoid", f"{squashed} = {carry}.sigmoid()", (squashed,))
    body = replace(body, steps=(*body.steps, step), returns=f"{squashed}, {each}")
    d.emit(
        f"scan({body.name}, {start}, {rows}{', reverse=True' * (d.wide and d.chance(0.2))})",
        d.result(squashed),
        d.result(each, shape=(rows.shape[0], *each.shape)),
        bodies=(body,),
    )


@operator("while_loop")
def while_loop(d: Draft) -> None:
    x = _operand(d)
    turns = d.leaf((), "int64", "input", ((2, 2), (0, 0), (1, 1)))
    body, (result,) = _body(d, [x], [_parameter(d, x)], [x])
    require(result.magnitude <= 2 * x.magnitude)
    left = _parameter(d, turns)
    body = replace(body, parameters=(left, *body.parameters), returns=f"{left} - 1, {result}")
    expression = f"while_loop(lambda left, _: left > 0, {body.name}, ({turns}, {x}))[1]"
    d.emit(expression, d.result(result, magnitude=4 * x.magnitude), bodies=(body,))
