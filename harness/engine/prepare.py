"""Build each pin, and ask it what it loads and which cases it has."""

import queue
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from harness import files
from harness.engine.attempt import Job, lost, run_job, to_result
from harness.engine.result_cache import ResultCache
from harness.engine.servers import Server
from harness.engine.session import Session
from harness.envs.builder import Environment
from harness.errors import InputError, MachineError
from harness.pins.file import pin_to_toml
from harness.pins.lock import Frozen
from harness.pins.model import Pin
from harness.pins.sources import without_credentials
from harness.plan.repo_tests import Collection, collect
from harness.plan.suites import RepoSuite, Suite
from harness.results.record import WHOLE_SUITE, CellId, Outcome, PinRecord, Result

_MOST_AT_ONCE = 4
_KEPT_WARM = 2
# A short --timeout is meant for cases, and a cold import alone may take longer.
_LEAST_SECONDS = 300

_Answer = tuple[dict[str, Any], Result | None]


@dataclass(frozen=True)
class Live:
    """A pin that can run."""

    environment: Environment
    server: Server
    results: ResultCache

    def server_for(self, repeat: int) -> Server:
        """Each repeat, from 0, has a fresh server with a hash seed of its own."""
        if repeat == 0:
            return self.server
        address = f"{self.server.address}-{repeat}"
        return replace(self.server, address=address, hash_seed=self.server.hash_seed + repeat)


@dataclass(frozen=True)
class ListedPin:
    """Without `live`, `record.error` says why. A suite is either in `cases` or in `unlisted`."""

    name: str
    record: PinRecord
    live: Live | None = None
    cases: dict[Suite, list[str]] = field(default_factory=dict)
    unlisted: dict[Suite, Result] = field(default_factory=dict)
    collections: dict[Suite, Collection] = field(default_factory=dict)  # Of repositories' tests.


def survey(session: Session, pins: Sequence[Pin], frozen: Mapping[str, Frozen]) -> list[ListedPin]:
    """Survey several pins at once. One that cannot be built does not stop the others."""
    slots = threading.Semaphore(min(max(session.options.workers, 2), _MOST_AT_ONCE))
    done: queue.Queue[ListedPin | BaseException] = queue.Queue()

    def work(number: int, pin: Pin) -> None:
        try:
            found = _survey(session, pin, frozen.get(pin.name))
            if found.live and number >= _KEPT_WARM:
                session.leases.release(found.live.server)
            done.put(found)
        except BaseException as error:
            done.put(error)
        finally:
            slots.release()

    surveyed = {}
    try:
        for number, pin in enumerate(pins):
            slots.acquire()
            # Daemons, so that an interrupt need not wait for an install; uv ends with us.
            threading.Thread(target=work, args=(number, pin), daemon=True).start()
        for _ in pins:
            if isinstance(found := done.get(), BaseException):
                raise found
            surveyed[found.name] = found
    except BaseException:
        session.cancelled.set()
        raise
    return [surveyed[pin.name] for pin in pins]


def _survey(session: Session, pin: Pin, frozen: Frozen | None) -> ListedPin:
    definition = without_credentials(pin_to_toml(pin, session.project.folder))
    try:
        environment = session.builder.build(pin, session.packages, frozen)
        results = ResultCache(session.cache, environment.key)
        live = Live(environment, session.new_server(environment), results)
        asker = _Asker(session, live, pin.name)
        about = asker.describe()
        answers = {
            s: asker.collect(s, pin, about) if isinstance(s, RepoSuite) else asker.list_cases(s)
            for s in session.suites
        }
    except (MachineError, OSError) as error:
        session.progress.say(f"{pin.name}: could not be set up")
        return ListedPin(pin.name, PinRecord(definition=definition, error=str(error)))

    unlisted = {suite: found for suite, found in answers.items() if isinstance(found, Result)}
    collections = {s: found for s, found in answers.items() if isinstance(found, Collection)}
    cases = {
        suite: _ids(suite, found.cases if isinstance(found, Collection) else found)
        for suite, found in answers.items()
        if not isinstance(found, Result)
    }
    notes = [note for found in collections.values() for note in found.notes]
    facts = {
        **about,
        "definition": definition,
        "frozen": msgspec.to_builtins(environment.frozen),
        "overlays": {name: asdict(laid) for name, laid in environment.overlays.items()},
        "cases": [case for listed in cases.values() for case in listed],
        "unlisted": [suite.name for suite, result in unlisted.items() if result.failing],
        "notes": list(dict.fromkeys([*environment.notes, *notes])),
    }
    return ListedPin(
        pin.name, msgspec.convert(facts, PinRecord), live, cases, unlisted, collections
    )


