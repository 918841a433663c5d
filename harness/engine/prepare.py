"""Build each pin, and ask it what it loads and which cases it has."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import TypeVar, cast

import msgspec
from packaging.version import Version

from harness import files
from harness.credentials import shareable, shorten_paths
from harness.engine.ending import to_attempted
from harness.engine.execute import run_job
from harness.engine.flow_environments import FlowEnvironments
from harness.engine.jobs import Job, folders_of
from harness.engine.servers import KEPT_SERVERS
from harness.engine.session import Session
from harness.envs.checkout import check_out, own_checkout
from harness.envs.copies import Copy
from harness.errors import InputError, MachineError, unknown
from harness.parallel import parallel_map
from harness.pins.file import pin_to_toml
from harness.pins.lock import Frozen
from harness.pins.model import PACKAGES, Pin
from harness.pins.packages import wheel_advice
from harness.pins.sources import without_credentials
from harness.plan.cells import Cell, ListedPin
from harness.plan.flows import available_flows
from harness.plan.repo_tests import PYTEST, Ask, Collection, collect
from harness.plan.suites import RepoSuite, Suite
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.flows.flow import TORCH_STEPS
from harness.probe.flows.registry import built_in_flows
from harness.probe.imports import SLOW_IMPORTS
from harness.probe.protocol import (
    CasesListed,
    DescribePin,
    ListCases,
    ListModules,
    ListOperators,
    ListSupported,
    LoadRuntime,
    OperatorsListed,
    PinDescribed,
    Reply,
    Request,
    RuntimeLoaded,
)
from harness.results.attempts import lost
from harness.results.names import CaseId
from harness.results.record import WHOLE_SUITE, CellId, Outcome, PinRecord, Result

R = TypeVar("R", bound=Reply)
_MOST_AT_ONCE = 4
# A short --timeout is meant for cases, and a cold import alone may take longer.
_LEAST_SECONDS = 300


def prepare(session: Session, pins: Sequence[Pin], frozen: Mapping[str, Frozen]) -> list[ListedPin]:
    """Set up several pins at once. One that cannot be built does not stop the others."""

    def work(pin: Pin) -> ListedPin:
        found = _prepare(session, pin, frozen.get(pin.name))
        if found.environment and pin not in pins[:KEPT_SERVERS]:
            session.leases.release(session.server(found))
        return found

    at_once = min(max(session.options.workers, 2), _MOST_AT_ONCE)
    return parallel_map(work, pins, at_once, session.cancelled)


def require_runtime(session: Session, cells: Sequence[Cell]) -> None:
    """Stop if these cells of one pin need executorch's runtime, and it does not load."""
    flows = {SHIPPED, *(f for f in session.flows if session.flow(f).runtime == "executorch")}
    pin = next((cell.pin for cell in cells if cell.id.flow in flows and not cell.settled), None)
    if pin and "executorch" in pin.record.loaded and (why := Asker(session, pin).load_failure()):
        versions = (Version(pin.record.loaded[name]) for name in ("torch", "executorch"))
        raise MachineError(
            f"executorch's runtime does not load on the baseline {pin.name!r}, so no program can "
            f"run there; {wheel_advice(*versions)}\n{why}"
        )


