"""The summary of a run, as data. The terminal, Markdown and HTML reports only lay it out.

A new kind of finding needs one `Section` in `sections.py`, and then every report shows it.
"""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.report import sections
from harness.report.commands import commands_for
from harness.report.text import LEVELS, Level, attempts, percent, printable, raised_at
from harness.results.causes import blocks, cause_by_cell, status
from harness.results.changed_code import is_added_test
from harness.results.culprits import as_regressed
from harness.results.names import Signature
from harness.results.record import Cause, Outcome, Record, Result, Status, Verdict
from harness.results.wording import counted, guilty_pass_diff, guilty_pass_sentence, plural

# Failures with these statuses are no news, so reports fold them or give them one line.
EXPECTED = (Status.ALREADY_FAILING, Status.KNOWN, Status.OLDER_RUNTIME)
_WAIVE = "To let these regressions land, waive them with `harness accept --reason TEXT`."
_SIDES = {
    "lowering": "side: lowering; the fault comes with the file, not with the runtime",
    "runtime": "side: runtime; the fault comes with the runtime, not with the file",
    "both": "side: both; lowering and the runtime both contribute to the fault",
}


def level(record: Record, result: Result) -> Level:
    """Rate a cell as bad, doubt, quiet or good, which reports show by a colour or a sign."""
    meaning = status(record, result)
    if blocks(record, meaning) or result.snapshot_diff:
        return "bad"
    if meaning is not None and meaning not in EXPECTED:
        return "doubt"
    return "good" if result.outcome is Outcome.PASSED else "quiet"


class Tally:
    """The counts of one suite's cells on one pin, which prints as "3/4, 1 failed"."""

    def __init__(self, record: Record, results: Sequence[Result], not_run: int) -> None:
        self._others = Counter("known" if r.known is not None else r.outcome for r in results)
        self._others["not run"] = not_run
        self.passed, self.total = self._others.pop(Outcome.PASSED, 0), len(results) + not_run
        self.level = min((level(record, r) for r in results), key=LEVELS.index, default="quiet")
        self.regressed = sum(result.verdict is Verdict.REGRESSED for result in results)
        self.fixed = sum(result.verdict is Verdict.FIXED for result in results)

    def __str__(self) -> str:
        parts = filter(None, [f"{self.passed}/{self.total}", counted(self._others)])
        return ", ".join(parts) if self.total else "-"


class PinRow:
    """What the reports say of one pin. `versions` says what ran of each package."""

    def __init__(self, record: Record, name: str) -> None:
        pin, repeat = record.pins[name], record.settings.repeat
        self.name, self.error, self.stability = name, pin.error, percent(pin.stability)
        self.role = " (baseline)" if name == record.baseline and len(record.pins) > 1 else ""
        self.versions = {package: pin.describe(package) for package in pin.loaded}
        varying = sum(r.deterministic is False for r in record.results if r.pin == name)
        self.repeats = (repeat > 1) * (
            f"{repeat} repeats: pass rate {percent(pin.pass_rate)}, "
            f"at least {percent(pin.pass_rate_low)} with 95% confidence; "
            f"{plural(varying, 'cell')} not deterministic"
        )


@dataclass
class Card:
    """What the reports say of one cause. `counts` divides its cells by their status.

    `key` is `name` made unique, for the HTML page's filter.
    """

    record: Record
    cause: Cause
    example: Result
    key: str = ""
    counts: Counter[Status | None] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        """The cause's title: its signature, with its culprit unless that names the operator."""
        signature, culprit = self.cause.signature, self.cause.culprit
        telling = culprit and not Signature.parse(signature).operator
        return f"{signature} at {culprit}" if telling else signature

    @property
    def level(self) -> Level:
        if blocks(self.record, self.cause.status):
            return "bad"
        return "quiet" if self.cause.status in EXPECTED else "doubt"

    @property
    def cells(self) -> str:
        """The cause's number of cells in words, with how many regressed if not all did."""
        cells, regressed = plural(self.cause.cells, "cell"), self.cause.regressed
        return f"{regressed:,} regressed of {cells}" if 0 < regressed < self.cause.cells else cells

    @property
    def details(self) -> list[str]:
        """The lines that reports show under the cause's message."""
        cause, example = self.cause, as_regressed(self.example)
        details = [
            cause.origin and f"{cause.exception} from {raised_at(cause.origin)}",
            example.culprit and f"first wrong at {example.culprit}",
            guilty_pass_sentence(example),
            *(f"  {line}" for line in guilty_pass_diff(example)),
            cause.side and _SIDES.get(cause.side),
            example.regression != cause.message and example.regression,
            example.known and f"known: {example.known}",
            example.waived and f"waived: {example.waived}",
            ", ".join(filter(None, [f"e.g. {cause.example}", attempts(example)])),
        ]
        return [detail for detail in details if detail]

    @property
    def commands(self) -> list[str]:
        if is_added_test(self.example):  # It is in no suite that `repro` or `bisect` could find.
            return [shlex.join(["python", "-m", "pytest", self.example.id.name])]
        return commands_for(self.record, self.cause)


