"""Fold the attempts at one cell into its result. Messages play no part in that."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from harness.credentials import redact, shorten_paths
from harness.results.drift import merged
from harness.results.harm import answers, gravity
from harness.results.record import Attempt, CellId, Outcome, Result

KILLED = "SIGKILL"


def fold(results: Sequence[Result]) -> Result:
    """Combine a cell's attempts into one result, which shows the most harmful of them.

    Each of `results` is one attempt, or an earlier fold from the cache.
    """
    counted = [result for result in results if result.outcome is not Outcome.ERROR]
    if not counted:
        return replace(results[-1], attempts=[a for result in results for a in result.attempts])
    # A kill that does not repeat came from outside: the kernel short of memory, or a person.
    killed = [result for result in counted if result.exception == KILLED]
    if len(killed) == 1 and len(counted) > 2:
        counted.remove(killed[0])

    attempts = [attempt for result in counted for attempt in _with_errors(result, counted)]
    others = [result for result in counted if not result.succeeded]
    lowered = (result for result in counted if result.outcome is Outcome.LOWERED)
    shown = _most_harmful(others) if others else next(lowered, counted[0])
    mixed = 0 < len(others) < len(counted)
    varies = _varies(counted)
    measured = len({attempt.hash_seed for attempt in attempts}) > 1
    return replace(
        shown,
        outcome=Outcome.FLAKY if mixed else shown.outcome,
        attempts=sorted(attempts, key=lambda attempt: (attempt.hash_seed, attempt.started)),
        cached=all(result.cached for result in counted),
        reused=all(result.reused for result in counted),
        deterministic=False if varies else measured or None,
        varies=varies,
        answers=merged([result.answers for result in counted]),
    )


def is_steady(result: Result, attempts: int = 2) -> bool:
    """Say whether a cell has failed `attempts` times, and not by a timeout or an outside kill."""
    failed = result.outcome in (Outcome.FAILED, Outcome.CRASHED) and result.exception != KILLED
    return failed and len(result.attempts) >= attempts


def was_crowded_out(timeout: Result, alone: Result, workers: int) -> bool:
    """Say whether sharing the machine explains a timeout, given an attempt that had it to itself.

    If not, the cell hangs now and then, and the timeout has to count.
    """
    return (
        workers > 1
        and alone.outcome not in (Outcome.TIMEOUT, Outcome.ERROR)
        and alone.attempts[0].seconds * workers * 2 >= timeout.attempts[0].seconds
    )


def _with_errors(result: Result, results: Sequence[Result]) -> list[Attempt]:
    """Give a result's attempts. If there are several, each wrong answer keeps its own error."""
    if len(results) > 1 and len(result.attempts) == 1 and answers(result):
        return [replace(result.attempts[0], error=result.error)]
    return result.attempts


def _most_harmful(failures: Sequence[Result]) -> Result:
    """Choose which of a cell's failed attempts to show, whatever order they came in.

    The details are those of the first attempt with its signature, which searched for the culprit.
    """

    def rank(result: Result) -> tuple[object, ...]:
        error = result.error
        size = (error.non_finite, error.wrong_values, error.max_abs) if error else ()
        return gravity(result), size, str(result.signature)

    worst = max(failures, key=rank)
    first = next(
        r for r in failures if (r.outcome, r.signature) == (worst.outcome, worst.signature)
    )
    return replace(first, error=worst.error, message=worst.message, metrics=worst.metrics)


def _varies(results: Sequence[Result]) -> list[str]:
    """Name what differs between the attempts: their outcome, graph, program or outputs."""
    seen: dict[tuple[str, str], set[str | None]] = {}
    for result in results:
        seen.setdefault(("outcome", ""), set()).add(result.signature or result.outcome)
        for stage, graph in result.graphs.items():
            seen.setdefault(("graph", stage), set()).add(graph)
        for name, digest in result.digests.items():
            seen.setdefault((name, ""), set()).add(digest)
    differing = {name for (name, _), values in seen.items() if len(values) > 1}
    return sorted(differing.union(*(result.varies for result in results)))


def lost(cell: CellId, why: str, kind: str = "no result") -> Result:
    """Make the `error` result of a cell that the harness or the machine could not run."""
    message, signature = shorten_paths(redact(why)), f"error: {kind}"
    return Result(**asdict(cell), outcome=Outcome.ERROR, signature=signature, message=message)
