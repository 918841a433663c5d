"""Drift: a change in eager's own answers between two pins.

Any attempt can show that two pins' answers differ. That is a regression only once the case has been
examined (`diagnose/drift.py`), since rounding or the random generator may explain it.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from harness.probe import sketch
from harness.results.names import DRIFT, Signature
from harness.results.record import Answer, Answers, Drawn, Drift, Luck, Result

_KINDS = ("output count", "structure", "type", "dtype", "shape", "values")
_BY_GENERATOR = "eager's answers differ because the pins draw other random numbers"
_UNSTEADY = "eager's answers differ, but they also vary between attempts on one pin"
# Errors that stay within their limits spread over all the sums. So a sum that has moved by more
# than a few limits, and by many times as much as most others, has a wrong element.
_FEW_ERRORS, _TIMES_THE_OTHERS = 4, 10
_ROUNDING_OF_DRAWS = 1e-4
# A value with a few possible answers may be steady on the baseline by luck. One that is another
# in so many attempts on the candidate alone has been broken, as by weights that are not loaded.
_SCATTERED = 3
_GROSS = 0.5  # As a share of the values.


def differences(baseline: Result, candidate: Result) -> list[Drift]:
    """Give each value in which eager's answers differ, whatever may explain it."""
    if not (baseline.answers and candidate.answers):
        return []
    return list(_differences(baseline.answers.values, candidate.answers.values))


def drifted(baseline: Result, candidate: Result) -> list[Drift]:
    """List the differences in eager's answers that are regressions, one of each kind.

    The most basic kind comes first.
    """
    found = [drift for drift, excuse in _examined(baseline, candidate) if not excuse]
    kinds = ([drift for drift in found if drift.kind == kind] for kind in _KINDS)
    return [_joined(alike) for alike in kinds if alike]


def excuses(baseline: Result, candidate: Result) -> list[str]:
    """Describe the differences in eager's answers that are no regression."""
    return list(dict.fromkeys(excuse for _, excuse in _examined(baseline, candidate) if excuse))


def signatures(drifts: Iterable[Drift]) -> list[str]:
    """Give the signature of each drift, such as `drift: values`."""
    return [Signature.spell(DRIFT, drift.kind) for drift in drifts]


def merged(attempts: Sequence[Answers | None]) -> Answers | None:
    """Merge the eager answers of one cell's attempts, and mark the values that vary."""
    if not (seen := [answers for answers in attempts if answers]):
        return None
    first = next((answers for answers in seen if answers.luck), seen[0])
    unsteady = {name for answers in seen for name in answers.unsteady}
    unsteady |= {drift.name for other in seen for drift in _differences(first.values, other.values)}
    scattered = {name for answers in seen for name in answers.scattered}
    if unsteady and len(seen) >= _SCATTERED:
        pairs = itertools.combinations(seen[:_SCATTERED], 2)
        apart = ({drift.name for drift in _differences(a.values, b.values)} for a, b in pairs)
        scattered |= unsteady.intersection(*apart)
    return replace(first, unsteady=sorted(unsteady), scattered=sorted(scattered))


def _examined(baseline: Result, candidate: Result) -> Iterator[tuple[Drift, str | None]]:
    """Yield each difference between examined answers, with its excuse if it has one."""
    old, new = baseline.answers, candidate.answers
    if old and new and (old.examined or new.examined):
        unsteady = {*old.unsteady, *(set(new.unsteady) - set(new.scattered))}
        for drift in _differences(old.values, new.values):
            if drift.name in unsteady and drift.kind in ("values", "shape"):
                yield drift, _UNSTEADY
            else:
                by_luck = old.luck and new.luck and _is_luck(old.luck, new.luck, drift.kind)
                yield drift, _BY_GENERATOR if by_luck else None


def _is_luck(old: Luck, new: Luck, kind: str) -> bool:
    """Say whether the generator gave each pin other numbers, and the case's answers rest on them.

    That excuses nothing if the model differs in what was not drawn. Other numbers can give other
    values and, as in `nonzero`, another shape. Only another sample can give other kinds of output.
    """
    if old.model != new.model:
        return False
    in_build, in_calls = _drew_others(old.build, new.build), _drew_others(old.calls, new.calls)
    if kind in ("values", "shape"):
        return in_build or in_calls
    return in_build and old.sample != new.sample


def _drew_others(old: Drawn | None, new: Drawn | None) -> bool:
    if not (old and new) or old.made == new.made:
        return False
    return old.state != new.state or abs(old.figure - new.figure) > _ROUNDING_OF_DRAWS


def _joined(drifts: list[Drift]) -> Drift:
    """Combine the drifts of one kind into one, which describes the worst of them."""
    worst = max(drifts, key=lambda drift: (drift.non_finite, drift.error))
    more = f"; {len(drifts) - 1:,} more of its answers changed too" if drifts[1:] else ""
    return replace(
        worst,
        message=worst.message + more,
        error=max(drift.error for drift in drifts),
        non_finite=sum(drift.non_finite for drift in drifts),
        gross=any(drift.gross for drift in drifts),
    )


