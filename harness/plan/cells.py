"""Decide which cells a run has, and which of them the budgets measure."""

import dataclasses
import difflib
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType

from msgspec.structs import replace

from harness import files
from harness.envs.builder import Environment
from harness.errors import InputError
from harness.pins.model import Pin
from harness.plan.keywords import selector, terms_of
from harness.plan.repo_tests import Collection, needless
from harness.plan.selection import Selection
from harness.plan.suites import Suite
from harness.probe.authoring.shipped import CASE_FLOWS, OWN, SHIPPED
from harness.probe.imports import IMPORTS
from harness.probe.measures import SIZES, TIMED
from harness.probe.packs.names import PACK
from harness.results.attempts import lost
from harness.results.known import KnownFailures
from harness.results.names import CaseId, Signature
from harness.results.record import CellId, Outcome, PinRecord, Result

MOST_CELLS = 500_000
SAMPLE = 40  # How many packed cases are measured for the budgets.

Added = Mapping[str, Container[str]]
"""The ids of the cases to run, by each flow that a bump has added."""
NONE_ADDED: Added = MappingProxyType({})


class NothingSelected(InputError):
    """The error raised when `-k` or `--flow` leaves no cell to run."""


@dataclass(frozen=True)
class ListedPin:
    """A pin that has been set up, with the cases that each suite has on it.

    Without an `environment`, `record.error` says why. A suite is in `cases` or in `unlisted`.
    `environment_of` gives the environment of a flow and a suite, which a cell's own pin then has.
    `operators` gives the ATen operators that each case of the sweep runs, and asks the pin once.
    """

    name: str
    record: PinRecord
    environment: Environment | None = None
    cases: dict[Suite, list[str]] = field(default_factory=dict)
    unlisted: dict[Suite, Result] = field(default_factory=dict)
    collections: dict[Suite, Collection] = field(default_factory=dict)  # Of repositories' tests.
    definition: Pin | None = None
    flows: dict[str, list[str]] = field(default_factory=dict)  # Of the cases that name their own.
    environment_of: Callable[[str, Suite | None], Environment | Result] | None = None
    operators: Callable[[], dict[str, list[str]]] = dict
    preload: dict[str, tuple[str, ...]] = field(default_factory=dict)  # For each module's server.
    moved: dict[Suite, Suite] = field(default_factory=dict)  # Those that run in a commit's copy.
    earlier: set[Suite] = field(default_factory=set)  # Those that run as that commit had them.

    def place_of(self, suite: Suite) -> tuple[str, str]:
        """Give the file from which this pin runs a suite, and its root folder."""
        suite = self.moved.get(suite, suite)
        return str(suite.path), str(suite.root)

    @property
    def sweep_cases(self) -> list[str]:
        return next((cases for suite, cases in self.cases.items() if suite.is_sweep), [])

    @property
    def content(self) -> str:
        """A hash of what the pin has installed."""
        return files.key(self.environment and self.environment.key, self.record.packages)

    def why_not(self, flow: str) -> str | None:
        """Say why a flow's own environment cannot be built, if it cannot."""
        found = self.environment_of and self.environment_of(flow, None)
        if isinstance(found, Result):
            return f"pin {self.name} has no flow {flow}: {found.message}"
        return None


@dataclass(frozen=True)
class Cell:
    """One case to run in one flow on one pin. `settled` is its result if it cannot be run.

    A cell may `keep` its file in a folder, or else run a kept `file`. Cells that are `together`
    under one name make a pack of their own. A cell that is to `examine` its case runs only eager.
    """

    id: CellId
    suite: Suite
    pin: ListedPin
    settled: Result | None = None
    keep: Path | None = None
    file: Path | None = None
    together: str | None = None
    examine: bool = False


