"""The hunt's policy: which programs to run next, and what to do about those that fail."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from harness.diagnose.hunt.faults import Failure, explains, is_fault
from harness.diagnose.hunt.screening import Cells, Screening, Target
from harness.diagnose.hunt.shrink import shrink
from harness.probe.programs.model import Program
from harness.progress import Progress
from harness.results.record import Outcome

# Each batch starts its workers anew, so batches grow while there is time for several more.
_PROGRAMS_FOR_EACH_WORKER, _LARGEST_GROWTH, _BATCHES_LEFT = 8, 3, 8
# Slow programs are shrunk only once this share of the time has passed.
_SLOW_ONES_AFTER = 0.85
# Each try at a program that hangs takes the whole timeout.
_MOST_TIMEOUTS = 2
# Shrinking may go on for this long once the time is up, so that the last findings are small too.
GRACE_SECONDS = 60


class Search:
    """`found` is called once for each cause, as soon as its program has been shrunk."""

    def __init__(
        self,
        target: Target,
        cells: Cells,
        workers: int,
        progress: Progress,
        found: Callable[[Failure], None],
    ) -> None:
        self._target, self._cells, self._workers = target, cells, workers
        self._progress, self._found = progress, found
        self._shrunk: list[Failure] = []
        self._shrinking: list[Failure] = []
        self._waiting: list[Failure] = []
        self._screening = Screening(target, cells)
        self._stop_shrinking = 0.0
        self.programs = 0

    def run(self, programs: Iterator[Program], seconds: float) -> None:
        """Run at least one batch. An interrupt keeps each failure as far as it has been shrunk."""
        with self._progress.task("trying x + x in each flow"):
            self._screening.check_pins()
        start = time.monotonic()
        deadline, late = start + seconds, start + _SLOW_ONES_AFTER * seconds
        size = least = _PROGRAMS_FOR_EACH_WORKER * self._workers
        try:
            while batch := list(itertools.islice(programs, size)):
                began, last = time.monotonic(), self.programs + len(batch)
                with self._progress.task(f"trying programs {self.programs + 1:,} to {last:,}"):
                    self._waiting += self._screening.screen(batch)
                self.programs, now = last, time.monotonic()
                self._stop_shrinking = max(deadline, now) + GRACE_SECONDS
                while self._take_unexplained(slow_too=time.monotonic() >= late):
                    self._shrink_all()
                if (left := deadline - time.monotonic()) <= 0:
                    break
                roomy = left > _BATCHES_LEFT * least * (now - began) / len(batch)
                size = least * (_LARGEST_GROWTH if roomy else 1)
            while self._take_unexplained(slow_too=True):
                self._shrink_all()
        finally:
            for failure in [*self._shrinking, *self._waiting]:
                self._keep(failure)

    def _take_unexplained(self, slow_too: bool) -> bool:
        """Take the smallest failure of each signature. Once shrunk, it may explain the others."""
        left = [f for f in self._waiting if not any(explains(s, f) for s in self._shrunk)]
        first: dict[str | None, Failure] = {}
        for failure in sorted(left, key=lambda failure: len(failure.program.operators)):
            if slow_too or not self._screening.is_slow(failure):
                first.setdefault(failure.result.signature, failure)
        self._shrinking = list(first.values())
        self._waiting = [failure for failure in left if failure not in self._shrinking]
        return bool(first)

    def _shrink_all(self) -> None:
        signatures = ", ".join(str(failure.result.signature) for failure in self._shrinking)
        task = self._progress.task(f"shrinking {signatures}")
        with task, ThreadPoolExecutor(self._workers) as pool:
            try:
                list(pool.map(self._shrink, range(len(self._shrinking))))
            except BaseException:
                self._stop_shrinking = 0
                self._cells.cancel()
                raise
            confirmed = self._screening.confirm(self._shrinking)
        if lost := len(self._shrinking) - len(confirmed):
            self._progress.say(f"{lost} of these did not fail again, and will not be reported")
        self._shrinking = []
        for failure in confirmed:
            self._keep(failure)

    def _shrink(self, number: int) -> None:
        target, first = self._target, self._shrinking[number].result
        timeouts = 0

        def is_over() -> bool:
            return time.monotonic() > self._stop_shrinking or timeouts >= _MOST_TIMEOUTS

        def passing(programs: Sequence[Program]) -> list[Program]:
            return [] if is_over() else self._cells.passing(target.pin, programs, first.flow)

        def shows_fault(program: Program) -> bool:
            nonlocal timeouts
            if is_over():
                return False
            result = self._cells.attempt(target.pin, program, first.flow)
            timeouts += result.outcome is Outcome.TIMEOUT
            if not result.failing or result.signature != first.signature:
                return False
            if target.against is None:
                return is_fault(result)
            other = self._cells.attempt(target.against, program, first.flow)
            return other.outcome is Outcome.PASSED

        for program in shrink(self._shrinking[number].program, shows_fault, passing):
            self._shrinking[number] = Failure(program, first)

    def _keep(self, failure: Failure) -> None:
        is_new = not any(explains(shrunk, failure) for shrunk in self._shrunk)
        self._shrunk.append(failure)
        self._screening.packing.avoid(failure)
        if is_new:
            self._found(failure)
