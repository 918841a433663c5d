"""Name what a run finds while it goes on: a bump's causes, or else the cells that fail."""

from collections.abc import Hashable

from msgspec.structs import replace

from harness.engine.ledger import Policy, Results
from harness.progress import Progress
from harness.results.culprits import cause_key, without_place
from harness.results.record import CellId, Outcome, Result

_MOST_LINES = 20  # Of each kind.


class News:
    """Announces failures as they come, less known ones and those that a bump's pins share."""

    def __init__(
        self, progress: Progress, policy: Policy, results: Results, pins: set[str], retries: int
    ) -> None:
        self._progress, self._policy, self._results = progress, policy, results
        self._others, self._attempts = pins - {policy.baseline}, 1 + retries
        self._bad: set[CellId] = set()
        self._told: dict[str, set[Hashable]] = {"failed": set(), "suspected": set(), "new": set()}

    def tally(self) -> str:
        what = "regressed" if self._policy.comparing else "failed"
        return f"{len(self._bad):,} {what}" if self._bad else ""

    def look_at(self, cell: CellId, early: bool = False, final: bool = False) -> None:
        """Announce what a cell shows, `early` even a suspicion. `final` ends its retries."""
        if not self._policy.comparing:
            # The baseline's result may come last, and what is known of the others depends on it.
            for pin in [
                cell.pin,
                *sorted(self._others if cell.pin == self._policy.baseline else ()),
            ]:
                if result := self._results.get(replace(cell, pin=pin)):
                    self._look_at_failure(result)
            return
        before = self._results.get(self._policy.on_baseline(cell))
        for pin in self._others:
            after = self._results.get(other := replace(cell, pin=pin))
            self._bad.discard(other)
            if before and after and self._policy.blocks(before, after):
                self._bad.add(other)
                self._look_at_regression(before, after, early, final)

    def _look_at_failure(self, result: Result) -> None:
        known, before = self._policy.known, self._results.get(self._policy.on_baseline(result.id))
        self._bad.discard(result.id)
        unlisted = result.failing and not (known and known.reason(result, before))
        if unlisted or result.outcome is Outcome.ERROR:
            self._bad.add(result.id)
            self._tell("failed", result.id, f"{result.outcome}: {result.id}")

    def _look_at_regression(self, before: Result, after: Result, early: bool, final: bool) -> None:
        key = signature, culprit = cause_key(before, after)
        name = f"{signature} at {without_place(str(after.culprit))}" if culprit else signature
        tried = min(len(before.attempts), len(after.attempts)) >= self._attempts
        if (tried or final) and not after.packed:
            self._tell("new", key, f"confirmed: {name}, e.g. {after.id}")
        elif early and key not in self._told["new"]:
            self._tell("suspected", key, f"suspected: {name}, e.g. {after.id}")

    def _tell(self, kind: str, about: Hashable, line: str) -> None:
        if about not in (told := self._told[kind]):
            told.add(about)
            if len(told) <= _MOST_LINES:
                self._progress.say(line)
            elif len(told) == _MOST_LINES + 1:
                self._progress.say("there are more of these, which the summary will count")