def plan(
    pins: Sequence[ListedPin],
    baseline: str,
    suites: Sequence[Suite],
    flows: Sequence[str],
    select: str | None,
    added: Added = NONE_ADDED,
) -> list[Cell]:
    """List a run's cells by pin, suite, case and flow. A repository's tests ignore `flows`.

    A flow that a bump has `added` runs only the cases given for it, and those that name it.
    """
    pins = [_without_removed_cases(pin, pins) for pin in pins]
    everywhere = {s: [case for pin in pins for case in pin.cases.get(s, [])] for s in suites}
    for suite, cases in everywhere.items():
        if not cases and all(suite in pin.collections for pin in pins):
            raise InputError(
                f"{suite.path.name}: tests.{suite.name} selects no test; look at its paths and "
                'args, and add "--run-excluded" to those if the repository ignores the tests'
            )
    all_cases = [case for cases in everywhere.values() for case in cases]
    selected, exact = selector(select, set(all_cases)), select in all_cases
    first = next(pin for pin in pins if pin.name == baseline)
    wanted = []
    for pin in pins:
        for suite in suites:
            if suite in pin.cases:
                # A case that the baseline has is run here too, so that its absence shows.
                cases = pin.cases[suite] + ([] if suite.generated else _expected(pin, first, suite))
            else:
                cases = everywhere[suite]
            chosen = [case for case in dict.fromkeys(cases) if selected(case)]
            its_flows = suite.flows_among(flows)
            # A suite that no pin can list is one cell, whatever -k and the flows are.
            if suite in pin.unlisted and not cases:
                chosen = [pin.unlisted[suite].case]
                its_flows = [flow for flow in its_flows if flow not in CASE_FLOWS][:1]
            elif not exact:
                hidden = _uncollected_matches(pin, suite, cases, select)
                chosen = list(dict.fromkeys([*chosen, *hidden]))
            if suite.packed:  # No suite lists its packs.
                chosen += [t for t in terms_of(select) if t.startswith(f"{suite.name}::{PACK}[")]
            wanted.append((pin, suite, chosen, its_flows))

    # A case is in `shipped` or `own` only where it is in no other flow.
    count = sum(
        len(chosen) * max(len({*its_flows} - {*CASE_FLOWS, *added}), 1)
        for _, _, chosen, its_flows in wanted
    )
    if count > MOST_CELLS:
        raise InputError(
            f"this run has {count:,} cells, and the limit is {MOST_CELLS:,}; "
            "select fewer with -k, --suite, --flow or --pin"
        )
    if not count and any(pin.environment for pin in pins):
        nearest = difflib.get_close_matches(str(select), all_cases[:5000], n=1, cutoff=0.4)
        hint = f"did you mean {nearest[0]!r}?" if nearest else "see `harness list`"
        raise NothingSelected(f"-k {select!r} matches no case; {hint}")
    own = own_flows(pins)
    cells = [
        _cell(CellId(pin.name, case, flow), suite, pin)
        for pin, suite, chosen, its_flows in wanted
        for case in chosen
        for flow in its_flows
        if (flow in own[case] if case in own else flow not in CASE_FLOWS)
        if case in own or flow not in added or case in added[flow]
    ]
    if count and not cells:
        named = (case for _, _, chosen, _ in wanted for case in chosen if case in own)
        if (case := next(named, None)) is None:
            flow = OWN if OWN in flows else SHIPPED
            kind = "an Example with lower" if flow == OWN else "a harness.Shipped"
            raise NothingSelected(
                f"no case has a cell in {flow}: that flow runs only cases that return {kind}; "
                "choose another --flow"
            )
        raise NothingSelected(
            f"no case has a cell in {', '.join(flows)}; for {case}, pass --flow {own[case][0]}"
        )
    return cells


def _without_removed_cases(pin: ListedPin, pins: Sequence[ListedPin]) -> ListedPin:
    """Leave out the cases of a pin's `earlier` suites that the user has since removed."""
    cases = dict(pin.cases)
    for suite in pin.earlier & cases.keys():
        if now := [p.cases[suite] for p in pins if suite in p.cases and suite not in p.earlier]:
            cases[suite] = [case for case in cases[suite] if any(case in each for each in now)]
    return dataclasses.replace(pin, cases=cases) if pin.earlier else pin


def own_flows(pins: Sequence[ListedPin]) -> dict[str, list[str]]:
    """Give the flows of each case that names its own, from all the pins that could build it."""
    found: dict[str, list[str]] = {}
    for pin in pins:
        for case, flows in pin.flows.items():
            found[case] = list(dict.fromkeys([*found.get(case, []), *flows]))
    return found


def cases_without_a_cell(
    pins: Sequence[ListedPin], flows: Sequence[str], select: str | None
) -> list[str]:
    """Give a note on the selected cases that did not run because their flows were not chosen."""
    own = own_flows(pins)
    selected = selector(select, {case for pin in pins for case in pin.record.cases})
    idle = [case for case in own if selected(case) and not set(own[case]) & set(flows)]
    if not idle:
        return []
    wanted = ", ".join(dict.fromkeys(flow for case in idle for flow in own[case]))
    more = f" and {len(idle) - 1:,} more" if idle[1:] else ""
    return [f"{idle[0]}{more} did not run; add one of these flows with --flow: {wanted}"]


