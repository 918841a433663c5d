"""Summarise each stored record for the history, and cache the summary in `.harness/index/`.

An entry that is absent, damaged or older than its record is made anew.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

import harness
from harness import files
from harness.errors import InputError
from harness.history.store import LARGEST_RECORD, Store, load_whole, started_at
from harness.probe.stages import AFTER_LOWERING, BUILDING
from harness.results.names import CaseId
from harness.results.record import Outcome, PinRecord, Record, Result

_FORMAT = 4
_NOT_LOWERING = (*BUILDING, *AFTER_LOWERING)


class Pair(Struct, frozen=True, order=True):
    """The torch and the executorch that a pin ran: each a version, or a source over a wheel."""

    torch: str
    executorch: str

    def __str__(self) -> str:
        return f"{self.torch} + {self.executorch}"


class CellFigures(Struct, frozen=True, array_like=True):
    """One cell's attempts and measurements in one run.

    The measurements are only of cells that passed or lowered, and 0 where nothing was measured.
    """

    case: str
    flow: str
    cached: bool
    attempts: int
    flakes: int  # The attempts that failed, if another passed.
    lowering_time: float
    program_size: int
    planned_memory: float = 0.0
    latency: float = 0.0


class Evidence(Struct, frozen=True, array_like=True):
    """The passes and failures, known or unlisted, of one suite in one flow on one pin.

    There is evidence only if the whole suite ran, or if it had an unlisted failure.
    """

    suite: str
    flow: str
    passed: int
    known: int
    unlisted: int
    lowered: int = 0


class PinSummary(Struct, frozen=True, kw_only=True):
    """One pin's results in one run, reduced to what the history needs.

    `permanent` is false for a bump's candidate, which is another pair each time.
    """

    name: str
    permanent: bool
    pair: Pair
    versions: tuple[str, str]
    stability: float | None
    total: int
    failures: dict[str, int]  # Cells, by signature.
    evidence: list[Evidence]
    cells: list[CellFigures]


class Run(Struct, frozen=True):
    """One stored run, as the history lists it."""

    id: str
    started: str  # In UTC, so that it sorts.
    command: str
    headline: str


class RunSummary(Run, frozen=True, kw_only=True):
    """A run's record, reduced to what the history needs."""

    cpu: str
    project_flows: list[str]
    pins: list[PinSummary]

    @property
    def order(self) -> tuple[str, str]:
        return self.started, self.id


class _Entry(Struct):
    key: str
    run: RunSummary


def summarise(record: Record) -> RunSummary:
    by_pin: dict[str, list[Result]] = defaultdict(list)
    for result in record.results:
        by_pin[result.pin].append(result)
    pins = [
        PinSummary(
            name=name,
            permanent=record.command == "run" or name == record.baseline,
            pair=Pair(pin.describe("torch"), pin.describe("executorch")),
            versions=(pin.loaded.get("torch", ""), pin.loaded.get("executorch", "")),
            stability=pin.stability,
            total=len(by_pin[name]),
            failures=Counter(r.signature or r.outcome for r in by_pin[name] if r.failing),
            evidence=list(_evidence(pin, by_pin[name])),
            cells=[_figures(result) for result in by_pin[name] if result.attempts],
        )
        for name, pin in record.pins.items()
    ]
    moment = started_at(record)
    return RunSummary(
        id=record.id,
        started=moment.isoformat(timespec="seconds") if moment else "",
        command=record.command,
        headline=record.headline,
        cpu=record.machine.get("cpu", ""),
        project_flows=record.settings.project_flows,
        pins=pins,
    )


def read_index(store: Store, left_out: list[str]) -> Iterator[RunSummary]:
    """Yield a summary of each stored run, and add to `left_out` each that cannot be read."""
    for path in store.paths():
        try:
            run = _summary_of(path, store.folder / "index" / f"{path.stem}.msgpack")
        except InputError as error:
            left_out.append(str(error))
        except OSError as error:
            left_out.append(f"{path}: {error.strerror}")
        else:
            yield run


def _summary_of(path: Path, entry_path: Path) -> RunSummary:
    facts = path.stat()
    key = files.key(_FORMAT, harness.__version__, facts.st_size, facts.st_mtime_ns)
    with contextlib.suppress(InputError, ValueError, RecursionError):
        entry = msgspec.msgpack.decode(files.read_bytes(entry_path, LARGEST_RECORD), type=_Entry)
        if entry.key == key:
            return entry.run
    run = summarise(load_whole(path))
    with contextlib.suppress(OSError, OverflowError):  # A read-only store is only slower.
        files.write(entry_path, msgspec.msgpack.encode(_Entry(key, run)))
    return run


def _figures(result: Result) -> CellFigures:
    passed = result.succeeded
    lowering = sum(seconds for stage, seconds in result.times.items() if stage not in _NOT_LOWERING)
    return CellFigures(
        case=result.case,
        flow=result.flow,
        cached=result.cached,
        attempts=len(result.attempts),
        flakes=len(result.attempts) - result.passes if result.outcome is Outcome.FLAKY else 0,
        lowering_time=lowering if passed and not result.cached else 0.0,
        program_size=(result.program_size or 0) if passed else 0,
        planned_memory=result.metrics.get("planned_memory", 0.0) if passed else 0.0,
        latency=result.metrics.get("latency", 0.0) if passed else 0.0,
    )


def _evidence(pin: PinRecord, results: Sequence[Result]) -> Iterator[Evidence]:
    if any(laid.path for laid in pin.overlays.values()):
        return  # A work tree has moved on since, and nobody else can install it.
    defined: dict[str, set[str]] = defaultdict(set)
    for case in pin.cases:
        defined[CaseId.parse(case).suite].add(case)
    groups: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.outcome is not Outcome.ERROR:
            groups[result.suite, result.flow].append(result)
    for (suite, flow), members in groups.items():
        known = sum(result.known is not None for result in members)
        unlisted = sum(result.failing for result in members) - known
        if unlisted or defined[suite] <= {result.case for result in members}:
            count = Counter(result.outcome for result in members)
            passed, lowered = count[Outcome.PASSED], count[Outcome.LOWERED]
            yield Evidence(suite, flow, passed, known, unlisted, lowered)
