"""Budgets: limits on how far a passing cell's size, time or accuracy may get worse."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from harness.probe.authoring.shipped import SHIPPED
from harness.probe.measures import BYTES, LESS_IS_WORSE, TIMED
from harness.results import chance
from harness.results.record import Outcome, Result

SNR_DROP_DB = 6
# Noise this far below the signal is within float32's tolerance, so all such ratios count as equal.
_EXACT_DB = 80.0

Budgets = Mapping[str, float | str]
"""The limits of a pins file, by measure."""
NO_BUDGETS: Budgets = MappingProxyType({})


@dataclass(frozen=True)
class Budget:
    """The limit on how far one measure may move from the baseline's figure.

    `limit` is a number in the measure's own unit, or a percentage of the baseline's figure.
    """

    measure: str
    limit: float | str

    @property
    def relative(self) -> bool:
        return isinstance(self.limit, str)

    @property
    def amount(self) -> float:
        return float(self.limit[:-1]) / 100 if isinstance(self.limit, str) else self.limit

    @property
    def sign(self) -> float:
        """The direction that is worse: 1 if more of the measure is worse, and -1 if less is."""
        return -1 if self.measure in LESS_IS_WORSE else math.copysign(1, self.amount)

    def move(self, before: float, after: float) -> float:
        """Give the change between two figures, as a share if the limit is a percentage."""
        if not self.relative or before == after:
            return after - before
        return (after - before) / abs(before) if before else math.copysign(math.inf, after)

    def exceeded(self, before: float, after: float) -> bool:
        """Say whether the change between two figures is worse than the limit allows."""
        worsening, allowed = self.move(before, after) * self.sign, abs(self.amount)
        return worsening > allowed and not math.isclose(worsening, allowed)

    def __str__(self) -> str:
        return self.limit if isinstance(self.limit, str) else spelt(self.measure, self.limit)


def comparable(baseline: Result, candidate: Result) -> bool:
    """Say whether a cell succeeded on both pins, and got no less far on the candidate."""
    return baseline.succeeded and candidate.outcome in (baseline.outcome, Outcome.PASSED)


def over_budget(
    baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS
) -> dict[str, str]:
    """Give the measures that moved too far in a cell that succeeds on both pins, and say how."""
    if not comparable(baseline, candidate):
        return {}
    found = {
        "delegated": _nothing_delegated(baseline, candidate),
        "snr_db": _noisier(baseline, candidate),
    }
    for name, limit in budgets.items() if baseline.flow == candidate.flow else ():
        found[name] = _over(Budget(name, limit), baseline, candidate)
    return {name: how for name, how in found.items() if how}


def figure(result: Result, measure: str) -> float | None:
    """Give a cell's value of a measure, or None if it was not measured."""
    own = {"program_size": result.program_size, "delegated": result.delegated}.get(measure)
    return result.metrics.get(measure) if own is None else own


def figures(baseline: Result, candidate: Result, measure: str) -> tuple[float, float] | None:
    """Give the two figures that a budget compares. Timings count only if taken in turn."""
    if measure in TIMED:
        timing = candidate.timings.get(measure)
        if not (timing and timing.baseline and timing.own):
            return None
        return statistics.median(timing.baseline), statistics.median(timing.own)
    before, after = figure(baseline, measure), figure(candidate, measure)
    if measure == "snr_db" and (before, after) != (None, None) and _ran(baseline, candidate):
        return snr_db(baseline), snr_db(candidate)
    return None if before is None or after is None else (before, after)


def can_be_timed(measure: str, *sides: Result) -> bool:
    """Say whether a cell has a timed measure, given its result on each pin.

    A repository's own test has no program, a shipped file no lowering, and a lowered cell no call.
    """
    flow = sides[0].flow
    if measure == "latency" and not _ran(*sides):
        return False
    return flow != "pytest" and (measure, flow) != ("lowering_time", SHIPPED)


def snr_db(result: Result) -> float:
    """Give a cell's signal-to-noise ratio in dB, capped where outputs count as exact.

    A result whose outputs are exact has no `snr_db`, since JSON cannot hold infinity.
    """
    return min(result.metrics.get("snr_db", _EXACT_DB), _EXACT_DB)


def spelt(measure: str, value: float) -> str:
    """Write a measure's value with its unit, such as "1.5 ms" or "2,048 bytes"."""
    if measure in BYTES:
        return f"{value:,.0f} bytes"
    if measure in TIMED:
        factor, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
        return f"{float(f'{value * factor:.3g}'):g} {unit}"
    return f"{value:,.0f}" if value == int(value) else f"{value:.6g}"


def spelt_move(measure: str, before: float, after: float) -> str:
    """Write a change in a measure as "from X to Y", with a percentage for sizes and times."""
    share = f" ({after / before - 1:+z.1%})" if before > 0 and measure in BYTES + TIMED else ""
    return f"from {spelt(measure, before)} to {spelt(measure, after)}{share}"


def _ran(*sides: Result) -> bool:
    return all(side.outcome is not Outcome.LOWERED for side in sides)


def _over(budget: Budget, baseline: Result, candidate: Result) -> str | None:
    """Say how a cell is over one budget, or give None if it is within it."""
    name, timing = budget.measure, candidate.timings.get(budget.measure)
    if not (pair := figures(baseline, candidate, name)):
        # A figure that the baseline has and the candidate has lost may be infinite, or NaN.
        had = timing if name in TIMED else figure(baseline, name) is not None
        lost = had and not candidate.packed
        return (
            f"{name} was measured on the baseline, but has no finite value here" if lost else None
        )
    if not budget.exceeded(*pair) or (timing and not chance.slower(timing.baseline, timing.own)):
        return None
    return f"{name} went {spelt_move(name, *pair)}, and its budget is {budget}"


def _nothing_delegated(baseline: Result, candidate: Result) -> str | None:
    if baseline.delegated and candidate.delegated == 0:
        return f"the delegate takes no operator, where it took {baseline.delegated:,}"
    return None


def _noisier(baseline: Result, candidate: Result) -> str | None:
    if not _ran(baseline, candidate) or snr_db(baseline) - snr_db(candidate) <= SNR_DROP_DB:
        return None
    before = baseline.metrics.get("snr_db", float("inf"))
    return f"the signal-to-noise ratio fell from {before:g} dB to {snr_db(candidate):g} dB"