def cells_for(
    pins: Sequence[ListedPin], suites: Sequence[Suite], wanted: Sequence[tuple[str, str]]
) -> list[Cell]:
    """Give each pin a cell for each of these cases and flows, whether or not it lists the case."""
    named = {suite.name: suite for suite in suites}
    return [
        _cell(CellId(pin.name, case, flow), named[CaseId.parse(case).suite], pin)
        for pin in pins
        for case, flow in wanted
    ]


def in_its_environment(cell: Cell) -> Cell:
    """Move a cell to its flow's environment, building that if need be, or else settle it."""
    if not cell.pin.environment_of:
        return cell
    found = cell.pin.environment_of(cell.id.flow, cell.suite)
    if isinstance(found, Result):
        settled = replace(found, case=cell.id.case, flow=cell.id.flow)
        return dataclasses.replace(cell, settled=settled)
    if found is cell.pin.environment:
        return cell
    return dataclasses.replace(cell, pin=dataclasses.replace(cell.pin, environment=found))


def needless_exclusions(pins: Sequence[ListedPin], results: Sequence[Result]) -> list[str]:
    """Give a note on each test exclusion in a repository's configuration whose tests now pass."""
    return [note for pin in pins for note in needless(pin.name, pin.collections.values(), results)]


def _expected(pin: ListedPin, baseline: ListedPin, suite: Suite) -> list[str]:
    """List the baseline's cases that `pin` must have too: all but tests that the user removed."""
    cases, tests = baseline.cases.get(suite, []), pin.collections.get(suite)
    if not (tests and (before := baseline.collections.get(suite))):
        return cases
    return [case for case in cases if not tests.edited_away(CaseId.parse(case).name, before)]


def _uncollected_matches(
    pin: ListedPin, suite: Suite, cases: list[str], select: str | None
) -> list[str]:
    """Give the cases that stand for tests which -k might match, had their file been collected."""
    if select is None or suite not in pin.collections:
        return []
    found = []
    for file, failure in pin.collections[suite].uncollected.items():
        whole = CaseId(suite.name, file)
        if select.startswith(f"{suite.name}::") and " " not in select.partition("[")[0]:
            found += [select] if whole.holds(select) else []  # One test's whole id.
        elif failure.failing and not any(map(whole.holds, cases)):
            found.append(str(whole))
    return found


def _cell(cell: CellId, suite: Suite, pin: ListedPin) -> Cell:
    """Make a cell, with its result already settled if its pin, suite or file failed to load."""
    if pin.record.error:
        return Cell(cell, suite, pin, lost(cell, pin.record.error, "pin not set up"))
    if suite in pin.unlisted:
        failure = replace(pin.unlisted[suite], case=cell.case, flow=cell.flow)
        if failure.failing:
            failure = replace(failure, message=f"{suite.not_listed}: {failure.message}")
        return Cell(cell, suite, pin, failure)
    if suite in pin.collections:
        hung = pin.collections[suite].uncollected.get(CaseId.parse(cell.case).file)
        if hung and hung.outcome is Outcome.TIMEOUT:  # Each of its tests would wait as long.
            return Cell(cell, suite, pin, replace(hung, case=cell.case, flow=cell.flow))
    return in_its_environment(Cell(cell, suite, pin))


def measured(selection: Selection, cells: Sequence[Cell], known: KnownFailures) -> list[Cell]:
    """Give the cells that the budgets measure, which must run alone and may be timed.

    Running a generated suite alone takes ten times as long, and timing it several times that again.
    So only a fixed sample of packed cases is measured, and the verdict counts the rest.
    """
    if selection.project.budgets.keys().isdisjoint(SIZES + TIMED):
        return []
    cells = [cell for cell in cells if cell.id.flow != IMPORTS]
    packed = {cell.id.case for cell in cells if cell.suite.packed and selection.options.pack}
    # A case that is listed on one pin runs alone there, and needs figures on the baseline too.
    listed = {cell.id.case for cell in cells if _listed_for_a_budget(known, cell.id)}
    left_out = set(sorted(packed, key=files.key)[SAMPLE:]) - listed
    return [cell for cell in cells if cell.id.case not in left_out]


def _listed_for_a_budget(known: KnownFailures, cell: CellId) -> bool:
    return any(Signature.parse(entry.signature).measure for entry in known.listing(cell).values())
