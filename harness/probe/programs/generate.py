"""Draw a program of a theme. The same seed gives the same program on every machine."""

from __future__ import annotations

import contextlib
import random
from dataclasses import replace

import harness.probe.programs.operators  # noqa: F401
from harness.probe.programs.draft import Draft, Novelty, Unfit, require
from harness.probe.programs.model import Dynamic, Program, Size, Value, pruned, walk
from harness.probe.programs.themes import Theme

FEWEST_OPERATORS = 3
_RARE_DTYPES = ("float16", "float16", "float64", "float64", "bfloat16", "int32", "int64", "int8")


def generate(
    theme: Theme, seed: str, wide: bool = False, novelty: Novelty = lambda before, name: 1.0
) -> Program:
    """Generate the random program that a theme and a seed stand for.

    `wide` allows rare dtypes, ranks and arguments, which fail more often.
    """
    rng = random.Random(seed)
    while True:
        with contextlib.suppress(Unfit):
            return replace(_draw(Draft(rng, theme, wide, novelty), theme), seed=seed)


def _draw(d: Draft, theme: Theme) -> Program:
    if d.wide and d.chance(0.1):
        d.channels_last = 0.5
    d.values.append(_first_value(d, theme))
    length = d.rng.randint(FEWEST_OPERATORS, theme.most_operators)
    for _ in range(d.rng.randint(0, max(0, min(2, length - len(theme.features))))):
        d.extend()
    usual, d.focus = d.focus, 100  # Passes match chains, so the features should form one.
    for feature in theme.features:
        d.extend(dict.fromkeys(feature.split(), 1))
        if d.chance(0.15):
            d.extend()
    d.focus = usual
    while len(list(walk(d.steps))) < length:
        d.extend()
    outputs = _ending(d, theme.ending, _outputs(d))
    program = pruned(
        Program(tuple(d.leaves), tuple(d.layers), tuple(d.steps), outputs, theme.calls)
    )
    require(FEWEST_OPERATORS <= len(program.operators) <= theme.most_operators)
    if kind := {"unused": "input", "unused_weight": "parameter"}.get(theme.ending):
        d.leaf((2, 3), "float32", kind)
        leaves = list(program.leaves)
        leaves.insert(d.rng.randint(0, len(leaves)), d.leaves[-1])
        program = replace(program, leaves=tuple(leaves))
    return program


def _first_value(d: Draft, theme: Theme) -> Value:
    rank = d.rng.randint(0, 5) if d.wide and d.chance(0.15) else d.rng.choice(theme.ranks)
    shape: list[Size] = [d.rng.randint(2, 5 if rank < 5 else 3) for _ in range(rank)]
    if rank in (3, 4) and "conv" in theme.groups:
        shape = [d.one_of(1, 2), d.one_of(2, 3, 4, 4), *d.rng.sample(range(4, 9), rank - 2)]
    if rank and d.chance(0.2 if d.wide else 0.08):
        shape[d.rng.randrange(rank)] = 1
    if theme.dynamic:
        axis = d.rng.choice(theme.dynamic)
        require(axis < rank)
        shape[axis] = Dynamic("n", (4, 6, 2, 3))
    dtype = d.rng.choice(_RARE_DTYPES) if d.wide and d.chance(0.2) else "float32"
    takes_input = "input" in theme.kinds or "constant" in theme.features
    return d.leaf(tuple(shape), dtype, "input" if takes_input else "parameter")


def _outputs(d: Draft) -> list[Value]:
    """Choose a program's outputs: all that is unread or was written to, and sometimes one more."""
    unread: dict[str, Value] = {}
    computed: dict[str, Value] = {}
    storages = {value.name: value.storage for value in d.values}
    for step in d.steps:
        for name in step.uses:
            unread.pop(name, None)
        for value in step.results:
            unread[value.name] = computed[value.name] = value
        if not step.results and (written := computed.get(storages.get(step.uses[0], ""))):
            unread[written.name] = written
    require(unread)
    if d.chance(0.25):
        extra = d.rng.choice(list(computed.values()))
        unread[extra.name] = extra
    return list(unread.values())


def _ending(d: Draft, ending: str, values: list[Value]) -> tuple[str, ...]:
    """Write a program's output expressions, with the oddity that its theme's `ending` names."""
    outputs, first, last = [value.name for value in values], d.leaves[0].value, values[-1]
    if ending == "nested":
        return (f'{{"all": [{", ".join(outputs)}], "negated": -{last}}}',)
    if ending == "number":
        require(last.floating)
        number = d.one_of(2, 3, 0.5)
        given = d.leaf((), "float32", "number", ((number, number),))
        outputs[-1] = d.compute(f"{last} {d.one_of('+', '*')} {given}", last, name="scalar").name
    if ending == "written":
        targets = [step.uses[0] for step in d.steps if not step.results]
        require(any(leaf.value.name == targets[0] for leaf in d.leaves))
        outputs.append(targets[0])
    extra = {
        "input": lambda: first.name,
        "duplicate": lambda: d.rng.choice(outputs),
        "constant": lambda: d.leaf((2, 3), "float32", d.one_of("parameter", "buffer")).name,
        "non_tensor": lambda: d.one_of("3", "2.5", "True", "None"),
        "size": lambda: f"{first}.shape[0]",
    }
    if ending in extra:
        outputs.insert(d.rng.randint(0, len(outputs)), extra[ending]())
    return tuple(outputs)
