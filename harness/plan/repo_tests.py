"""A repository's own pytest files as a suite: which tests a pin has, and how one is run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from harness import files
from harness.plan.flows import FlowSpec
from harness.plan.suites import RepoSuite
from harness.results.assess import plural
from harness.results.record import Outcome, Result

if TYPE_CHECKING:  # GitPython is slow to import.
    from harness.envs.checkout import Checkout

PYTEST = FlowSpec("pytest", ("torch",), packages=("pytest",))
_JOBS = "harness.probe.repo_tests.jobs"
# Each import that a server takes is one more process, and deepens its children's stacks.
_MOST_IMPORTS = 12
_LEAST_SECONDS = 0.1

Ask = Callable[[str, dict[str, Any], tuple[str, ...]], tuple[dict[str, Any], Result | None]]
"""Given what it is doing, a request and warm-up steps, gives a child's facts and its failure."""


@dataclass
class Collection:
    """One `[tests.NAME]` on one pin. Cases and paths here lack the `NAME::` of a cell's id.

    A file in `uncollected` is itself a case, beside any tests that it did yield.
    """

    suite: RepoSuite
    checkout: "Checkout"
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
        lowering = ("edge",) if self.suite.tests.repo == "executorch" else ()
        return (*PYTEST.steps, *lowering, *(f"import:{name}" for name in (_JOBS, *self.imports)))

    @property
    def notes(self) -> list[str]:
        listed = {PurePosixPath(file_of(case)) for case in self.cases}
        return [*self.checkout.notes] + [
            f"tests.{self.suite.name} selects no test in {path}"
            for path in self.suite.tests.paths
            if not any(file.is_relative_to(path) for file in listed)
        ]

    def request(self, function: str, **more: Any) -> dict[str, Any]:
        return {
            "function": f"{_JOBS}:{function}",
            "root": str(self.checkout.root),
            "in_place": self.checkout.key is None,
            "config": self.config,
            "args": list(self.suite.tests.args),
            "seed": self.seed,
            **more,
        }

    def request_for(self, case: str) -> dict[str, Any]:
        excluded, unlisted = self.why_excluded(case), case in self.uncollected
        return self.request(
            "run_test", case=case, flow=PYTEST.name, excluded=excluded, unlisted=unlisted
        )

    def why_excluded(self, case: str) -> str | None:
        file = PurePosixPath(file_of(case))
        places = (str(file), *map(str, file.parents), case)
        return next((self.exclusions[place] for place in places if place in self.exclusions), None)


def file_of(case: str) -> str:
    return case.partition("::")[0]


def collect(suite: RepoSuite, checkout: "Checkout", seed: int, ask: Ask) -> Collection | Result:
    """List the tests, file by file. A result says why not even the files could be found."""
    found = Collection(suite, checkout, seed)
    request = found.request("find_files", paths=list(suite.tests.paths))
    facts, failure = ask(f"finding the files of {suite.name}", request, found.steps)
    if failure:
        return failure
    found.config, found.exclusions = facts["config"], dict(facts["exclusions"])
    for file in facts["files"]:
        listed, failure = ask(f"listing {file}", found.request("list_file", file=file), found.steps)
        if failure:
            found.uncollected[file] = failure
            found.cases.append(file)
        found.cases += listed.get("cases", [])
        found.exclusions |= listed.get("exclusions", {})
        found.imports += _worth_importing(listed.get("imports", {}), found.imports)
    return found


def _worth_importing(seconds: Mapping[str, float], taken: Sequence[str]) -> list[str]:
    """Choose the imports that take longest, in the order in which the file makes them."""
    heavy = [name for name in seconds if seconds[name] >= _LEAST_SECONDS and name not in taken]
    heaviest = sorted(heavy, key=lambda name: -seconds[name])[: _MOST_IMPORTS - len(taken)]
    return [name for name in heavy if name in heaviest]


def needless(pin: str, collections: Iterable[Collection], results: Sequence[Result]) -> list[str]:
    """Note each rule all of whose tests ran on this pin, with a pass and without a failure."""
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
