"""Decide which programs share a pack.

A pack saves a program's fixed cost, which is about 40% of the whole, and one that raises is lowered
again. So it pays only while most packs pass, and the hunt learns as it goes how large those are.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from harness.diagnose.hunt.faults import Failure, traits
from harness.probe.programs.model import Program
from harness.results.record import Result

LARGEST = 12
_SHARE_THAT_MUST_PASS = 0.7
# Counted as if this many programs had raised, so that a few early passes make no large pack.
_CAUTION = 0.5


class Packing:
    def __init__(self) -> None:
        self._tried: Counter[str] = Counter()
        self._raised: Counter[str] = Counter()
        self._risks: list[set[str]] = []

    def packs(self, programs: Sequence[Program], flow: str) -> Iterator[list[Program]]:
        """A program that is likely to raise, or that a pack would refuse, is a pack of one."""
        safe = [program for program in programs if not self._is_risky(program)]
        yield from ([program] for program in programs if program not in safe)
        passing = 1 - (self._raised[flow] + _CAUTION) / (self._tried[flow] + _CAUTION)
        sizes = (size for size in range(LARGEST, 1, -1) if passing**size >= _SHARE_THAT_MUST_PASS)
        size = next(sizes, 1)
        yield from (safe[start : start + size] for start in range(0, len(safe), size))

    def note(self, program: Program, result: Result) -> None:
        if not self._is_risky(program):
            self._tried[result.flow] += 1
            self._raised[result.flow] += breaks_a_pack(result)

    def avoid(self, shrunk: Failure) -> None:
        """Keep out of packs the programs that have all that this failure needs."""
        if breaks_a_pack(shrunk.result):
            self._risks.append(traits(shrunk.program))

    def _is_risky(self, program: Program) -> bool:
        own = traits(program)
        return program.alone or any(risk <= own for risk in self._risks)


def breaks_a_pack(result: Result) -> bool:
    """A wrong answer does not: the other members are compared all the same."""
    return result.failing and result.stage != "compare"
