"""Give a built-in flow that needs packages an environment of its own, beside the pin's.

Those packages may hold others back, as `tosa-tools` does numpy, and the other flows must not see
that. The same goes for tests that a bump adds by itself.
"""

import threading
from collections.abc import Sequence

import msgspec

from harness.credentials import shorten_paths
from harness.engine.session import Session
from harness.envs import uv
from harness.envs.builder import Environment, Settled
from harness.envs.bytecode import share_bytecode
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import Pin
from harness.plan.flows import own_packages
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import TESTS, RepoSuite, Suite
from harness.probe.flows.registry import built_in_flows
from harness.results.attempts import lost
from harness.results.record import CellId, Outcome, Result


class FlowEnvironments:
    """The further environments of one pin, each built when a cell first needs it.

    `packages` and `added` are also parts of the pin's record, and grow with each of them.
    """

    def __init__(
        self, session: Session, pin: Pin, frozen: Frozen | None, base: Environment
    ) -> None:
        self._session, self._pin, self._frozen, self._base = session, pin, frozen, base
        self._built: dict[str, Environment | Result] = {}
        self._building = threading.Lock()
        self.packages: dict[str, dict[str, str]] = {}
        self.added: dict[str, dict[str, str]] = {}

    def __call__(self, flow: str, suite: Suite | None = None) -> Environment | Result:
        """Give the environment of a flow's cells, or else the result that each of them has."""
        name, needed = flow, own_packages(self._session.flow(flow))
        if isinstance(suite, RepoSuite) and suite.apart:
            name, needed = TESTS + suite.name, (*suite.packages, *PYTEST.packages)
        if not needed or self._pin.interpreter:  # An interpreter is used as it is.
            return self._base
        with self._building:
            if (key := _key(needed)) not in self._built:
                self._built[key] = self._build(name, needed)
        if key in self.added:
            self.packages[name] = self.added[key]
        return self._built[key]

    def _build(self, name: str, needed: Sequence[str]) -> Environment | Result:
        session, pin, key = self._session, self._pin, _key(needed)
        builder, label = session.builder, f"{pin.name} ({name})"
        # A candidate keeps the baseline's versions here too, unless its move forces them along.
        prefer = session.first_added.get(key, {}) if pin.kept else {}
        prefer = self._frozen.added.get(key, prefer) if self._frozen else prefer
        try:
            base = builder.settle(pin, session.packages, self._frozen)
            settled = builder.adding(base, needed, prefer, label)
            environment = builder.install(settled, label)
            if environment.overlays != self._base.overlays:
                raise MachineError("the pin's source changed while it was being set up; run again")
            share_bytecode(self._base.python.parents[1], environment.python.parents[1])
        except (MachineError, OSError) as error:
            result = lost(
                CellId(pin.name, "", ""), f"{key} cannot be installed: {error}", "packages"
            )
            if _is_lasting(error):
                return msgspec.structs.replace(result, outcome=Outcome.SKIPPED, signature=None)
            return result
        self.added[key] = _differences(base, settled)
        session.first_added.setdefault(key, self.added[key])
        for note in (note for note in settled.notes if note not in base.notes):
            session.notes.append(shorten_paths(f"{label}: {note}"))
        return environment


def lock_flows(session: Session, base: Settled, label: str) -> Frozen:
    """Give a pin's entry in the lock, with the packages of each flow that it can have."""
    added, flows = {}, built_in_flows().values()
    for key, needed in {_key(each): each for each in map(own_packages, flows) if each}.items():
        try:
            settled = session.builder.adding(base, needed, {}, label, refresh=True)
        except MachineError as error:
            if not _is_lasting(error):
                session.progress.say(f"{label}: warning: {key} is not locked: {error}")
        else:
            added[key] = _differences(base, settled)
    return msgspec.structs.replace(base.frozen, added=added)


def _key(needed: Sequence[str]) -> str:
    return ", ".join(sorted(set(needed)))


def _differences(base: Settled, settled: Settled) -> dict[str, str]:
    before, after = base.frozen.packages, settled.frozen.packages
    return {name: version for name, version in after.items() if before.get(name) != version}


def _is_lasting(error: Exception) -> bool:
    """Say whether a release or a platform cannot have some packages, as against a passing fault."""
    # uv has no exit status of its own for a source distribution that does not compile.
    refused = isinstance(error, uv.UnresolvableError) or "Failed to build" in str(error)
    return refused and not uv.offline()
