"""How many of a bump's cells its change can affect, and how many of those ran."""

from collections import Counter
from dataclasses import dataclass

from harness.probe.imports import IMPORTS
from harness.results.record import Record
from harness.results.wording import plural

# A flow that was cut short may show only old failures, but not so many with no pass among them.
_FAILURES_BY_CHANCE = 10


@dataclass(frozen=True)
class Share:
    """The candidate's cells: those that `ran`, were `reused`, or were `left` for lack of time.

    A cell that was left counts as affected, since only an attempt can show that it is not.
    """

    ran: int
    reused: int
    left: int
    passed: int  # Of those that ran. An import counts only in a bump of nothing else.

    @property
    def ending(self) -> str:
        """The end of a headline, where time ran out."""
        affected = self.ran + self.left
        # Rounded down, so that it never says 100% while a cell is left.
        percent = f"{self.ran * 100 // max(affected, 1) or 'under 1'}%"
        return f", with {percent} of {plural(affected, 'affected cell')} run" if self.left else ""

    @property
    def details(self) -> list[str]:
        """The lines under the verdict."""
        left = f"it stopped after {self.ran:,} of the {self.ran + self.left:,} affected cells"
        reused = f"{plural(self.reused, 'cell')} read no changed file, and reused the baseline's"
        return [left] * bool(self.left) + [f"{reused} result"] * bool(self.reused)

    @property
    def doubts(self) -> list[str]:
        too_late = self.left and not self.passed
        return ["no affected cell passed before the time was up"] if too_late else []


def share_of(record: Record) -> Share:
    # A cell with no attempt was settled by the plan, as when its flow cannot be installed.
    own = [result for result in record.results if result.pin != record.baseline and result.attempts]
    ran = [result for result in own if not result.reused]
    left = 0 if record.stopped else sum(cell.pin != record.baseline for cell in record.not_run)
    exports = any(cell.flow != IMPORTS for cell in (*record.not_run, *(r.id for r in ran)))
    passed = sum(r.succeeded and not (exports and r.flow == IMPORTS) for r in ran)
    return Share(len(ran), len(own) - len(ran), left, passed)


def barely_tried_flows(record: Record) -> set[str]:
    """Name the flows of which too little ran in time for the lack of a pass to mean anything."""
    own = (result for result in record.results if result.pin != record.baseline)
    failures = Counter(result.flow for result in own if result.failing)
    cut_short = {cell.flow for cell in record.not_run if cell.pin != record.baseline}
    return {flow for flow in cut_short if failures[flow] < _FAILURES_BY_CHANCE}
