"""Narrow a line of releases or commits down to the two between which a failure comes or goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from harness.diagnose.bisect.attempts import (
    TRIVIAL_CASES,
    Attempts,
    Point,
    name_of,
    revision_of,
    wheel_of,
)
from harness.diagnose.bisect.ends import Subject
from harness.diagnose.bisect.evidence import passes_needed
from harness.diagnose.bisect.measure import typical
from harness.diagnose.bisect.probes import Weight, bracket, next_probes, remaining
from harness.pins.model import Build, Commit
from harness.plan.options import Options
from harness.progress import Progress
from harness.results.attempts import fold
from harness.results.bisection import Side, Step
from harness.results.budgets import spelt
from harness.results.record import Result

_LONGEST_MESSAGE = 2000


@dataclass(frozen=True)
class Line:
    """`weights[n]` is that of the edge into point `n`. Nothing before `base` is tried before it."""

    points: Sequence[Point]
    weights: Sequence[Weight]
    width: int = 1
    base: int = 0


class Search:
    """Every conclusion is drawn anew from all attempts so far, so a lucky pass can be undone."""

    def __init__(
        self,
        made: Attempts,
        subject: Subject,
        failing_end: Point,
        options: Options,
        progress: Progress,
    ) -> None:
        self.question, self._target = subject.question, subject.target
        self._made, self._repeats, self._failing_end = made, subject.repeats, failing_end
        self._options, self._progress = options, progress
        self._trivial = [(case, made.trivial_flow(subject.target[1])) for case in TRIVIAL_CASES]
        self.checks_overlays = True

    def narrow(self, line: Line) -> tuple[int, int] | None:
        """Give the nearest points that behave like each end, or None if the ends do not differ."""
        points = line.points
        self.examine([points[0], points[-1]])
        while True:
            sides = {n: self.side(point) for n, point in enumerate(points) if self._seen(point)}
            if not (bounds := bracket(sides, len(points) - 1, self.question.fails)):
                return None
            low, high = bounds
            pair = [points[low], points[high]]
            self._made.keep_warm(pair)
            if self.examine(pair):
                continue
            if low < line.base < high and line.base not in sides:
                others = next_probes(line.weights, line.base, high, sides, line.width - 1)
                probes = [line.base, *others]
            else:
                probes = next_probes(line.weights, low, high, sides, line.width)
            if probes:
                self._progress.say(f"{len(remaining(line.weights, low, high))} candidates left")
                self.examine([points[probe] for probe in probes])
            elif not self.examine(pair, confirming=True):
                return low, high

    def examine(self, points: Sequence[Point], confirming: bool = False) -> bool:
        """Make the attempts that these points still need, and say whether there were any."""
        hits, attempts = (
            (max(2, 1 + self._options.retries), self._sure) if confirming else (1, self.needed)
        )
        short = [point for point in points if self._next(point, hits, attempts)]
        self._made.each(short, partial(self._examine, hits=hits, attempts=attempts))
        for point in short:
            step = self.step(point)
            what = f"skipped: {step.reason}" if step.reason else f"like the {step.side} end"
            found = step.signature or step.outcome
            if self._made.measure and step.measured is not None:
                found = spelt(self._made.measure, step.measured)
            self._progress.say(f"{name_of(point)}: {'confirmed, ' * confirming}{what} ({found})")
        return bool(short)

    def runs_trivial(self, point: Point) -> bool:
        """Say whether a trivial case gets past the stage of the failure here."""
        while (made := self._trivial_made(point)) is not None:
            if made >= len(self._trivial) * (1 + self._options.retries):
                return False
            self._made.attempt(point, self._trivial[made % len(self._trivial)], self._repeats[0])
        return True

    def side(self, point: Point) -> Side:
        if self._reason(point):
            return "skipped"
        question = self.question
        return question.fails if question.hits(self._seen(point)) else question.clear

    def step(self, point: Point) -> Step:
        seen = self._seen(point)
        shown = next((a for a in seen if self.question.hits([a])), fold(seen))
        return Step(
            revision=revision_of(point),
            binaries=wheel_of(point),
            side=self.side(point),
            outcome=fold(seen).outcome,
            signature=shown.signature,
            message=shown.message and shown.message[:_LONGEST_MESSAGE],
            attempts=len(seen),
            failures=0 if self._made.measure else self.question.hits(seen),
            reason=self._reason(point),
            resumed=self._made.resumed(point),
            cached=sum(attempt.cached for attempt in seen),
            measured=typical(seen, self._made.measure),
        )

    def steps(self) -> list[Step]:
        return [self.step(point) for point in list(self._made.tested) if self._seen(point)]

    @property
    def tally(self) -> tuple[int, int]:
        """Count the attempts with and without the failure, where it is known to be present."""
        hits = misses = 0
        for point in list(self._made.tested):
            seen = self._seen(point)
            if self.question.hits(seen) > (point != self._failing_end):
                hits, misses = hits + self.question.hits(seen), misses + self.question.misses(seen)
        return hits, misses

    @property
    def needed(self) -> int:
        return max(passes_needed(*self.tally), self._options.repeat)

    @property
    def _sure(self) -> int:
        return max(2 * passes_needed(*self.tally), 2 * self._options.retries + 1, self.needed)

    def _seen(self, point: Point) -> list[Result]:
        return self._made.seen(point, self._target, self._repeats)

    def _examine(self, point: Point, hits: int, attempts: int) -> None:
        with self._progress.task(f"{name_of(point)}: testing"):
            while job := self._next(point, hits, attempts):
                self._made.attempt(point, *job)

    def _next(self, point: Point, hits: int, attempts: int) -> tuple[tuple[str, str], int] | None:
        """Give the cell and the repeat to attempt next at a point, if any."""
        question, seen = self.question, self._seen(point)
        made = self._trivial_made(point)
        if self._suspect(point) and made is not None:
            if made < len(self._trivial) * min(attempts, 1 + self._options.retries):
                return self._trivial[made % len(self._trivial)], self._repeats[0]
            return None
        telling = question.hits(seen) + question.misses(seen)
        # Another failure is given one chance to go away, and a few more if the cell is flaky.
        gave_up = len(seen) - telling > max(1, telling, attempts // 4)
        if question.hits(seen) >= hits or telling >= attempts or gave_up:
            return None
        return self._target, self._repeats[len(seen) % len(self._repeats)]

    def _suspect(self, point: Point) -> bool:
        """Say whether the cell's failure here could be that of an overlay that does not work."""
        seen = self._seen(point)
        overlay = isinstance(point, Commit) and not isinstance(point.binaries, Build)
        ran = any(attempt.stage for attempt in seen)
        return (
            self.checks_overlays and overlay and ran and not any(map(self.question.got_past, seen))
        )

    def _trivial_made(self, point: Point) -> int | None:
        """Count the trivial attempts so far, or give None once one has gone well."""
        seen = self._trivial_seen(point)
        return None if any(map(self.question.got_past, seen)) else len(seen)

    def _trivial_seen(self, point: Point) -> list[Result]:
        return [a for t in self._trivial for a in self._made.seen(point, t, self._repeats[:1])]

    def _reason(self, point: Point) -> str | None:
        question, seen = self.question, self._seen(point)
        if self._suspect(point) and self._trivial_made(point):
            return f"it cannot run a trivial case: {self._trivial_seen(point)[0].signature}"
        hits, misses = question.hits(seen), question.misses(seen)
        if hits == 1 and misses and hits + misses >= self._sure:
            return f"the failure showed only once in {len(seen)} attempts"
        if hits or misses:
            return None
        if seen[-1].stage:
            return "another failure hides the one that is searched for"
        return "it cannot be tested"
