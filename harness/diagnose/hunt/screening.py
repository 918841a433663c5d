"""Run programs, and pick out the failures that are findings."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from harness.diagnose.hunt.faults import Failure, is_fault
from harness.diagnose.hunt.packing import Packing
from harness.errors import MachineError
from harness.probe.programs.model import Leaf, Program, Step, Value
from harness.probe.stages import RUNTIME
from harness.results.record import Outcome, Result

# A program is slow if it takes this many times as long as most do. Nested control flow does.
_SLOW = 5
_X, _SUM = (Value(name, (2, 3), "float32", name) for name in ("x1", "v2"))
_TRIVIAL = Program((Leaf(_X, "input"),), (), (Step("add", "v2 = x1 + x1", (_SUM,)),), ("v2",))

Wanted = Sequence[tuple[Program, str]]
"""Programs, each with a flow."""


class Cells(Protocol):
    """What the search needs of `cells.ProgramCells`."""

    def screen(self, pin: str, packs: Sequence[tuple[Sequence[Program], str]]) -> list[Result]: ...
    def passing(self, pin: str, programs: Sequence[Program], flow: str) -> list[Program]: ...
    def attempt(self, pin: str, program: Program, flow: str) -> Result: ...
    def confirm(self, pin: str, wanted: Wanted) -> list[Result]: ...
    def cancel(self) -> None: ...


@dataclass(frozen=True)
class Target:
    """Where to search. With `against`, any failure counts that the pin of that name lacks."""

    pin: str
    against: str | None
    flows: Sequence[str]


class Screening:
    def __init__(self, target: Target, cells: Cells) -> None:
        self._target, self._cells, self.packing = target, cells, Packing()
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def check_pins(self) -> None:
        """Finding nothing means nothing on a pin that cannot run the simplest of programs."""
        target = self._target
        for pin in filter(None, (target.against, target.pin)):
            for result in self._each_alone(pin, [(_TRIVIAL, flow) for flow in target.flows]):
                regressed = result.failing and target.against not in (None, pin)
                if result.outcome is not Outcome.PASSED and not regressed:
                    raise MachineError(
                        f"the pin {pin} cannot run even x + x in the flow {result.flow}, so a hunt "
                        f"there would show nothing: {result.message or result.signature}"
                    )

    def screen(self, batch: Sequence[Program]) -> Iterator[list[Failure]]:
        """Give each flow's failures as soon as it ends, so that an interrupt does not lose them.

        A program that does not lower in one flow would mostly fail alike in the later ones.
        """
        left = list(batch)
        for flow in self._target.flows:
            packs = list(self.packing.packs(left, flow))
            wanted = [(program, flow) for pack in packs for program in pack]
            results = self._cells.screen(self._target.pin, [(pack, flow) for pack in packs])
            _require_evidence(results)
            for (program, _), result in zip(wanted, results, strict=True):
                self.packing.note(program, result)
                self._seconds[flow] += [attempt.seconds for attempt in result.attempts]
                if result.failing and result.stage not in (*RUNTIME, "compare"):
                    left.remove(program)
            yield self._counting(wanted, results, self._each_alone)

    def confirm(self, failures: Sequence[Failure]) -> list[Failure]:
        """Give those that are still findings after retries, each with its culprit."""
        wanted = _wanted(failures)
        results = self._cells.confirm(self._target.pin, wanted)
        _require_evidence(results)
        still = self._counting(wanted, results, self._cells.confirm)
        return [replace(failure, confirmed=True) for failure in still]

    def is_slow(self, failure: Failure) -> bool:
        usual = statistics.median(self._seconds[failure.result.flow] or [0])
        return any(attempt.seconds > _SLOW * usual for attempt in failure.result.attempts)

    def _each_alone(self, pin: str, wanted: Wanted) -> list[Result]:
        return self._cells.screen(pin, [([program], flow) for program, flow in wanted])

    def _counting(
        self, wanted: Wanted, results: Sequence[Result], run: Callable[[str, Wanted], list[Result]]
    ) -> list[Failure]:
        """Give the failures that are findings. Only those that fail run on the other pin."""
        failures = [
            Failure(program, result)
            for (program, _), result in zip(wanted, results, strict=True)
            if result.failing
        ]
        if self._target.against is None:
            return [failure for failure in failures if is_fault(failure.result)]
        others = run(self._target.against, _wanted(failures))
        _require_evidence(others)
        return [f for f, o in zip(failures, others, strict=True) if o.outcome is Outcome.PASSED]


def _wanted(failures: Sequence[Failure]) -> Wanted:
    return [(failure.program, failure.result.flow) for failure in failures]


def _require_evidence(results: Sequence[Result]) -> None:
    if results and all(result.outcome is Outcome.ERROR for result in results):
        raise MachineError(f"no program could run on {results[0].pin}: {results[0].message}")
