"""Announce what a run finds while it goes on: a bump's causes, or else the cells that fail."""

from collections import defaultdict
from collections.abc import Hashable

from msgspec.structs import replace

from harness.engine.ledger import Ledger
from harness.progress import Progress
from harness.results.culprits import cause_key, without_place
from harness.results.record import CellId, Outcome, Result

_MOST_LINES = 20  # Of each kind.


class News:
    """Announces failures as they come, less known ones and those that a bump's pins share."""

    def __init__(self, progress: Progress, ledger: Ledger, retries: int) -> None:
        self._progress, self._ledger, self._attempts = progress, ledger, 1 + retries
        self._failed: set[CellId] = set()
        self._told: dict[str, set[Hashable]] = defaultdict(set)

    def tally(self) -> str:
        """Count the cells that have regressed or failed so far."""
        if self._ledger.blocking:
            return f"{len(self._ledger.blocking):,} regressed"
        return f"{len(self._failed):,} failed" if self._failed else ""

    def look_at(self, cell: CellId, early: bool = False, final: bool = False) -> None:
        """Announce what is new in a cell, and in those that are compared with it.

        In an `early` part of a run a suspicion is announced too. `final` means no attempt follows.
        """
        policy, results = self._ledger.policy, self._ledger.results
        others = sorted(self._ledger.other_pins) if cell.pin == policy.baseline else []
        for each in [cell, *(replace(cell, pin=pin) for pin in others)]:
            if each in self._ledger.blocking:
                self._announce_cause(results[policy.on_baseline(each)], results[each], early, final)
            elif not policy.comparing and (result := results.get(each)):
                self._failed.discard(each)
                unlisted = result.failing and not policy.expects(result, results)
                if unlisted or result.outcome is Outcome.ERROR:
                    self._failed.add(each)
                    self._tell("failed", each, f"{result.outcome}: {each}")

    def _announce_cause(self, before: Result, after: Result, early: bool, final: bool) -> None:
        key = signature, culprit = cause_key(before, after)
        name = f"{signature} at {without_place(str(after.culprit))}" if culprit else signature
        tried = min(len(before.attempts), len(after.attempts)) >= self._attempts
        if (tried or final) and not after.packed:
            self._tell("confirmed", key, f"confirmed: {name}, e.g. {after.id}")
        elif early and key not in self._told["confirmed"]:
            self._tell("suspected", key, f"suspected: {name}, e.g. {after.id}")

    def _tell(self, kind: str, about: Hashable, line: str) -> None:
        if about not in (told := self._told[kind]):
            told.add(about)
            if len(told) <= _MOST_LINES:
                self._progress.say(line)
            elif len(told) == _MOST_LINES + 1:
                self._progress.say("there are more of these, which the summary will count")
