"""Find the repository's own tests that are nearest to changed code, and run them on both pins."""

import ast
import contextlib
import dataclasses
import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.diagnose.bump.changed import ComparedPins
from harness.diagnose.policies import policy_of_bump
from harness.engine.execute import run_cells
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.envs.code_change import ChangedFile
from harness.envs.layout import matches
from harness.pins.model import RepoTests, WorkTree
from harness.plan.cells import Cell, ListedPin, cells_for
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import RepoSuite
from harness.probe.edits import MODULE
from harness.probe.flows.registry import built_in_flows
from harness.results.changed_code import ADDED_SUITE, TEST
from harness.results.names import CaseId
from harness.results.record import Outcome, Record, Result

MOST_FILES, MOST_TESTS = 4, 40
_TEST_FILES = ("test_*.py", "*/test_*.py", "*_test.py")
_SKIPS = re.compile(r"(@[\w.]*|mark\.)(skip|xfail)|(skip|xfail)\w*\(", re.IGNORECASE)
# Tests use these without the package requiring them. torch.testing._internal imports expecttest.
_TEST_PACKAGES = {
    "expecttest": r"expecttest|torch\.testing\._internal",
    "hypothesis": "hypothesis",
    "parameterized": "parameterized",
}


@dataclass(frozen=True)
class NearFile:
    """A test file near a change. Its `telling` functions are edited, or name changed code.

    `marked` are its tests and classes, or `MODULE` for all, that the change tells pytest to skip.
    """

    package: str
    path: str
    telling: frozenset[str]
    needs: tuple[str, ...]
    marked: frozenset[str] = frozenset()


def find_nearest(pins: ComparedPins, untested: Sequence[ChangedFile]) -> list[NearFile]:
    """Choose the test files that the change edits, then those that import an untested module."""
    found = []
    for package in dict.fromkeys(file.package for file in untested):
        if tree := pins.tree(package):
            own = [file for file in untested if file.package == package]
            tests = [tree.file(path) for path in tree.ids() if matches(path, _TEST_FILES)]
            contents = tree.read(filter(None, tests))
            sources = {t.path: contents[t.id] for t in tests if t and t.id in contents}
            found += _nearest(package, own, sources)
    return found


def _nearest(
    package: str, untested: list[ChangedFile], sources: dict[str, bytes]
) -> list[NearFile]:
    edited = {file.file: {edit.function for edit in file.edits} for file in untested}
    marked = {
        file.file: frozenset(_skipped_by(e.function) for e in file.edits if _SKIPS.search(e.text))
        for file in untested
    }
    modules = {file.file: file for file in untested if file.installed and file.file not in sources}
    names = {
        name
        for file in modules.values()
        for edit in file.edits
        for name in edit.function.split(".")
        if name.isidentifier() and not name.startswith("__")
    }
    imports = {path: _import_names(file) for path, file in modules.items()}
    words = {name.rpartition(".")[2].encode() for each in imports.values() for name in each}
    ranked = []
    for path, source in sources.items():
        if path not in edited and not any(word in source for word in words):
            continue
        # Without its SDK, Qualcomm's backend downloads one.
        if ("qualcomm" in path or b"qualcomm" in source) and not os.environ.get("QNN_SDK_ROOT"):
            continue
        with contextlib.suppress(SyntaxError, ValueError):
            tree = ast.parse(source)
            imported = _imported(tree)
            reached = [module for module, own in imports.items() if own & imported]
            if path in edited or reached:
                telling = {name.rpartition(".")[2] for name in edited.get(path, ())}
                telling |= _functions_naming(tree, names)
                shared = max((len(posixpath.commonpath([path, m])) for m in reached), default=0)
                code = sum(modules[module].kind != TEST for module in reached)
                needs = [
                    p for p, use in _TEST_PACKAGES.items() if re.search(use, " ".join(imported))
                ]
                near = NearFile(
                    package, path, frozenset(telling), tuple(needs), marked.get(path, frozenset())
                )
                ranked.append(((path not in edited, not telling, -code, -shared, path), near))
    return [near for _, near in sorted(ranked, key=lambda pair: pair[0])[:MOST_FILES]]


def _skipped_by(function: str) -> str:
    """Name what a skip in a function may apply to. That of `setUp` or a fixture is around it."""
    around, _, name = function.rpartition(".")
    return function if name.startswith("test") else around or MODULE


def _import_names(file: ChangedFile) -> set[str]:
    """Give the names by which a test imports a module, or takes its changed parts from above."""
    module = os.path.splitext(file.installed[0])[0].removesuffix("/__init__").replace("/", ".")
    parts = {edit.function.partition(".")[0] for edit in file.edits}
    above = [module.rsplit(".", steps)[0] for steps in (1, 2)]
    return {module, *(f"{parent}.{part}" for parent in above for part in parts)}


def _imported(tree: ast.AST) -> set[str]:
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return found


