"""The hunt's policy: which programs to run next, and what to do about those that fail."""

import itertools
import signal
import time
from collections.abc import Callable, Iterator, Sequence

from harness.diagnose.hunt.cells import ProgramCells
from harness.diagnose.hunt.faults import Failure, explains, is_fault
from harness.diagnose.hunt.screening import Scope, Screening
from harness.diagnose.hunt.shrink import smaller
from harness.parallel import parallel_map
from harness.probe.programs.model import Program
from harness.probe.shrinking import shrink
from harness.progress import Progress
from harness.results.record import Outcome

# Each batch starts its workers anew, so batches grow while there is time for several more.
_PROGRAMS_FOR_EACH_WORKER, _LARGEST_GROWTH, _BATCHES_LEFT = 8, 3, 8
# Slow programs are shrunk only once this share of the time for drawing has passed.
_SLOW_ONES_AFTER = 0.85
# Each try at a program that hangs takes the whole timeout.
_MOST_TIMEOUTS = 2
# No batch is begun that would reach into the last part of the time, which is kept for the last
# findings: two thirds of it to shrink them, and one third to confirm them.
_KEPT_SHARE, KEPT_SECONDS = 0.25, 90


class Search:
    """Runs batches of programs until the time is up, and shrinks and confirms those that fail.

    `found` is called once for each cause, as soon as its program has been shrunk.
    """

    def __init__(
        self,
        scope: Scope,
        cells: ProgramCells,
        workers: int,
        progress: Progress,
        found: Callable[[Failure], None],
    ) -> None:
        self._scope, self._cells, self._workers = scope, cells, workers
        self._progress, self._found = progress, found
        self._shrunk: list[Failure] = []
        self._shrinking: list[Failure] = []
        self._waiting: list[Failure] = []
        self._screening = Screening(scope, cells)
        self._stop_shrinking = 0.0
        self.programs = 0

    @property
    def only_lowered(self) -> list[str]:
        return sorted(self._screening.only_lowered)

    def run(self, programs: Iterator[Program], seconds: float) -> None:
        """Hunt for so many seconds. At any stop, each failure is kept as far as it was shrunk.

        The end of the time arrives as Ctrl-C does, so that the engine ends all its attempts.
        That takes a signal, so this must run in the main thread.
        """
        time_is_up = False

        def interrupt(*_: object) -> None:
            nonlocal time_is_up
            time_is_up = True
            raise KeyboardInterrupt

        earlier = signal.signal(signal.SIGALRM, interrupt)
        try:
            try:
                self._search(programs, seconds)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            if not time_is_up:
                raise
        finally:
            signal.signal(signal.SIGALRM, earlier)
            for failure in [*self._shrinking, *self._waiting]:
                self._keep(failure)

    def _search(self, programs: Iterator[Program], seconds: float) -> None:
        start, kept = time.monotonic(), min(_KEPT_SHARE * seconds, KEPT_SECONDS)
        end, drawing = start + seconds, seconds - kept
        with self._progress.task("trying x + x in each flow"):
            self._screening.check_pins()
        size = least = _PROGRAMS_FOR_EACH_WORKER * self._workers
        while batch := list(itertools.islice(programs, size)):
            is_first, began = not self.programs, time.monotonic()
            self._screen(batch)
            now = time.monotonic()
            if is_first:  # However short the time, a hunt that ran no program would show nothing.
                self._stop_shrinking = max(end - kept / 3, now + KEPT_SECONDS * 2 / 3)
                _alarm_in(max(end - now, KEPT_SECONDS))
            while self._take_unexplained(time.monotonic() >= start + _SLOW_ONES_AFTER * drawing):
                self._shrink_all()
            left, small_batch = start + drawing - time.monotonic(), (now - began) * least / size
            if left <= small_batch:
                break
            size = least * (_LARGEST_GROWTH if left > _BATCHES_LEFT * small_batch else 1)
        while self._take_unexplained(slow_too=True):
            self._shrink_all()

    def _screen(self, batch: Sequence[Program]) -> None:
        last = self.programs + len(batch)
        with self._progress.task(f"trying programs {self.programs + 1:,} to {last:,}"):
            for failures in self._screening.screen(batch, self._shrunk):
                self._waiting += failures
        self.programs = last

    def _take_unexplained(self, slow_too: bool) -> bool:
        """Choose the next failures to shrink, and say whether there are any.

        They are the smallest of each signature that no shrunk failure explains.
        """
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
        with self._progress.task(f"shrinking {signatures}"):
            numbers = range(len(self._shrinking))
            parallel_map(self._shrink, numbers, self._workers, self._cells.cancelled)
            confirmed = self._screening.confirm(self._shrinking)
        if lost := len(self._shrinking) - len(confirmed):
            self._progress.say(f"{lost} of these did not fail again, and will not be reported")
        self._shrinking = confirmed
        for failure in confirmed:
            self._keep(failure)
        self._shrinking = []

    def _shrink(self, number: int) -> None:
        """Shrink one of the chosen failures, and put each smaller program in its place at once."""
        scope, first = self._scope, self._shrinking[number].result
        timeouts = 0

        def is_over() -> bool:
            late = time.monotonic() >= self._stop_shrinking
            return late or timeouts >= _MOST_TIMEOUTS or self._cells.cancelled.is_set()

        def passing(programs: Sequence[Program]) -> list[Program]:
            return [] if is_over() else self._cells.passing(scope.pin, programs, first.flow)

        def shows_fault(program: Program) -> bool:
            nonlocal timeouts
            if is_over():
                return False
            result = self._cells.attempt(scope.pin, program, first.flow)
            timeouts += result.outcome is Outcome.TIMEOUT
            if not result.failing or result.signature != first.signature:
                return False
            if scope.against is None:
                return is_fault(result)
            other = self._cells.attempt(scope.against, program, first.flow)
            return other.succeeded

        for program in shrink(self._shrinking[number].program, smaller, shows_fault, passing):
            self._shrinking[number] = Failure(program, first)

    def _keep(self, failure: Failure) -> None:
        """Report a shrunk failure, unless an earlier one has the same cause."""
        if not any(explains(shrunk, failure) for shrunk in self._shrunk):
            self._found(failure)
        self._shrunk.append(failure)


def _alarm_in(seconds: float) -> None:
    # 0 would turn the timer off, and the system refuses one of centuries.
    signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), 10**8))
