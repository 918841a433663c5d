"""Find which regressions of a bump are waived, and which waivers no longer apply."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from harness import files
from harness.results.culprits import cause_signature, culprit_key, family, regressions, signatures
from harness.results.patterns import as_written
from harness.results.record import (
    PROJECT,
    PinRecord,
    Record,
    Result,
    StaleWaiver,
    Verdict,
    WaivedCell,
    Waiver,
)
from harness.results.severity import within
from harness.results.wording import plural

# One release has a build for each accelerator, and CI often has another one than a laptop.
_ACCELERATOR = re.compile(r"\+(cpu|xpu|cu\d+|rocm[\d.]+)\b")
_CONTENT = ", content "


def version_of(pin: PinRecord, package: str) -> str:
    """Write a pin's version of a package, as a waiver's `from` and `to` hold it.

    A work tree, a patch or a wheel file can change under its name, so a hash of it follows.
    """
    name, content = _name(pin, package), _content(pin, package)
    return f"{name}{_CONTENT}{content}" if content else name


class Waivers:
    """The waivers that apply to the move from one pin to another.

    A waiver applies only if it names every package that `moved`.
    """

    def __init__(
        self,
        waivers: Sequence[Waiver],
        before: PinRecord,
        after: PinRecord,
        moved: Collection[str] = (),
    ) -> None:
        self.of_this_move = {
            number: waiver
            for number, waiver in enumerate(waivers, 1)
            if _has(before, waiver.before)
            and _has(after, waiver.after)
            and waiver.after.keys() >= set(moved)
        }
        self._cells: dict[tuple[str, str], list[tuple[int, WaivedCell]]] = defaultdict(list)
        for number, waiver in self.of_this_move.items():
            for cell in waiver.cells:
                self._cells[cell.case, cell.flow].append((number, cell))

    def covering(self, result: Result, baseline: Result | None) -> dict[int, Waiver]:
        """Give the waivers that each cover one of the ways in which a cell regressed."""
        if result.verdict is not Verdict.REGRESSED:
            return {}
        culprit = culprit_key(result)  # Not every attempt searches for one.
        return {
            number: waiver
            for number, cell in self._cells.get((as_written(result.case), result.flow), ())
            if (waiver := self.of_this_move[number]).signature in signatures(result)
            and not (culprit and waiver.culprit and family(waiver.culprit) != culprit)
            and within(cell, waiver.signature, result, baseline)
        }

    def reason(self, result: Result, baseline: Result | None) -> str | None:
        """Give the reason for which a cell's regression is waived, or None if it is not."""
        reasons = {w.signature: w.reason for w in self.covering(result, baseline).values()}
        covered = regressions(result) <= reasons.keys()
        return reasons.get(cause_signature(result)) if covered else None


def waivers_by_pin(record: Record) -> dict[str, Waivers]:
    """Give the waivers that apply to each pin but the baseline. Outside a bump, none do."""
    waivers = record.waivers if record.command == "bump" else []
    before = record.pins[record.baseline]
    moved = record.bump.moves.keys() if record.bump else ()
    return {
        name: Waivers(waivers, before, pin, moved)
        for name, pin in record.pins.items()
        if name != record.baseline
    }


def find_stale_waivers(record: Record) -> list[StaleWaiver]:
    """List the waivers that a bump did not use, or whose move no pin of a run can make."""
    if not record.waivers or any(pin.error for pin in record.pins.values()):
        return []
    return list(_unused(record) if record.command == "bump" else _impossible_moves(record))


def _unused(record: Record) -> Iterator[StaleWaiver]:
    """Yield the waivers that are for another move, or that list cells which they do not cover."""
    moves = waivers_by_pin(record)
    judged, used = set(), set()
    for before, result in record.pairs():
        if result.verdict not in (None, Verdict.UNKNOWN):
            cell = as_written(result.case), result.flow
            judged.add(cell)
            used |= {(number, cell) for number in moves[result.pin].covering(result, before)}
    for number, waiver in enumerate(record.waivers, 1):
        cells = {(cell.case, cell.flow) for cell in waiver.cells}
        if not any(number in move.of_this_move for move in moves.values()):
            yield StaleWaiver(number, waiver.signature, f"is for another move: {_move(waiver)}")
        elif idle := {cell for cell in cells & judged if (number, cell) not in used}:
            example = "{} ({})".format(*min(idle))
            problem = f"no longer applies to {plural(len(idle), 'cell')}, e.g. {example}"
            yield StaleWaiver(number, waiver.signature, problem, spent=idle == cells)


def _impossible_moves(record: Record) -> Iterator[StaleWaiver]:
    """Yield the waivers whose move no pin can make. Only a run of all the pins can tell."""
    if record.pins.keys() >= {*record.settings.project_pins, *record.settings.other_pins}:
        for number, waiver in enumerate(record.waivers, 1):
            if not any(_could_have(pin, waiver.before) for pin in record.pins.values()):
                problem = f"is for a move that no pin can make any more: {_move(waiver)}"
                yield StaleWaiver(number, waiver.signature, problem, spent=True)


def _has(pin: PinRecord, versions: Mapping[str, str]) -> bool:
    return all(_is(pin, package, version) for package, version in versions.items())


def _could_have(pin: PinRecord, versions: Mapping[str, str]) -> bool:
    """Say whether a pin has these versions, or would have them if an edit were undone."""
    return all(
        _is(pin, package, version) or _parts(version)[0] == _name(pin, package)
        for package, version in versions.items()
    )


def _is(pin: PinRecord, package: str, version: str) -> bool:
    """Say whether a waiver's `version` stands for exactly what a pin has of a package."""
    (name, content), laid = _parts(version), pin.overlays.get(package)
    if laid and laid.path and content:  # Committing a work tree changes only its name.
        return content == _content(pin, package)
    if laid and laid.head and not (laid.dirty or package in pin.wheel_hashes):
        return name == _name(pin, package)  # The commit of a clean work tree settles its content.
    return (name, content) == (_name(pin, package), _content(pin, package))


def _parts(version: str) -> tuple[str, str]:
    name, _, content = version.partition(_CONTENT)
    return _ACCELERATOR.sub("", name), content


def _name(pin: PinRecord, package: str) -> str:
    if package == PROJECT and pin.project:  # Committing it must not outdate a waiver.
        return "files"
    found = pin.describe(package) if package in pin.loaded else pin.packages.get(package, "absent")
    return _ACCELERATOR.sub("", found)


def _content(pin: PinRecord, package: str) -> str:
    if package == PROJECT and pin.project:
        return pin.project.content[:12]
    laid, wheel = pin.overlays.get(package), pin.wheel_hashes.get(package, "")
    if laid and laid.content:
        return files.key(laid.content, _ACCELERATOR.sub("", laid.binaries), wheel)[:12]
    return wheel[:12]


def _move(waiver: Waiver) -> str:
    moved = [p for p, version in waiver.after.items() if waiver.before.get(p) != version]
    return ", ".join(
        f"{package} {waiver.before.get(package)} to {waiver.after[package]}"
        for package in moved or waiver.after
    )
