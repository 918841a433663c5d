"""The ways to make a generated program smaller, which a hunt tries when it shrinks one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness.probe.programs.draft import ranges_of
from harness.probe.programs.model import (
    FLOATS,
    Dynamic,
    Leaf,
    Program,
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
                joined = _renamed(program, {result.name: operand.name}, leaving_out=step)
                yield _closed(program, joined.steps, joined.outputs)
                break


def _plainer(program: Program) -> Iterator[Program | None]:
    """Yield the program without one unusual feature at a time, such as a dynamic shape."""
    static = _with_values(program, _static)
    yield replace(static, calls=1)
    yield static
    if len(program.outputs) > 2:
        for number in range(len(program.outputs)):
            others = program.outputs[:number] + program.outputs[number + 1 :]
            yield _closed(program, program.steps, others)
    yield pruned(program)
    yield replace(
        program,
        leaves=tuple(replace(leaf, layout="contiguous") for leaf in program.leaves),
        layers=tuple(replace(layer, channels_last=False) for layer in program.layers),
    )
    if not any(f"torch.{dtype}" in step.code for step in walk(program.steps) for dtype in FLOATS):
        single = _with_values(program, lambda v: replace(v, dtype="float32") if v.floating else v)
        layers = tuple(replace(layer, dtype="float32") for layer in program.layers)
        yield replace(single, layers=layers)


def _static(value: Value) -> Value:
    sizes = (s.sizes[0] if isinstance(s, Dynamic) and s.sizes else s for s in value.shape)
    return replace(value, shape=tuple(sizes))


def _with_values(program: Program, change: Callable[[Value], Value]) -> Program:
    """Apply `change` to every value of a program, inside bodies too."""

    def changed(step: Step) -> Step:
        bodies = [
            replace(
                body,
                parameters=tuple(map(change, body.parameters)),
                steps=tuple(map(changed, body.steps)),
            )
            for body in step.bodies
        ]
        return replace(step, results=tuple(map(change, step.results)), bodies=tuple(bodies))

    leaves = tuple(replace(leaf, value=change(leaf.value)) for leaf in program.leaves)
    return replace(program, leaves=leaves, steps=tuple(map(changed, program.steps)))


def _renamed(
    program: Program, names: Mapping[str, str], leaving_out: Step | None = None
) -> Program:
    """Rename the uses of values in a program, and drop the step `leaving_out`."""

    def changed(steps: Sequence[Step]) -> tuple[Step, ...]:
        return tuple(
            replace(
                step,
                code=renamed(step.code, names),
                bodies=tuple(
                    replace(body, steps=changed(body.steps), returns=renamed(body.returns, names))
                    for body in step.bodies
                ),
            )
            for step in steps
            if step != leaving_out
        )

    outputs = tuple(renamed(output, names) for output in program.outputs)
    return replace(program, steps=changed(program.steps), outputs=outputs)
