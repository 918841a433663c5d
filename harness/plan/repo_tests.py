"""A repository's own pytest files as a suite: which tests a pin has, and how one is run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Protocol, TypeVar

from harness import files
from harness.envs.checkout import Checkout
from harness.pins.model import PACKAGES
from harness.plan.flows import in_a_pin
from harness.plan.suites import PYTEST_FLOW, RepoSuite
from harness.probe.flows.flow import Flow
from harness.probe.flows.registry import built_in_flows
from harness.probe.protocol import (
    CasesListed,
    FilesFound,
    FindFiles,
    ListFile,
    Pytest,
    Reply,
    Request,
    RunTest,
)
from harness.results.record import Outcome, Result
from harness.results.wording import plural

PYTEST = Flow(in_a_pin, name=PYTEST_FLOW, packages=("pytest",))
_JOBS = "harness.probe.repo_tests.jobs"
# Each import that a server takes is one more process, and deepens its children's stacks.
_MOST_IMPORTS = 12
_LEAST_SECONDS = 0.1

R = TypeVar("R", bound=Reply)


class Ask(Protocol):
    """A function that sends one request to a child process of the pin."""

    def __call__(
        self, doing: str, request: Request, steps: tuple[str, ...], kind: type[R]
    ) -> tuple[R | None, Result | None]:
        """Send a request, and give the child's reply of this kind and its failure, or both."""


@dataclass
class Collection:
    """The tests that pytest collected for one `[tests.NAME]` table on one pin.

    Cases and paths here lack the `NAME::` of a cell's id. A file in `uncollected` is itself a case,
    beside any tests that it did yield.
    """

    suite: RepoSuite
    checkout: Checkout
    seed: int
    config: str | None = None
    cases: list[str] = field(default_factory=list)
    uncollected: dict[str, Result] = field(default_factory=dict)
    exclusions: dict[str, str] = field(default_factory=dict)  # By case, file or folder.
    imports: list[str] = field(default_factory=list)

    @property
    def key(self) -> str | None:
        return self.checkout.key and files.key(self.checkout.key, self.suite.tests, self.seed)

    @property
    def steps(self) -> tuple[str, ...]:
        flow = built_in_flows()["aten" if self.suite.tests.repo == "torch" else "portable"]
        return (*flow.steps, *(f"import:{name}" for name in (_JOBS, *self.imports)))

    @property
    def notes(self) -> list[str]:
        listed = {PurePosixPath(file_of(case)) for case in self.cases}
        return [*self.checkout.notes] + [
            f"tests.{self.suite.name} selects no test in {path}"
            for path in self.suite.tests.paths
            if not any(file.is_relative_to(path) for file in listed)
        ]

    @property
    def pytest(self) -> Pytest:
        root, in_place = str(self.checkout.root), self.checkout.key is None
        return Pytest(root, in_place, self.config, self.suite.tests.args, self.seed)

    def request_for(self, case: str) -> RunTest:
        return RunTest(self.pytest, case, self.why_excluded(case), case in self.uncollected)

    def edited_away(self, case: str, baseline: "Collection") -> bool:
        """Say whether the user has renamed or deleted a test of their own since `baseline`.

        A test that vanishes from an unchanged file is not that: something else took it away.
        """
        file = file_of(case)
        if self.suite.tests.repo in PACKAGES or case in self.cases or file in self.uncollected:
            return False
        now, then = (each.checkout.root / file for each in (self, baseline))
        return not now.is_file() or (then.is_file() and now.read_bytes() != then.read_bytes())

    def why_excluded(self, case: str) -> str | None:
        """Give the repository's rule that excludes a test, or None if there is none."""
        file = PurePosixPath(file_of(case))
        places = (str(file), *map(str, file.parents), case)
        return next((self.exclusions[place] for place in places if place in self.exclusions), None)


def file_of(case: str) -> str:
    return case.partition("::")[0]


def collect(suite: RepoSuite, checkout: Checkout, seed: int, ask: Ask) -> Collection | Result:
    """Collect a repository's tests file by file, or give the failure to find its files."""
    found = Collection(suite, checkout, seed)
    request = FindFiles(found.pytest, suite.tests.paths)
    where, failure = ask(f"finding the files of {suite.name}", request, found.steps, FilesFound)
    if failure or where is None:
        assert failure is not None
        return failure
    found.config, found.exclusions = where.config, dict(where.exclusions)
    for file in where.files:
        listing = ListFile(found.pytest, file)
        listed, failure = ask(f"listing {file}", listing, found.steps, CasesListed)
        if failure:
            found.uncollected[file] = failure
            found.cases.append(file)
        if listed:
            found.cases += listed.cases
            found.exclusions |= listed.exclusions
            found.imports += _worth_importing(listed.imports, found.imports)
    return found


def _worth_importing(seconds: Mapping[str, float], taken: Sequence[str]) -> list[str]:
    """Choose the imports that take longest, in the order in which the file makes them."""
    heavy = [name for name in seconds if seconds[name] >= _LEAST_SECONDS and name not in taken]
    heaviest = sorted(heavy, key=lambda name: -seconds[name])[: _MOST_IMPORTS - len(taken)]
    return [name for name in heavy if name in heaviest]


def needless(pin: str, collections: Iterable[Collection], results: Sequence[Result]) -> list[str]:
    """Give a note on each exclusion rule whose tests all ran on this pin, and passed or skipped."""
    outcomes = {result.case: result.outcome for result in results if result.pin == pin}
    notes = []
    for found in collections:
        covered, name = defaultdict(list), found.suite.name
        for case in found.cases:
            if rule := found.why_excluded(case):
                # A file that skips itself may hold any number of tests that nobody has seen.
                unseen = case in found.uncollected
                covered[rule].append(None if unseen else outcomes.get(f"{name}::{case}"))
        for rule, seen in covered.items():
            passed, skipped = seen.count(Outcome.PASSED), seen.count(Outcome.SKIPPED)
            if passed and passed + skipped == len(seen):
                counts = f"{passed:,} passed" + (f", {skipped:,} skipped" if skipped else "")
                notes.append(
                    f"{pin} no longer needs this exclusion for {plural(len(seen), 'test')} "
                    f"of {name} ({counts}): {rule}"
                )
    return notes
