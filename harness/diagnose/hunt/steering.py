"""Choose which programs to try, favouring the operators and pairs that have been tried least."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator

from harness.probe.programs.generate import generate
from harness.probe.programs.model import Program, walk
from harness.probe.programs.themes import THEMES

# The emitter refuses every while_loop, so such a program can show nothing else.
_THEMES = [theme for name, theme in THEMES.items() if name != "while_loop"]
_WIDE_SHARE = 0.7


def pairs(program: Program) -> set[tuple[str, str]]:
    """Give each operator together with every operator that reads its result."""
    steps = list(walk(program.steps))
    made_by = {value.name: step.operator for step in steps for value in step.results}
    return {(made_by[n], step.operator) for step in steps for n in step.uses if n in made_by}


def programs(seed: int) -> Iterator[Program]:
    """Give programs without end. They depend on the seed alone, never on results or on time."""
    rng = random.Random(seed)
    operators: Counter[str] = Counter()
    neighbours: Counter[tuple[str, str]] = Counter()

    def novelty(before: str, name: str) -> float:
        usual = operators.total() / (len(operators) or 1)
        return (usual + 1) / (usual + 1 + operators[name]) / (1 + 3 * neighbours[before, name])

    for number in itertools.count():
        (theme,) = rng.choices(_THEMES, [theme.count for theme in _THEMES])
        program = generate(theme, f"hunt {seed} {number}", rng.random() < _WIDE_SHARE, novelty)
        operators.update(program.operators)
        neighbours.update(pairs(program))
        yield program
