"""Fold the attempts at one cell into its result. Only outcomes count here, never messages."""

from collections.abc import Sequence

from msgspec.structs import asdict, replace

from harness.credentials import redact
from harness.results.record import STAGES, CellId, Outcome, Result

KILLED = "SIGKILL"
# Among failures, the one to show.
_GRAVITY = {Outcome.CRASHED: 0, Outcome.FAILED: 1, Outcome.TIMEOUT: 2, Outcome.SKIPPED: 3}


def fold(results: Sequence[Result]) -> Result:
    """Each of `results` is one attempt, or an earlier fold from the cache."""
    counted = [result for result in results if result.outcome is not Outcome.ERROR]
    if not counted:
        return replace(results[-1], attempts=[a for result in results for a in result.attempts])
    # A kill that does not repeat came from outside: the kernel short of memory, or a person.
    killed = [result for result in counted if result.exception == KILLED]
    if len(killed) == 1 and len(counted) > 2:
        counted.remove(killed[0])

    attempts = [attempt for result in counted for attempt in result.attempts]
    others = [result for result in counted if result.outcome is not Outcome.PASSED]
    shown = _with_worst_error(min(others, key=_most_telling), others) if others else counted[0]
    mixed = 0 < len(others) < len(counted)
    varies = _varies(counted)
    measured = len({attempt.hash_seed for attempt in attempts}) > 1
    return replace(
        shown,
        outcome=Outcome.FLAKY if mixed else shown.outcome,
        attempts=sorted(attempts, key=lambda attempt: (attempt.hash_seed, attempt.started)),
        cached=all(result.cached for result in counted),
        deterministic=False if varies else measured or None,
        varies=varies,
    )


def was_crowded_out(timeout: Result, alone: Result, workers: int) -> bool:
    """Say whether sharing the machine explains a timeout, given an attempt that had it to itself.

    If not, the cell hangs now and then, and the timeout has to count.
    """
    return (
        workers > 1
        and alone.outcome not in (Outcome.TIMEOUT, Outcome.ERROR)
        and alone.attempts[0].seconds * workers * 2 >= timeout.attempts[0].seconds
    )


def _most_telling(result: Result) -> tuple[int, int, str]:
    """The gravest, then the earliest, whatever order they came in. A timeout's stage is where the
    clock ran out, so of those the one that got furthest."""
    stage = STAGES.index(result.stage) if result.stage in STAGES else len(result.times)
    sign = -1 if result.outcome is Outcome.TIMEOUT else 1
    return _GRAVITY.get(result.outcome, 0), sign * stage, str(result.signature)


def _with_worst_error(shown: Result, failures: Sequence[Result]) -> Result:
    """One small error must not hide a large one. The first attempt keeps what its search found."""

    def size(result: Result) -> tuple[int, float]:
        return (result.error.non_finite, result.error.max_abs) if result.error else (0, 0.0)

    worst = max([shown, *(r for r in failures if r.signature == shown.signature)], key=size)
    return replace(shown, error=worst.error, message=worst.message, metrics=worst.metrics)


def _varies(results: Sequence[Result]) -> list[str]:
    seen: dict[tuple[str, str], set[str | None]] = {}
    for result in results:
        seen.setdefault(("outcome", ""), set()).add(result.signature)
        for stage, graph in result.graphs.items():
            seen.setdefault(("graph", stage), set()).add(graph)
        for name, digest in result.digests.items():
            seen.setdefault((name, ""), set()).add(digest)
    differing = {name for (name, _), values in seen.items() if len(values) > 1}
    return sorted(differing.union(*(result.varies for result in results)))


def lost(cell: CellId, why: str, kind: str = "no result") -> Result:
    """The result of a cell that the harness or the machine failed."""
    message, signature = redact(why), f"error: {kind}"
    return Result(**asdict(cell), outcome=Outcome.ERROR, signature=signature, message=message)
