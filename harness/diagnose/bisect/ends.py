"""Check both ends, and choose the cell and the failure to follow."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from harness.diagnose.bisect.attempts import Attempts, Point, Target
from harness.diagnose.bisect.evidence import Question, ask
from harness.plan.options import Options
from harness.results import drift
from harness.results.attempts import fold
from harness.results.names import DRIFT, Signature
from harness.results.record import Outcome, Result

# Before two passing ends are said to agree: further attempts in all, under each hash seed.
_SECOND_LOOK = {0: 12, 1: 4, 2: 4}
_TO_MEASURE_A_FLAKE = 12


@dataclass(frozen=True)
class Subject:
    """`repeats` are the servers, and so the hash seeds, under which the ends differ."""

    target: Target
    question: Question
    repeats: tuple[int, ...]


def choose_subject(
    attempts: Attempts, ends: Sequence[Point], targets: Sequence[Target], options: Options
) -> Subject | None:
    """Take the first cell that passes at one end only, or else the first that differs at all.

    Where all end alike, take the first in which eager's answers have drifted.
    """

    def look(target: Target, repeats: tuple[int, ...], count: int) -> Question | None:
        def attempt(point: Point) -> None:
            while (made := len(attempts.seen(point, target, repeats))) < count:
                attempts.attempt(point, target, repeats[made % len(repeats)])

        attempts.each(ends, attempt)
        return ask(*(attempts.seen(end, target, repeats) for end in ends))

    def examine(target: Target, repeats: tuple[int, ...], count: int) -> Subject | None:
        question = look(target, repeats, count) and look(target, repeats, 1 + options.retries)
        if question and any(_mixed(attempts.seen(end, target, repeats)) for end in ends):
            question = look(target, repeats, _TO_MEASURE_A_FLAKE)
        return Subject(target, question, repeats) if question else None

    usual, differing = tuple(range(options.repeat)), []
    for target in targets:
        if subject := examine(target, usual, options.repeat):
            if subject.question.plain:
                return subject
            differing.append(subject)
    found = next(iter(differing), None) or _choose_drifted(attempts, ends, targets, options)
    if found or not options.retries:
        return found

    # A flake may have passed by luck, or may need another hash seed.
    for repeat, count in _SECOND_LOOK.items():
        for target in targets:
            seen = [attempt for end in ends for attempt in attempts.seen(end, target, usual)]
            doubtful = any(attempt.outcome in (Outcome.PASSED, Outcome.ERROR) for attempt in seen)
            share = max(count // len(targets), 2 - bool(repeat))
            if doubtful and (subject := examine(target, (repeat,), share)):
                return subject
        attempts.keep_warm([])
    return None


def _choose_drifted(
    attempts: Attempts, ends: Sequence[Point], targets: Sequence[Target], options: Options
) -> Subject | None:
    """Take the first cell whose answers drift, and leave `attempts` set to follow that."""

    def examine(point: Point, target: Target) -> None:
        while len(attempts.seen(point, target, [0])) < 1 + max(options.retries, 1):
            attempts.attempt(point, target, 0)

    def at_the_ends(target: Target) -> list[Result]:
        return [fold(attempts.seen(end, target, [0])) for end in ends]

    for target in [each for each in targets if drift.differences(*at_the_ends(each))]:
        attempts.examining = True
        attempts.each(ends, partial(examine, target=target))
        old, new = at_the_ends(target)
        old = replace(old, answers=old.answers and replace(old.answers, examined=True))
        if found := drift.drifted(old, new):
            attempts.reading = partial(_as_failure, old, found[0].kind)
            return Subject(target, Question(attempts.reading(new), "new", frozenset([None])), (0,))
    attempts.examining = False
    return None


def _as_failure(old: Result, kind: str, attempt: Result) -> Result:
    """Read an attempt as one that fails in `eager` if it has drifted from the old end.

    Where other random numbers or a varying answer hide whether it has, that is another failure.
    """
    if not attempt.answers:
        return attempt
    found = [each for each in drift.drifted(old, attempt) if each.kind == kind]
    message = found[0].message if found else next(iter(drift.excuses(old, attempt)), None)
    signature = message and Signature.spell(DRIFT, kind if found else "unknown")
    outcome, stage = (Outcome.FAILED, "eager") if message else (Outcome.PASSED, None)
    return replace(attempt, outcome=outcome, stage=stage, signature=signature, message=message)


def _mixed(attempts: Sequence[Result]) -> bool:
    return len({attempt.signature for attempt in attempts}) > 1
