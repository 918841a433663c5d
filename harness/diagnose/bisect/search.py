"""Narrow a line of releases or commits down to the two between which a failure comes or goes."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from harness.diagnose.bisect.attempts import (
    TRIVIAL_CASES,
    Attempts,
    Point,
    Target,
    Wanted,
    is_overlay,
    name_of,
    revision_of,
    wheel_of,
)
from harness.diagnose.bisect.evidence import DriftQuestion, Question, median_figure, passes_needed
from harness.diagnose.bisect.probes import Weight, bracket, next_probes, remaining
from harness.plan.repo_tests import PYTEST
from harness.probe.authoring.shipped import CASE_FLOWS
from harness.probe.imports import IMPORTS
from harness.results.attempts import fold
from harness.results.bisection import Side, Step
from harness.results.budgets import spelt
from harness.results.record import Result

BROKEN_OVERLAY = "it cannot run a trivial case"
_LONGEST_MESSAGE = 2000
# Each commit under test has a server, and more cuts at once save ever fewer rounds.
_MOST_AT_ONCE = 8


def step_of(point: Point, results: Sequence[Result], side: Side, measure: str | None) -> Step:
    """Summarise the attempts at a point for the report."""
    result = fold(results)
    return Step(
        revision=revision_of(point),
        binaries=wheel_of(point),
        side=side,
        outcome=result.outcome,
        signature=result.signature,
        message=result.message,
        attempts=len(results),
        cached=sum(attempt.cached for attempt in results),
        measured=median_figure(results, measure),
    )


class Search:
    """Decides which end each point behaves like, and which attempts that still takes.

    Every conclusion is drawn anew from all attempts so far, so a lucky pass can be undone. With
    `checks_overlays`, a failing overlay is skipped if it fails a trivial case too.
    """

    def __init__(self, attempts: Attempts, question: Question, failing_end: Point) -> None:
        self.question, self._attempts, self._failing_end = question, attempts, failing_end
        self._options, self._say = attempts.session.options, attempts.session.progress.say
        flow, drifts = question.failure.flow, isinstance(question, DriftQuestion)
        self.target = Target(question.failure.case, flow, examine=drifts)
        # Trivial cases show no measure or drift, and have no file, lowering or module.
        self.has_trivial_cases = not (attempts.measure or drifts or flow in (*CASE_FLOWS, IMPORTS))
        self.checks_overlays = self.has_trivial_cases
        if flow == PYTEST.name:
            flow = "aten" if attempts.package == "torch" else "portable"
        self._trivial = [Target(case, flow) for case in TRIVIAL_CASES]

    def narrow(
        self, points: Sequence[Point], weights: Sequence[Weight], base: int = 0
    ) -> tuple[int, int] | None:
        """Give the nearest points that behave like each end, or None if the ends do not differ.

        `weights[n]` is that of the change into point `n`. The merge `base` is tested first, unless
        a change after it is a prime suspect: a point there that is like the old end settles it too.
        """
        # A build uses every core itself, and a release is gigabytes to download.
        width = min(self._options.workers, _MOST_AT_ONCE) if is_overlay(points[0]) else 1
        self.test([points[0], points[-1]])
        while True:
            sides = {n: self.side(point) for n, point in enumerate(points) if self._results(point)}
            if not (bounds := bracket(sides, len(points) - 1, self.question.fails)):
                return None
            low, high = bounds
            pair = [points[low], points[high]]
            self._attempts.keep_warm(pair)
            if self.test(pair):
                continue
            if low < base < high and base not in sides:
                suspected = len(sides) == 2 and Weight.FIRST_FOUR in weights[base + 1 : high + 1]
                first = [] if suspected else [base]
                probes = [*first, *next_probes(weights, base, high, sides, width - len(first))]
            else:
                probes = next_probes(weights, low, high, sides, width)
            if probes:
                self._say(f"{len(remaining(weights, low, high))} candidates left")
                self.test([points[probe] for probe in probes])
            elif not self.test(pair, confirming=True):
                return low, high

    def test(self, points: Sequence[Point], confirming: bool = False) -> bool:
        """Make the attempts that these points still need, and say whether there were any."""
        hits = max(2, 1 + self._options.retries) if confirming else 1
        count = self._passes_to_confirm if confirming else self.passes_to_clear
        rules = [partial(self._next_attempt, point, hits, count) for point in points]
        tested = self._attempts.run(rules, announce=True)
        for point in tested:
            step = self.step(point)
            what = f"skipped: {step.reason}" if step.reason else f"like the {step.side} end"
            found = step.signature or step.outcome
            if self._attempts.measure and step.measured is not None:
                found = spelt(self._attempts.measure, step.measured)
            self._say(f"{name_of(point)}: {'confirmed, ' * confirming}{what} ({found})")
        return bool(tested)

    def runs_trivial(self, point: Point) -> bool:
        """Say whether a trivial case gets past the stage of the failure at a point."""
        self._attempts.run([partial(self._next_trivial, point, 1 + self._options.retries)])
        return any(map(self.question.got_past, self._trivial_results(point)))

    def side(self, point: Point) -> Side:
        """Say which end a tested point behaves like, or that it is skipped."""
        if self._skip_reason(point):
            return "skipped"
        question = self.question
        return question.fails if question.hits(self._results(point)) else question.clear

    def step(self, point: Point) -> Step:
        """Describe a tested point. It shows the failure that is searched for, if it had that."""
        results, measure = self._results(point), self._attempts.measure
        hits = [attempt for attempt in results if self.question.hits([attempt])]
        shown = hits[0] if hits else fold(results)
        return replace(
            step_of(point, results, self.side(point), measure),
            signature=shown.signature,
            message=shown.message and shown.message[:_LONGEST_MESSAGE],
            failures=0 if measure else len(hits),
            reason=self._skip_reason(point),
            resumed=any(a.resumed for made in self._attempts.made[point].values() for a in made),
        )

    def steps(self) -> list[Step]:
        return [self.step(point) for point in self._attempts.made if self._results(point)]

    @property
    def read(self) -> set[str]:
        """The installed files that the cell has read, at any point so far."""
        made = (
            each
            for point in self._attempts.made
            for each in self._attempts.at(point, self.target, self.question.repeats)
        )
        return self._attempts.session.reads.installed(
            {name for each in made for name in each.reads}
        )

    @property
    def tally(self) -> tuple[int, int]:
        """The numbers of attempts with and without the failure, where it is known to be present."""
        hits = misses = 0
        for point in self._attempts.made:
            results = self._results(point)
            if (own := self.question.hits(results)) > (point != self._failing_end):
                hits, misses = hits + own, misses + self.question.misses(results)
        return hits, misses

    @property
    def passes_to_clear(self) -> int:
        """The number of attempts without the failure after which a point counts as free of it."""
        return max(passes_needed(*self.tally), self._options.repeat)

    @property
    def _passes_to_confirm(self) -> int:
        options = self._options
        return max(2 * passes_needed(*self.tally), 2 * options.retries + 1, options.repeat)

    def _next_attempt(self, point: Point, hits: int, count: int) -> Wanted | None:
        """Give the next attempt at a point, until it has `hits` failures or `count` answers."""
        if self._may_be_broken(point):
            return self._next_trivial(point, min(count, 1 + self._options.retries))
        question, results = self.question, self._results(point)
        answers = question.hits(results) + question.misses(results)
        # Another failure is given one chance to go away, and a few more if the cell is flaky.
        gave_up = len(results) - answers > max(1, answers, count // 4)
        if question.hits(results) >= hits or answers >= count or gave_up:
            return None
        return Wanted(point, self.target, question.repeats[len(results) % len(question.repeats)])

    def _next_trivial(self, point: Point, rounds: int) -> Wanted | None:
        """Give the next trivial case to try, until one goes well or each has had `rounds` tries."""
        results, cases = self._trivial_results(point), self._trivial
        if any(map(self.question.got_past, results)) or len(results) >= len(cases) * rounds:
            return None
        return Wanted(point, cases[len(results) % len(cases)], self.question.repeats[0])

    def _may_be_broken(self, point: Point) -> bool:
        """Say whether the cell's failure at a point may come from an overlay that runs nothing."""
        results = self._results(point)
        works = any(map(self.question.got_past, results + self._trivial_results(point)))
        ran = any(attempt.stage for attempt in results)
        return self.checks_overlays and is_overlay(point) and ran and not works

    def _skip_reason(self, point: Point) -> str | None:
        results = self._results(point)
        if self._may_be_broken(point) and (trivial := self._trivial_results(point)):
            return f"{BROKEN_OVERLAY}: {trivial[0].signature}"
        hits, misses = self.question.hits(results), self.question.misses(results)
        if hits == 1 and misses and hits + misses >= self._passes_to_confirm:
            return f"the failure showed only once in {len(results)} attempts"
        if hits or misses:
            return None
        if results[-1].stage:
            return "another failure hides the one that is searched for"
        return "it cannot be tested"

    def _results(self, point: Point) -> list[Result]:
        made = self._attempts.at(point, self.target, self.question.repeats)
        return [self.question.read(each.result) for each in made]

    def _trivial_results(self, point: Point) -> list[Result]:
        repeats = self.question.repeats[:1]
        return [a.result for case in self._trivial for a in self._attempts.at(point, case, repeats)]