def _prepare(session: Session, pin: Pin, frozen: Frozen | None) -> ListedPin:
    definition = shareable(without_credentials(pin_to_toml(pin, session.project.folder)))
    try:
        environment = session.environment(pin, frozen)
        others = FlowEnvironments(session, pin, frozen, environment)
        asker = Asker(session, ListedPin(pin.name, PinRecord(), environment, environment_of=others))
        about = asker.describe()
        answers = {
            s: asker.collect(s, pin, about) if isinstance(s, RepoSuite) else asker.list_on(s, pin)
            for s in session.suites
        }
    except (MachineError, OSError) as error:
        session.progress.say(f"{pin.name}: could not be set up")
        problem = shorten_paths(str(error))
        return ListedPin(pin.name, PinRecord(definition=definition, error=problem))

    unlisted = {suite: found for suite, found in answers.items() if isinstance(found, Result)}
    collections = {s: found for s, found in answers.items() if isinstance(found, Collection)}
    cases = {
        suite: _ids(suite, found.cases if isinstance(found, Collection) else found)
        for suite, found in answers.items()
        if not isinstance(found, Result)
    }
    notes = [note for found in collections.values() for note in found.notes]
    earlier = [suite for suite in session.suites if suite in asker.pin.earlier]
    notes += [f"{suite.not_listed}, so the version of the pin's commit ran" for suite in earlier]
    facts = {
        **asdict(about),
        "definition": definition,
        "frozen": msgspec.to_builtins(environment.frozen),
        "wheel_hashes": environment.wheel_hashes,
        "project": msgspec.to_builtins(environment.project),
        "overlays": shareable(msgspec.to_builtins(environment.overlays)),
        "paths": shareable(about.paths),
        "cases": [case for listed in cases.values() for case in listed],
        "runtimes": {f.name: f.runtime for f in session.flow_specs.values() if f.runtime},
        "unlisted": [suite.name for suite, result in unlisted.items() if result.failing]
        + [suite.name for suite in earlier if suite in cases],
        "notes": list(dict.fromkeys(map(shorten_paths, [*environment.notes, *notes]))),
    }
    record = msgspec.convert(facts, PinRecord)
    locked = record.frozen and record.frozen | {"added": others.added}
    record = msgspec.structs.replace(record, frozen=locked, flow_packages=others.packages)
    listed = ListedPin(
        pin.name, record, environment, cases, unlisted, collections, pin, asker.flows, others
    )
    operators = cache(Asker(session, listed).list_operators)
    listed = replace(listed, moved=asker.pin.moved, earlier=asker.pin.earlier)
    return replace(listed, operators=operators, preload=asker.preload)