def totals(cards: Sequence[Card]) -> str:
    return f"{plural(len(cards), 'cause')}, {plural(sum(c.cause.cells for c in cards), 'cell')}"


class Summary:
    """All that the reports say of an assessed record, besides the details of each cell."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.level = {0: "good", 1: "bad"}.get(record.exit_code, "doubt")
        cached = sum(result.cached and not result.reused for result in record.results)
        self.cost = f"{record.seconds:.1f} s" + (f", {cached:,} cached" if cached else "")
        self.moves = record.bump.moves if record.bump else {}
        self.next_steps = list(filter(None, [_landing_order(record), _written(record)]))
        self.pins = [PinRow(record, name) for name in record.pins]
        suites: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
        for result in record.results:
            suites[result.suite][result.pin].append(result)
        not_run = Counter((cell.suite, cell.pin) for cell in record.not_run)
        self.tallies = {
            name: {pin: Tally(record, suites[name][pin], not_run[name, pin]) for pin in record.pins}
            for name in [*suites, *(suite for suite, _ in not_run)]
        }

        results = {result.id: result for result in record.results}
        cards = {c.example: Card(record, c, results[c.example]) for c in record.causes}
        self.card_of = {cell: cards[c.example] for cell, c in cause_by_cell(record).items()}
        for cell, card in self.card_of.items():
            card.counts[status(record, results[cell])] += 1
        self._shown: list[Card] = []
        seen: Counter[str] = Counter()
        for card in cards.values():
            key = printable(card.name) + " (waived)" * (card.cause.status is Status.WAIVED)
            seen[key] += 1
            card.key = key if seen[key] == 1 else f"{key} ({seen[key]})"
            if not record.pins[card.example.pin].error:  # That error is shown with its pin.
                self._shown.append(card)
        self.news = self.causes(*(set(Status) - {Status.WAIVED, *EXPECTED}))
        whole = record.command == "bump" and not (record.not_run or record.shard)
        statuses = {cause.status for cause in record.causes}
        can_waive = whole and Status.REGRESSED in statuses and Status.ERROR not in statuses
        self.how_to_waive = _WAIVE if can_waive else None

        self.notices = sections.notices(record)
        self.findings = sections.findings(record)
        self.measures = sections.measures(record)
        self.snapshots = [result for result in record.results if result.snapshot_diff]
        self.how_to_accept = (
            "If these changes are expected, run `harness accept` to store them."
            if record.stale or self.snapshots
            else None
        )

    def causes(self, *statuses: Status) -> list[Card]:
        """Give the causes that have any of these statuses, the most pressing first."""
        return [card for card in self._shown if card.cause.status in statuses]


def _landing_order(record: Record) -> str | None:
    """Say which side of a bump of several packages can go first."""
    bump = record.bump
    if not (bump and any(f"only-{package}" in bump.crossed for package in bump.moves)):
        return None
    sides, two = bump.lands_first, len(bump.moves) == 2
    if not sides:
        return f"{'Neither side' if two else 'No package'} was shown to be able to land first."
    who = "Either side" if len(sides) > 1 and two else " or ".join(sides)
    return f"{who} can land first: alone, it regresses none of these cells."


def _written(record: Record) -> str | None:
    written = record.bump and record.bump.written
    return f"Moved pin {record.baseline} in {record.settings.pins_file}." if written else None