@dataclass(frozen=True)
class _Asker:
    """Puts questions to children of one pin, unless the cache has the answer."""

    session: Session
    live: Live
    pin: str

    def describe(self) -> dict[str, Any]:
        request = {"function": "harness.probe.inventory:describe_pin"}
        key = files.key(self.live.environment.python)
        facts, failure = self._ask("", key, "importing torch", request, ("torch",))
        if failure:
            raise MachineError(f"torch or executorch does not import: {failure.message}")
        return facts

    def list_cases(self, suite: Suite) -> list[str] | Result:
        request = {
            "function": "harness.probe.inventory:list_cases",
            "suite": str(suite.path),
            "root": str(suite.root),
            "seed": self.session.options.seed,
        }
        steps, key = ("torch", *preload_steps(suite)), listing_key(self.session, suite)
        facts, failure = self._ask(suite.name, key, f"listing {suite.name}", request, steps)
        return failure or list(facts["cases"])

    def collect(self, suite: RepoSuite, pin: Pin, about: dict[str, Any]) -> Collection | Result:
        from harness.envs.checkout import Loaded, check_out  # GitPython is slow to import.

        session, repo = self.session, suite.tests.repo
        whole = CellId(self.pin, f"{suite.name}::{WHOLE_SUITE}", "")
        if repo not in about["loaded"]:
            return lost(whole, f"[tests.{suite.name}]: this pin has no {repo}", "no checkout")
        commit = about["wheel_commits"].get(repo)
        loaded = Loaded(about["loaded"][repo], Path(about["paths"][repo]), commit)
        try:
            with session.progress.task(f"{self.pin}: checking out {repo}"):
                environment = self.live.environment
                checkout = check_out(repo, pin, environment, loaded, session.builder, session.cache)
        except MachineError as error:  # The pin's other suites can still run.
            return lost(whole, f"[tests.{suite.name}]: {error}", "no checkout")

        def ask(doing: str, request: dict[str, Any], steps: tuple[str, ...]) -> _Answer:
            key = checkout.key and files.key(checkout.key, request, steps)
            return self._ask(suite.name, key, doing, request, steps)

        return collect(suite, checkout, session.options.seed, ask)

    def _ask(
        self,
        name: str,
        key: str | None,
        doing: str,
        request: dict[str, Any],
        steps: tuple[str, ...],
    ) -> _Answer:
        session, live = self.session, self.live
        if session.options.cache and (known := live.results.get(key, dict[str, Any])):
            return known, None
        cell = CellId(self.pin, name and f"{name}::{WHOLE_SUITE}", "")
        timeout = max(session.options.timeout or 0, _LEAST_SECONDS)
        job = Job(cell, live.server, steps, request, timeout)
        with session.progress.task(f"{self.pin}: {doing}"):
            for _ in range(2):  # Once more, if it was killed or lost before it could answer.
                ending = run_job(job, session.leases.get(live.server), session.cancelled.is_set)
                if "outcome" in ending.facts:
                    break
        if ending.facts.get("outcome") == "passed":
            live.results.put(key, ending.facts)
            return ending.facts, None
        result = to_result(job, ending)
        if result.outcome is Outcome.ERROR:
            raise MachineError(str(result.message))
        return ending.facts, result


def listing_key(session: Session, suite: Suite) -> str | None:
    content = session.suite_keys.get(suite)
    return content and files.key(content, session.options.seed)


def preload_steps(suite: Suite) -> tuple[str, ...]:
    return tuple(f"import:{module}" for module in suite.preload)


def _ids(suite: Suite, names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"{suite.path}: {count} cases have the id {suite.name}::{name}; "
                "rename a function, or label the parameter's values with a dict"
            )
    return [f"{suite.name}::{name}" for name in names]