def _functions_naming(tree: ast.AST, names: set[str]) -> set[str]:
    return {
        node.name
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef)
        if any(getattr(part, "id", getattr(part, "attr", "")) in names for part in ast.walk(node))
    }


def with_nearest_tests(
    session: Session, pins: ComparedPins, record: Record, files: Sequence[NearFile]
) -> Record:
    """Run tests of these files on both pins, and add them to the record."""
    candidate = pins.candidate
    for package in dict.fromkeys(file.package for file in files):
        own = [file for file in files if file.package == package]
        source = candidate.moved[package]
        if isinstance(source, WorkTree) and package not in pins.before.overlays:
            session.builder.use_repository(package, source.path)  # It has the wheel's commit.
        paths = tuple(file.path for file in own)
        # A backend's tests need what its flow does.
        flows = [f for f in built_in_flows().values() if any(map(f.is_meant_for, paths))]
        needs = tuple(
            sorted(set[str]().union(*(t.needs for t in own), *(f.packages for f in flows)))
        )
        tests = RepoTests(package, paths, needs)
        project, label = session.project, ADDED_SUITE + package
        suite = RepoSuite(project.file, project.folder, needs, label=label, tests=tests, apart=True)
        testing = dataclasses.replace(session, suites=[suite])
        listed = prepare(testing, [candidate.old, candidate.held], candidate.frozen)
        chosen, notes = _choose(suite, own, *listed)
        cells = cells_for(listed, [suite], [(case, PYTEST.name) for case in chosen])
        # A test that the change adds is new, and not one that fails on the baseline too.
        cells = [c for c in cells if c.pin.name != record.baseline or _has(c, listed[0], suite)]
        order = {(case, PYTEST.name): number for number, case in enumerate(chosen)}
        policy = dataclasses.replace(policy_of_bump(testing, record, cells), order=order)
        results = run_cells(testing, cells, policy)
        ran = {result.id for result in results}
        results = _without_wanted_skips(results, own, record.baseline)
        with_cases = {
            pin.name: replace(ran, cases=[*ran.cases, *pin.cases.get(suite, [])])
            for pin in listed
            for ran in [record.pins[pin.name]]
        }
        record = replace(
            record,
            pins=with_cases,
            results=record.results + results,
            not_run=record.not_run + [cell.id for cell in cells if cell.id not in ran],
            notes=record.notes + notes,
        )
    return record


def _has(cell: Cell, pin: ListedPin, suite: RepoSuite) -> bool:
    """Say whether a pin has a test, or may have it in a file that it cannot collect."""
    uncollected = pin.collections[suite].uncollected
    return cell.id.case in pin.cases[suite] or CaseId.parse(cell.id.case).file in uncollected


def _without_wanted_skips(
    results: list[Result], files: list[NearFile], baseline: str
) -> list[Result]:
    """Leave out the tests that the change marks as skipped. It might as well delete them."""
    marked = {file.path: file.marked for file in files}

    def is_marked(case: CaseId) -> bool:
        names = case.name.partition("[")[0].split("::")[1:]
        around = {MODULE, *(".".join(names[: n + 1]) for n in range(len(names)))}
        return not around.isdisjoint(marked.get(case.file, ()))

    skipped = {r.case for r in results if r.pin != baseline and r.outcome is Outcome.SKIPPED}
    return [r for r in results if not (r.case in skipped and is_marked(CaseId.parse(r.case)))]


def _choose(
    suite: RepoSuite, files: list[NearFile], old: ListedPin, new: ListedPin
) -> tuple[list[str], list[str]]:
    """Give the most telling tests first, spread over the files and the functions. Give notes too.

    A test that the change removes is left out. One of each file that no longer collects goes first.
    """
    if failed := [pin for pin in (old, new) if suite not in pin.collections]:
        why = failed[0].record.error or failed[0].unlisted[suite].message
        return [], [f"the nearest tests could not be run on {failed[0].name}: {why}"]
    broken, telling = new.collections[suite].uncollected, {f.path: f.telling for f in files}
    cases = [case for case in old.cases[suite] if CaseId.parse(case).file in broken]
    cases = list(dict.fromkeys([*cases, *new.cases[suite]]))
    places, seen = {}, Counter[str]()
    for case in cases:
        file, function = CaseId.parse(case).file, case.partition("[")[0]
        tells = function.rpartition("::")[2] in telling.get(file, ())
        seen.update([function] + [f"{file} {tells}"] * (function not in seen))
        seen[file] += 1
        urgent = file in broken and seen[file] == 1
        places[case] = not urgent, (not tells) + seen[function] // 2, seen[f"{file} {tells}"]
    chosen = sorted(cases, key=places.__getitem__)[:MOST_TESTS]
    notes = [f"of the {len(cases):,} tests nearest to the change, {MOST_TESTS} were chosen"]
    return chosen, notes * (len(cases) > MOST_TESTS)
