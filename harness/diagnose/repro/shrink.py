"""Write a script's model and inputs from a case's graph, shrunk while it fails the same way."""

import contextlib
import time
from dataclasses import replace

import msgspec

from harness.diagnose.repro.cut import Cut, Graph, Node, exposes_uninitialised, render, seeded
from harness.diagnose.repro.script import ModelCode, Unscriptable, WatchedAttempt, own_options
from harness.engine.ending import R, to_result
from harness.engine.execute import run_job
from harness.engine.jobs import Job
from harness.engine.session import Session
from harness.probe.protocol import (
    GraphTraced,
    Request,
    RunCase,
    RunCut,
    SpellValues,
    TraceCase,
    ValuesSpelt,
)
from harness.probe.shrinking import shrink_items
from harness.results.names import Signature
from harness.results.record import Outcome

_MOST_GUESSES = 3
_LEAST_SECONDS = 300


class _OutOfTime(Exception):
    """The time allowed for shrinking has run out."""


def from_graph(session: Session, job: Job, seen: WatchedAttempt, budget: float | None) -> ModelCode:
    """Write the code that builds a failing case's model and inputs from its exported graph.

    The graph is shrunk for up to `budget` seconds. Without a budget it is kept whole.
    """
    return _Shrinker(session, job, seen).model_code(budget)


class _Shrinker:
    """Finds a small cut of a case's graph that fails with the same signature as the case.

    Each cut is tried as the exact code that the script will hold, in a child of a warm server.
    """

    def __init__(self, session: Session, job: Job, seen: WatchedAttempt) -> None:
        self._session, self._job, self._wanted = session, job, seen
        self._say = session.progress.say
        self._option_imports, self._options = own_options(seen)
        self._latest: WatchedAttempt | None = None  # The last attempt that had the signature.
        self._deadline: float | None = None
        self._tried, self._passed = 0, False
        assert isinstance(job.request, RunCase)
        self._case, self._values = job.request, str(session.scratch / "values.pt")
        traced = self._ask(TraceCase(self._case, self._values), GraphTraced)
        self._graph = msgspec.convert(traced, Graph, from_attributes=True)

    def model_code(self, budget: float | None) -> ModelCode:
        graph = self._graph
        if budget is not None:
            self._say(f"shrinking {len(graph.operators)} operators, for up to {budget:g} s")
        start = time.monotonic()
        cut = self._search(start + budget) if budget is not None else self._whole()
        if self._latest is None:
            raise Unscriptable("no part of the exported graph fails in the same way on its own")
        exact = self._exact_values(cut, start + (budget or 0))
        literals = (
            self._ask(SpellValues(self._values, exact), ValuesSpelt).literals if exact else {}
        )
        imports, code = render(
            graph, cut, lambda node, call: literals.get(_key(node, call), node.values[call])
        )
        if budget is not None:
            self._say(
                f"shrank {len(graph.operators)} operators to {len(cut.kept)} in {self._tried} "
                f"attempts and {time.monotonic() - start:.0f} s"
            )
        imports = list(dict.fromkeys([*imports, *self._option_imports]))
        return ModelCode(imports, self._options + seeded(code, self._case.seed), self._latest)

    def _whole(self) -> Cut:
        """Give the simplest cut with all operators that still fails.

        It leaves out dynamic shapes, further calls and scalar inputs unless the failure needs them.
        """
        graph = self._graph
        dynamic = any(node.dims for node in graph.nodes)
        ways = dict.fromkeys([(False, 1), (False, graph.calls), (dynamic, graph.calls)])
        scalars = dict.fromkeys([False, bool(graph.scalar_inputs)])
        cuts = [Cut(graph.operators, *way, kept) for way in ways for kept in scalars]
        return next(filter(self._reproduces, cuts), cuts[-1])

    def _search(self, deadline: float) -> Cut:
        """Give the smallest failing cut found in time. The signature's operator goes first."""
        result = self._wanted.result
        named = {Signature.parse(result.signature).operator}
        suspects = [n for n in self._graph.nodes if n.label.rpartition(".")[0] in named]
        for node in suspects[:_MOST_GUESSES]:
            if time.monotonic() < deadline and self._reproduces(Cut((node.name,))):
                return Cut((node.name,))
        best = self._whole()
        # Where the whole fails for another reason, the trouble may lie in a part that can go.
        if self._latest is None and self._passed:
            return best
        self._deadline, whole = deadline, best
        try:
            for kept in shrink_items(
                whole.kept, lambda kept: self._reproduces(replace(whole, kept=kept))
            ):
                best = replace(whole, kept=kept)
                self._say(f"  {len(kept)} left")
        except _OutOfTime:
            self._say("  shrinking ran out of time; pass a larger --budget to shrink further")
        return best

    def _exact_values(self, cut: Cut, deadline: float) -> tuple[str, ...]:
        """Name the tensors that the failure needs as they were. The others can be random."""
        keys: list[str] = []

        def note(node: Node, call: int) -> str:
            keys.append(_key(node, call))
            return ""

        render(self._graph, cut, note)
        self._deadline, exact = None, tuple(keys)
        if self._reproduces(cut, ()):
            return ()
        self._deadline = deadline
        with contextlib.suppress(_OutOfTime):
            for fewer in shrink_items(exact, lambda some: self._reproduces(cut, some)):
                exact = fewer
        return exact

    def _reproduces(self, cut: Cut, exact: tuple[str, ...] | None = None) -> bool:
        """Run a cut, and say whether it fails with the wanted signature.

        `exact` names the tensors that keep their recorded values. By default all do.
        """

        def spell(node: Node, call: int) -> str:
            key = _key(node, call)
            return f"recorded[{key!r}]" if exact is None or key in exact else node.values[call]

        if self._wanted.result.stage == "compare" and exposes_uninitialised(self._graph, cut):
            return False
        left = self._job.timeout if self._deadline is None else self._deadline - time.monotonic()
        if left <= 0:
            raise _OutOfTime
        imports, code = render(self._graph, cut, spell)
        imports = [*imports, *self._option_imports]
        code = "\n".join([*imports, self._options + seeded(code, self._case.seed)])
        request = RunCut(self._case, self._values, code, self._wanted.traits)
        job = replace(self._job, request=request, timeout=min(left, self._job.timeout))
        seen = WatchedAttempt.of(job, run_job(self._session, job))
        if seen.result.outcome is Outcome.TIMEOUT and job.timeout < self._job.timeout:
            raise _OutOfTime  # Our own limit, which must not pass for the cell's timeout.
        self._tried += 1
        self._passed = seen.result.succeeded
        same = seen.result.signature == self._wanted.result.signature
        if same:
            self._latest = seen
        return same

    def _ask(self, request: Request, kind: type[R]) -> R:
        """Send the probe a request about the case, and give its reply of this kind."""
        job = replace(self._job, request=request, timeout=max(self._job.timeout, _LEAST_SECONDS))
        ending = run_job(self._session, job)
        if (reply := ending.last(kind)) is None:
            said = str(to_result(job, ending).message).partition("\n")[0]
            raise Unscriptable(f"the exported graph cannot be written as Python: {said}")
        return reply


def _key(node: Node, call: int) -> str:
    return f"{node.name}@{call}"