def _differences(old: list[Answer], new: list[Answer]) -> Iterator[Drift]:
    if old == new:
        return
    for group in ("output", "structure", "input", "buffer"):
        before, after = (
            {a.name: a for a in side if a.name.startswith(group)} for side in (old, new)
        )
        gone, added = [n for n in before if n not in after], [n for n in after if n not in before]
        pairs = [(before[name], after[name]) for name in after if name in before]
        if group == "buffer" and len(gone) == len(added):  # No caller sees a buffer's name.
            pairs += [(before[was], after[now]) for was, now in zip(gone, added, strict=True)]
        elif group == "output" and (gone or added):
            message = (
                f"eager gives {len(after):,} outputs, where the baseline gives {len(before):,}"
            )
            yield Drift("output count", "outputs", message)
        else:
            for name in gone + added:
                where = (
                    "on the baseline, and not here"
                    if name in gone
                    else "here, and not on the baseline"
                )
                if group == "structure":
                    yield Drift("structure", name, f"eager's outputs are in a dict {where}")
                else:
                    yield Drift("values", name, f"eager writes to {name} {where}")
        for pair in pairs:
            yield from _compare(*pair)


def _compare(old: Answer, new: Answer) -> Iterator[Drift]:
    def differs(kind: str, was: object, now: object) -> Drift:
        what = "is" if kind == "structure" else f"has {kind}"
        message = f"eager's {new.name} {what} {now}, where the baseline has {was}"
        return Drift(kind, new.name, message)

    if new.name.startswith("structure"):
        yield from [differs("structure", old.type, new.type)] * (old.type != new.type)
    elif old.shape is None or new.shape is None:
        was, now = (a.type if a.shape is None else "Tensor" for a in (old, new))
        yield from [differs("type", was, now)] if was != now else _values(old, new)
    else:
        if old.type != new.type:
            yield differs("dtype", old.type, new.type)
        if old.shape != new.shape:
            yield differs("shape", old.shape, new.shape)
        elif _count(old) == _count(new):
            yield from _values(old, new)


def _values(old: Answer, new: Answer) -> Iterator[Drift]:
    """Yield a drift if two answers of one shape have elements that differ beyond tolerance."""
    exact = bool(old.digest and new.digest and old.type == new.type)
    if exact and old.digest == new.digest:
        return
    atol, rtol = max(old.atol, new.atol), max(old.rtol, new.rtol)
    before, after = (
        sketch.decode(a.numbers) if old.numbers and new.numbers else () for a in (old, new)
    )
    positions = sketch.positions(_count(new))
    kept = list(zip(positions, before, after, strict=False))
    wrong = [
        (_distance(was, now), position, was, now)
        for position, was, now in kept
        if not _is_close(was, now, atol, rtol)
    ]
    summed = _summed_error(old, new, before[len(kept) :], after[len(kept) :])
    if not (exact or wrong or summed or old.non_finite != new.non_finite):
        return
    how = []
    if wrong:
        distance, position, was, now = max(wrong, key=lambda each: each[0])
        digits, off = 17 if exact else 7, f", a move of {distance:.3g}" * math.isfinite(distance)
        how += [f"{_place(new, position)}it is {now:.{digits}g}, not {was:.{digits}g}{off}"]
        how += [f"{len(wrong)} of the {len(kept)} elements compared differ"] * (len(kept) > 1)
    elif summed and old.non_finite == new.non_finite:
        limit = max(old.one_error, new.one_error)
        size = f"{summed / limit:,.0f} times the tolerance" if limit else f"{summed:.3g}"
        how += [f"some of its {_count(new):,} elements moved, by at least {size} in all"]
    if old.non_finite != new.non_finite:
        how += [f"NaN or infinite elements went from {old.non_finite:,} to {new.non_finite:,}"]
    limits = f" (atol {atol:.3g}, rtol {rtol:.3g})" if atol or rtol else ""
    message = "; ".join([f"eager's {new.name} differs from the baseline's", *how]) + limits
    largest = max((distance for distance, *_ in wrong if math.isfinite(distance)), default=0.0)
    sizes = [abs(was) for _, was, _ in kept if math.isfinite(was)]
    gross = largest >= _GROSS * max(sizes, default=0.0) if wrong else summed >= _GROSS
    added = max(new.non_finite - old.non_finite, 0)
    yield Drift("values", new.name, message, max(largest, summed), added, gross)


def _summed_error(
    old: Answer, new: Answer, before: Sequence[float], after: Sequence[float]
) -> float:
    """Give the largest move of a sketch's sums, or 0 if errors within the limits explain it."""
    if not before:
        return 0.0
    lost = max(sketch.precision(old.numbers), sketch.precision(new.numbers))
    pairs = zip(before, after, strict=False)
    moves = sorted(max(abs(now - was) - lost * max(abs(was), abs(now)), 0) for was, now in pairs)
    usual = moves[-len(moves) // 4]
    few = _FEW_ERRORS * max(old.one_error, new.one_error) + _TIMES_THE_OTHERS * usual
    return moves[-1] if moves[-1] > min(few, max(old.all_errors, new.all_errors)) else 0.0


def _is_close(was: float, now: float, atol: float, rtol: float) -> bool:
    if math.isfinite(was) and math.isfinite(now):
        return abs(now - was) <= atol + rtol * abs(was)
    return repr(was) == repr(now)


def _distance(was: float, now: float) -> float:
    return abs(now - was) if math.isfinite(was) and math.isfinite(now) else math.inf


def _sizes(answer: Answer) -> list[int]:
    """Give an answer's shape as it is sketched, where a complex element counts as two parts."""
    return [*(answer.shape or ()), *([2] if answer.type.startswith("complex") else [])]


def _count(answer: Answer) -> int:
    return math.prod(_sizes(answer))


def _place(answer: Answer, position: int) -> str:
    index: list[int] = []
    for size in reversed(_sizes(answer)):
        position, within_size = divmod(position, size)
        index.insert(0, within_size)
    return f"at {index} " if index else ""
