"""Check both ends, and choose the cell and the failure to follow."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.diagnose.bisect.attempts import Attempts, Point, Target
from harness.diagnose.bisect.evidence import Question, ask
from harness.plan.options import Options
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
    """Take the first cell that passes at one end only, or else the first that differs at all."""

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
    if differing or not options.retries:
        return next(iter(differing), None)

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


def _mixed(attempts: Sequence[Result]) -> bool:
    return len({attempt.signature for attempt in attempts}) > 1