@dataclass(frozen=True)
class Asker:
    """Puts questions to children of one pin, unless the cache has the answer."""

    session: Session
    pin: ListedPin
    flows: dict[str, list[str]] = field(default_factory=dict)  # What the listings said, by case.
    preload: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def describe(self) -> PinDescribed:
        assert self.pin.environment is not None
        python, doing = str(self.pin.environment.python), "importing torch"
        about, failure = self._ask(None, python, doing, DescribePin(), TORCH_STEPS, PinDescribed)
        if failure or about is None:
            raise MachineError(
                f"torch or executorch does not import: {failure and failure.message}"
            )
        return about

    def load_failure(self) -> str | None:
        """Say why a tiny program does not load. A failure to lower it is left to the cells."""
        steps, doing = built_in_flows()["portable"].steps, "loading the runtime"
        _, failure = self._ask(None, doing, doing, LoadRuntime(), steps, RuntimeLoaded)
        if failure and failure.stage == "load":
            return f"{failure.signature}: {failure.message}"
        return None

    def list_on(self, suite: Suite, pin: Pin) -> list[str] | Result:
        """List a suite's cases. A pin with `at` runs it among the files of that commit.

        A suite that needs newer code than the commit's gives way to the commit's own version.
        """
        copies, moved = self.session.builder.copies, self.pin.moved
        copy = copies.take(pin, pin.home) if pin.at and pin.home and suite.is_users else None
        if not (copy and suite.root.resolve().is_relative_to(copy.original)):
            return self.list_cases(suite)

        def list_in(place: Copy) -> list[str] | Result:
            moved[suite] = replace(suite, path=place.of(suite.path), root=place.of(suite.root))
            return self.list_cases(suite)

        found = list_in(copies.with_suite(copy, suite.path, suite.root))
        if isinstance(found, Result) and found.failing and copy.of(suite.path).is_file():
            self.pin.earlier.add(suite)
            return list_in(copy)
        return found

    def list_cases(self, suite: Suite) -> list[str] | Result:
        request: Request = ListCases(*self.pin.place_of(suite), self.session.options.seed)
        steps, doing = (*TORCH_STEPS, *suite.steps), f"listing {suite.name}"
        if suite.is_imports:
            request, steps = ListModules(), tuple(f"import:{name}" for name in SLOW_IMPORTS)
        listed, failure = self._ask(suite, doing, doing, request, steps, CasesListed)
        for case, modules in listed.preload.items() if listed else ():
            self.preload[f"{suite.name}::{case}"] = modules
        if listed and listed.flows:
            known = available_flows(self.session.project)
            for case, flows in listed.flows.items():
                for name in (flow for flow in flows if flow not in known):
                    raise InputError(f"{suite.path}: {case}: {unknown('flow', name, known)}")
                self.flows[f"{suite.name}::{case}"] = flows
        return failure or (listed.cases if listed else [])

    def list_operators(self) -> dict[str, list[str]]:
        """Give the operators that each case of the sweep runs, by its id."""
        if (suite := next((s for s in self.pin.cases if s.is_sweep), None)) is None:
            return {}
        names = tuple(CaseId.parse(case).name for case in self.pin.cases[suite])
        request = ListOperators(str(suite.path), str(suite.root), self.session.options.seed, names)
        doing = "finding the operators of the sweep"
        listed, failure = self._ask(suite, doing, doing, request, TORCH_STEPS, OperatorsListed)
        if failure or listed is None:
            raise MachineError(f"{self.pin.name}: {doing} failed: {failure and failure.message}")
        return {f"{suite.name}::{name}": ran for name, ran in listed.operators.items()}

    def list_supported(self, flows: tuple[str, ...]) -> OperatorsListed:
        """Give the operators that the backends of these flows support."""
        request, doing = ListSupported(flows), f"finding the operators of {', '.join(flows)}"
        listed, failure = self._ask(None, doing, doing, request, TORCH_STEPS, OperatorsListed)
        return listed or OperatorsListed({}, dict.fromkeys(flows, str(failure and failure.message)))

    def collect(self, suite: RepoSuite, pin: Pin, about: PinDescribed) -> Collection | Result:
        session, repo = self.session, suite.tests.repo
        assert self.pin.environment_of is not None
        whole = CellId(pin.name, f"{suite.name}::{WHOLE_SUITE}", "")
        if isinstance(environment := self.pin.environment_of(PYTEST.name, suite), Result):
            return msgspec.structs.replace(environment, case=whole.case)
        if repo in PACKAGES and repo not in about.loaded:
            return lost(whole, f"[tests.{suite.name}]: this pin has no {repo}", "no checkout")
        try:
            with session.progress.task(f"{pin.name}: checking out {repo}"):
                if repo in PACKAGES:
                    checkout = check_out(repo, pin, environment, about, session.builder)
                else:
                    folder = suite.root / os.path.expanduser(repo)
                    checkout = own_checkout(folder, pin, session.builder)
        except MachineError as error:  # The pin's other suites can still run.
            return lost(whole, f"[tests.{suite.name}]: {error}", "no checkout")

        ask = partial(
            Asker(session, replace(self.pin, environment=environment))._ask, suite, checkout.key
        )
        return collect(suite, checkout, session.options.seed, cast(Ask, ask))

    def _ask(
        self,
        suite: Suite | None,
        scope: str | None,
        doing: str,
        request: Request,
        steps: tuple[str, ...],
        kind: type[R],
    ) -> tuple[R | None, Result | None]:
        """Give a child's reply of this kind, and its failure.

        The reply is cached for this request within `scope`, unless that is None. The steps are no
        part of the key: they may follow measured times, and so differ from run to run.
        """
        session, key = self.session, scope and files.key(scope, request)
        if session.options.cache and (known := session.results.get(self.pin, key, kind)):
            return known[0], None
        cell = CellId(self.pin.name, f"{suite.name}::{WHOLE_SUITE}" if suite else "", "")
        timeout = max(session.options.timeout or 0, _LEAST_SECONDS)
        project, watched = folders_of(session, suite) if suite else (None, ())
        server = session.server(self.pin)
        job = Job(cell, server, steps, request, timeout, project=project, watched=watched)
        with session.progress.task(f"{self.pin.name}: {doing}"):
            ending = run_job(session, job)
            if not ending.answered:  # It was killed or lost, so it gets another try.
                ending = run_job(session, job)
        attempted, reply = to_attempted(job, ending), ending.last(kind)
        if attempted.result.outcome is Outcome.ERROR:
            raise MachineError(str(attempted.result.message))
        if attempted.result.outcome is not Outcome.PASSED:
            return reply, attempted.result
        declared = session.reads.declared(suite.data) if suite else []
        session.results.put(self.pin, key, reply, [*attempted.reads, *declared])
        return reply, None


def _ids(suite: Suite, names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{suite.path}: {count} cases have the id {suite.name}::{name}; "
                "rename a function, or label the parameter's values with a dict"
            )
    return [f"{suite.name}::{name}" for name in names]
