"""Draw programs for a hunt, run them, and pick out the failures that are findings."""

import itertools
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.diagnose.hunt.cells import ProgramCells
from harness.diagnose.hunt.faults import Failure, is_fault, traits
from harness.engine.packs.dealing import breaks_a_pack, packs_of_generated
from harness.errors import MachineError
from harness.probe.programs.generate import generate
from harness.probe.programs.model import Leaf, Program, Step, Value, walk
from harness.probe.programs.themes import THEMES
from harness.probe.stages import RUNTIME
from harness.results.record import Outcome, Result

# The emitter refuses every while_loop, so such a program can show nothing else.
_THEMES = [theme for name, theme in THEMES.items() if name != "while_loop"]
_WIDE_SHARE = 0.7
# A program is slow if it takes this many times as long as most do. Nested control flow does.
_SLOW = 5
_X, _SUM = (Value(name, (2, 3), "float32", name) for name in ("x1", "v2"))
_TRIVIAL = Program((Leaf(_X, "input"),), (), (Step("add", "v2 = x1 + x1", (_SUM,)),), ("v2",))

Wanted = Sequence[tuple[Program, str]]
"""Programs, each with a flow."""


@dataclass(frozen=True)
class Scope:
    """The pin and flows to search. With `against`, any failure counts that the other pin lacks."""

    pin: str
    against: str | None
    flows: Sequence[str]


def pairs(program: Program) -> set[tuple[str, str]]:
    """Give each operator together with every operator that reads its result."""
    steps = list(walk(program.steps))
    made_by = {value.name: step.operator for step in steps for value in step.results}
    return {(made_by[n], step.operator) for step in steps for n in step.uses if n in made_by}


def draw(seed: int) -> Iterator[Program]:
    """Yield programs without end, favouring the operators and pairs that were drawn least.

    They depend on the seed alone, never on results or on time.
    """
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


class Screening:
    """Runs programs in each flow of a hunt, and tells which of their failures are findings."""

    def __init__(self, scope: Scope, cells: ProgramCells) -> None:
        self._scope, self._cells = scope, cells
        self._seconds: dict[str, list[float]] = defaultdict(list)
        self._broke_packs: dict[str, list[bool]] = defaultdict(list)
        self.only_lowered: set[str] = set()

    def check_pins(self) -> None:
        """Raise if a pin cannot run `x + x`, since finding nothing there would mean nothing."""
        scope = self._scope
        for pin in filter(None, (scope.against, scope.pin)):
            for result in self._each_alone(pin, [(_TRIVIAL, flow) for flow in scope.flows]):
                if result.outcome is Outcome.LOWERED:
                    self.only_lowered.add(result.flow)
                regressed = result.failing and scope.against not in (None, pin)
                if not result.succeeded and not regressed:
                    raise MachineError(
                        f"the pin {pin} cannot run even x + x in the flow {result.flow}, so a hunt "
                        f"there would show nothing: {result.message or result.signature}"
                    )

    def screen(
        self, batch: Sequence[Program], shrunk: Sequence[Failure]
    ) -> Iterator[list[Failure]]:
        """Run programs in each flow, and yield that flow's findings as soon as it ends.

        A program runs alone if it has all that one of the `shrunk` failures needs to raise. One
        that does not lower in a flow is left out of the later ones, where it would fail alike.
        """
        risks = [traits(failure.program) for failure in shrunk if breaks_a_pack(failure.result)]
        risky = [p for p in batch if p.alone or any(risk <= traits(p) for risk in risks)]
        left = list(batch)
        for flow in self._scope.flows:
            packs: list[Sequence[Program]] = [[program] for program in left if program in risky]
            packs += packs_of_generated(
                [p for p in left if p not in risky], self._broke_packs[flow]
            )
            wanted = [(program, flow) for pack in packs for program in pack]
            results = self._cells.screen(self._scope.pin, [(pack, flow) for pack in packs])
            _require_evidence(results)
            for (program, _), result in zip(wanted, results, strict=True):
                if program not in risky:
                    self._broke_packs[flow].append(breaks_a_pack(result))
                self._seconds[flow] += [attempt.seconds for attempt in result.attempts]
                if result.failing and result.stage not in (*RUNTIME, "compare"):
                    left.remove(program)
            yield self._findings(wanted, results, self._each_alone)

    def confirm(self, failures: Sequence[Failure]) -> list[Failure]:
        """Retry failures, and give those that are still findings, each with its culprit."""
        wanted = _wanted(failures)
        results = self._cells.confirm(self._scope.pin, wanted)
        _require_evidence(results)
        still = self._findings(wanted, results, self._cells.confirm)
        return [replace(failure, confirmed=True) for failure in still]

    def is_slow(self, failure: Failure) -> bool:
        """Say whether a failing program took much longer than most do in its flow."""
        usual = statistics.median(self._seconds[failure.result.flow] or [0])
        return any(attempt.seconds > _SLOW * usual for attempt in failure.result.attempts)

    def _each_alone(self, pin: str, wanted: Wanted) -> list[Result]:
        return self._cells.screen(pin, [([program], flow) for program, flow in wanted])

    def _findings(
        self, wanted: Wanted, results: Sequence[Result], run: Callable[[str, Wanted], list[Result]]
    ) -> list[Failure]:
        """Give the failures that are findings. `run` tries them on the `against` pin, if any."""
        failures = [
            Failure(program, result)
            for (program, _), result in zip(wanted, results, strict=True)
            if result.failing
        ]
        if self._scope.against is None:
            return [failure for failure in failures if is_fault(failure.result)]
        others = run(self._scope.against, _wanted(failures))
        _require_evidence(others)
        return [f for f, o in zip(failures, others, strict=True) if o.succeeded]


def _wanted(failures: Sequence[Failure]) -> Wanted:
    return [(failure.program, failure.result.flow) for failure in failures]


def _require_evidence(results: Sequence[Result]) -> None:
    """Raise if all results are errors of the machine, which must not pass for a clean hunt."""
    if results and all(result.outcome is Outcome.ERROR for result in results):
        raise MachineError(f"no program could run on {results[0].pin}: {results[0].message}")
