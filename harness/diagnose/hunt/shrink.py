"""The ways to make a generated program smaller, which a hunt tries when it shrinks one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from harness.probe.programs.draft import ranges_of
from harness.probe.programs.model import (
    FLOATS,
    Dynamic,
    Leaf,
    Program,
    Shape,
    Step,
    Value,
    can_be_input,
    names_in,
    pruned,
    renamed,
    walk,
)


def smaller(program: Program) -> list[Program]:
    """Give programs that are simpler than this one in some way, the boldest cuts first."""
    candidates = (_fewer_steps(program), _bypassed(program), _plainer(program))
    return list(dict.fromkeys(e for kind in candidates for e in kind if e and e != program))


def _fewer_steps(program: Program) -> Iterator[Program | None]:
    steps = program.steps
    for body in (body for step in steps for body in step.bodies):
        yield _closed(program, body.steps, names_in(body.returns))
    if len(program.outputs) > 1:
        for output in program.outputs:
            yield _closed(program, steps, [output])
    length = len(steps)
    while length:
        length = (length + 1) // 2
        for start in reversed(range(0, len(steps), length)):
            yield _without(program, start, start + length)
        length *= length > 1


def _without(program: Program, start: int, stop: int) -> Program | None:
    """Cut out a run of steps. What only they read becomes an output."""
    cut, kept = program.steps[start:stop], program.steps[:start] + program.steps[stop:]
    gone = {value.name for step in cut for value in step.results}
    outputs = [output for output in program.outputs if gone.isdisjoint(names_in(output))]
    read = {name for step in kept if step.results for name in step.uses}
    wanted = {name for step in cut for name in step.uses}.union(names_in(" ".join(program.outputs)))
    exposed = wanted - read - set(names_in(" ".join(outputs)))
    outputs += [value.name for step in kept for value in step.results if value.name in exposed]
    return _closed(program, kept, outputs)


def _closed(program: Program, steps: Sequence[Step], outputs: Sequence[str]) -> Program | None:
    """Make a program of these steps, with a new input for each value that they lack."""
    if not program.unusual:  # An output that is repeated, or is an input, has faults of its own.
        computed = {value.name for step in steps for value in step.results}
        outputs = [output for output in dict.fromkeys(outputs) if output in computed]
    part = pruned(replace(program, steps=tuple(steps), outputs=tuple(outputs)))
    defined = part.values.keys() | {layer.name for layer in part.layers}
    needed = dict.fromkeys(_names(part))
    missing = [program.values[name] for name in needed if name not in defined]
    if not needed or not outputs or not all(can_be_input(value.shape) for value in missing):
        return None
    names = {value.name: f"x{value.name[1:]}" for value in missing}
    # An input that nothing ever read may be the very reason for the fault.
    idle = {leaf.value.name for leaf in program.leaves}.difference(_names(program))
    leaves = [leaf for leaf in program.leaves if leaf in part.leaves or leaf.value.name in idle]
    leaves += [_input(replace(value, name=names[value.name])) for value in missing]
    return _renamed(replace(part, leaves=tuple(leaves)), names)


def _names(program: Program) -> list[str]:
    """List the names that the steps and outputs of a program read."""
    used = [name for step in program.steps for name in step.uses]
    return used + names_in(" ".join(program.outputs))


def _input(like: Value) -> Leaf:
    """Make an input with the shape, dtype and layout of a value."""
    channels_last = like.rank == 4 and not like.contiguous
    value = replace(like, storage=like.name, exact=True, contiguous=not channels_last)
    return Leaf(
        value, "input", ranges_of(value), "channels_last" if channels_last else "contiguous"
    )


def _bypassed(program: Program) -> Iterator[Program | None]:
    """Yield the program without each step whose result can be replaced by its operand."""
    values = program.values
    for step in walk(program.steps):
        if len(step.results) != 1 or step.bodies:
            continue
        (result,) = step.results
        for operand in (values[name] for name in step.uses if name in values):
            alike = (operand.shape, operand.dtype) == (result.shape, result.dtype)
            if alike and operand.exact >= result.exact and operand.positive >= result.positive:
                joined = _renamed(_skipping(program, step), {result.name: operand.name})
                yield _closed(program, joined.steps, joined.outputs)
                break


def _plainer(program: Program) -> Iterator[Program | None]:
    """Yield the program without one unusual feature at a time, such as a dynamic shape."""
    static = _rewritten(program, shape=_static)
    yield replace(static, calls=1)
    yield static
    if len(program.outputs) > 2:
        for number in range(len(program.outputs)):
            others = program.outputs[:number] + program.outputs[number + 1 :]
            yield _closed(program, program.steps, others)
    yield pruned(program)
    yield _rewritten(program, layout=lambda _: "contiguous", channels_last=lambda _: False)
    if not any(f"torch.{dtype}" in step.code for step in walk(program.steps) for dtype in FLOATS):
        yield _rewritten(program, dtype=lambda dtype: "float32" if dtype in FLOATS else dtype)


def _static(shape: Shape) -> Shape:
    return tuple(s.sizes[0] if isinstance(s, Dynamic) and s.sizes else s for s in shape)


def _rewritten(program: Program, **changes: Callable[[Any], Any]) -> Program:
    """Copy a program, passing each field of these names through its function.

    That reaches every depth: the values of leaves, and the steps in bodies.
    """

    def rewrite(each: Any) -> Any:
        if isinstance(each, tuple):
            return tuple(map(rewrite, each))
        if not hasattr(each, "__dataclass_fields__"):
            return each
        fields = {name: rewrite(value) for name, value in vars(each).items()}
        return type(each)(**{n: changes[n](v) if n in changes else v for n, v in fields.items()})

    return cast(Program, rewrite(program))


def _renamed(program: Program, names: Mapping[str, str]) -> Program:
    """Rename the uses of values in a program."""
    rename = partial(renamed, names=names)
    return _rewritten(program, code=rename, returns=rename, outputs=lambda o: tuple(map(rename, o)))


def _skipping(program: Program, step: Step) -> Program:
    return _rewritten(program, steps=lambda steps: tuple(each for each in steps if each != step))
