"""Split a run into shards: the pins and cells of one shard, and what `merge` checks of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from pathlib import Path

import msgspec
from msgspec.structs import replace

import harness
from harness import files
from harness.envs.venv import installed_hash
from harness.errors import InputError
from harness.history import store
from harness.pins.file import pin_to_toml
from harness.pins.lock import Frozen
from harness.pins.model import Pin, PinnedBy
from harness.pins.sources import without_credentials
from harness.plan.cells import NONE_ADDED, Added, Cell, ListedPin, NothingSelected, plan
from harness.plan.keywords import selector
from harness.plan.options import Part
from harness.plan.repo_tests import PYTEST
from harness.plan.selection import Selection
from harness.results.record import CellId, KnownFailure, Result, Shard, Waiver
from harness.results.shard import Span, cells_in, costs_of, spans


class Share:
    """One shard's part of a run. `pins` are the pins that this shard must build."""

    def __init__(self, selection: Selection, part: Part, pins: Sequence[Pin]) -> None:
        self._selection, self._part, self._all = selection, part, pins
        self._costs = self._read_costs()
        self._spans = spans([pin.name for pin in pins], part.number, part.count, self._costs)
        self._planned: dict[str, list[tuple[str, str]]] = {}
        self._uncollected: list[Result] = []
        self._contents: dict[str, str] = {}
        # A file is replayed where it was made, so such a shard has all pins and some of the cases.
        self.pins = [pin for pin in pins if pin.name in self._spans or selection.options.replay]

    def plan(self, listed: Sequence[ListedPin], added: Added = NONE_ADDED) -> list[Cell]:
        """Give this shard's cells. Each pin is planned alone, so other pins cannot affect it."""
        selection, select = self._selection, self._selection.options.select
        self._contents = _contents(listed, self._all)
        if len(listed) == len(self._all):  # Then it can tell a -k that matches nothing.
            plan(listed, listed[0].name, selection.suites, selection.flows, select)
        chosen = []
        for pin in (pin for pin in listed if pin.environment):
            try:
                cells = plan([pin], pin.name, selection.suites, selection.flows, select, added)
            except NothingSelected:
                cells = []  # Another pin may have the case, which the merge will see.
            self._uncollected += [
                replace(failure, case=f"{suite.name}::{file}", flow=PYTEST.name)
                for suite, tests in pin.collections.items()
                for file, failure in tests.uncollected.items()
            ]
            self._planned[pin.name] = [(cell.id.case, cell.id.flow) for cell in cells]
            if not selection.options.replay:
                ours = cells_in(self._spans[pin.name], [cell.id for cell in cells], self._costs)
                cells = [cell for cell in cells if cell.id in ours]
            chosen += cells
        return self._by_case(chosen) if selection.options.replay else chosen

    def describe(
        self,
        frozen: Mapping[str, Frozen],
        entries: Sequence[KnownFailure],
        waivers: Sequence[Waiver] = (),
    ) -> Shard:
        """Describe this shard's inputs and planned cells, for `merge` to compare with others.

        No hash may depend on where files are kept.
        """
        selection = self._selection
        options, folder = selection.options, selection.project.folder
        # Not an interpreter's path: what it loads is compared instead.
        pins = [
            (pin.name, None if pin.interpreter else without_credentials(pin_to_toml(pin, folder)))
            for pin in self._all
        ]
        snapshots, code = sorted(folder.glob("snapshots/*/*/*.txt")), selection.code_keys()
        inputs = {
            "the harness's version": harness.__version__,
            "the pins": pins,
            "the lock": msgspec.to_builtins(dict(frozen)),
            "the suites": [item for item in code.items() if item[0].startswith("suite")],
            "the flows": [selection.flows, [i for i in code.items() if i[0].startswith("flow")]],
            "the known failures": msgspec.to_builtins(entries),
            "the waivers": msgspec.to_builtins(waivers),
            "the budgets": sorted(selection.project.budgets.items()),
            "the snapshots": [(p.relative_to(folder), files.file_key(p)) for p in snapshots],
            "-k": options.select,
            "--repeat": options.repeat,
            "--replay": options.replay,
            "--seed": options.seed,
            "--balance": sorted((str(cell), cost) for cell, cost in self._costs.items()),
        }
        return Shard(
            number=self._part.number,
            count=self._part.count,
            inputs={what: files.key(value) for what, value in inputs.items()} | self._contents,
            pins=[pin.name for pin in self._all],
            suites=[suite.name for suite in selection.suites],
            generated=[suite.name for suite in selection.suites if suite.generated],
            planned=self._planned,
            uncollected=self._uncollected,
        )

    def _by_case(self, cells: list[Cell]) -> list[Cell]:
        """Give this shard's cells when the run is split by case, keeping each case whole."""
        number, count = self._part.number, self._part.count
        costs: Counter[CellId] = Counter()
        for cell, cost in self._costs.items():
            costs[CellId("", cell.case, "")] += cost
        cases = list({CellId("", cell.id.case, "") for cell in cells})
        ours = cells_in(Span(Fraction(number - 1, count), Fraction(number, count)), cases, costs)
        return [cell for cell in cells if CellId("", cell.id.case, "") in ours]

    def _read_costs(self) -> dict[CellId, int]:
        """Read the costs of the selected cells from the --balance record."""
        if self._part.balance is None:
            return {}
        record, selection = store.load(self._part.balance), self._selection
        if record.shard:
            raise InputError(f"--balance {self._part.balance}: it is a shard; give a merged run")
        selected = selector(selection.options.select)
        suites = {suite.name for suite in selection.suites}
        flows = selection.flows
        return costs_of(
            r for r in record.results if r.suite in suites and r.flow in flows and selected(r.case)
        )


class BumpShare(Share):
    """One shard's part of a bump: both pins and some cases, so it can confirm and blame alone."""

    def __init__(self, selection: Selection, part: Part, pins: Sequence[Pin]) -> None:
        super().__init__(selection, part, pins)
        self.pins = list(pins)

    def plan(self, listed: Sequence[ListedPin], added: Added = NONE_ADDED) -> list[Cell]:
        selection, select = self._selection, self._selection.options.select
        cells = plan(listed, listed[0].name, selection.suites, selection.flows, select, added)
        self._contents = _contents(listed, self._all)
        self._planned = {
            pin.name: [(c.id.case, c.id.flow) for c in cells if c.id.pin == pin.name]
            for pin in listed
        }
        return self._by_case(cells)


def _contents(listed: Sequence[ListedPin], pins: Sequence[Pin]) -> dict[str, str]:
    """Hash what each pin ran of each package, which can change while the pins file does not.

    Pins that share a source share a key, since each of them may fall to another shard.
    """
    found = {}
    for each in listed:
        pin, ran = next(pin for pin in pins if pin.name == each.name), each.record
        if ran.project:
            found[f"the project's files in pin {pin.name}"] = ran.project.content
        for package in ran.loaded:
            source, laid = pin.sources.get(package), ran.overlays.get(package)
            shared = source and not isinstance(source, PinnedBy)
            first = next(p for p in pins if p.sources.get(package) == source) if shared else pin
            found[f"the files of {package} in pin {first.name}"] = files.key(
                pin.interpreter and installed_hash(Path(ran.paths[package]).expanduser()),
                laid and (laid.commit, laid.content),
                ran.wheel_hashes.get(package),
                ran.wheel_commits.get(package),
            )
    return found
