"""Find the cases that belong in some flows only. A case has to be built before it can say so."""

from __future__ import annotations

import ast
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.probe.authoring.calls import seed_everything
from harness.probe.authoring.cases import Case, Skip
from harness.probe.authoring.shipped import OWN, SHIPPED
from harness.probe.authoring.suites import from_a_fork

# Building may be slow, so it is done only for a case whose code can reach one of these words.
_LOWER, _NO_LOWER = "lower=", "Example()"
_WORDS = {"flows", "Shipped", _LOWER}
_SECONDS_EACH = 60


def own_flows(
    cases: Sequence[Case], modules: Iterable[str], root: str, seed: int
) -> dict[str, list[str]]:
    """Give the flows of each case that names any. `modules` are those that the suite imported.

    A case that cannot be built names none, so that its cells can say what is wrong with it. One
    that can only be a `Shipped`, or only have `lower`, is taken for that, since a listing is cached
    and may outlast the fault.
    """
    statements = [s for file in _files(modules, root) for s in ast.parse(file.read_bytes()).body]
    uses = [(set(_defined(s)), set(_words(s))) for s in statements]
    reaching = _reaching(uses, _WORDS)
    shipped = _reaching(uses, {"Shipped"}) - _reaching(uses, {"Example"})
    lowering = _reaching(uses, {_LOWER}) - _reaching(uses, {_NO_LOWER, "Shipped"})
    waiting = [case for case in cases if _builder(case) in reaching]
    found = {case.name: [SHIPPED] for case in waiting if _builder(case) in shipped}
    found |= {case.name: [OWN] for case in waiting if _builder(case) in lowering}
    while waiting:
        answers = from_a_fork(_flows_of(waiting, seed), len(waiting))
        found |= {c.name: a for c, a in zip(waiting, answers, strict=False) if a is not None}
        waiting = waiting[len(answers) + 1 :]  # The next one ended the child.
    return {name: flows for name, flows in found.items() if flows}


def _files(modules: Iterable[str], root: str) -> list[Path]:
    """Give the suite's file and its shared code."""
    # Not getattr, which a lazy module would answer by importing something.
    paths = [Path(str(getattr(sys.modules[m], "__dict__", {}).get("__file__"))) for m in modules]
    ours = [p for p in paths if p.is_relative_to(root) and not p.is_relative_to(sys.prefix)]
    return [path for path in ours if path.suffix == ".py"]


def _builder(case: Case) -> str:
    return getattr(getattr(case.build, "func", None), "__name__", "<lambda>")


def _reaching(uses: Sequence[tuple[set[str], set[str]]], sought: set[str]) -> set[str]:
    """Give the sought words, and every name whose definition uses one, directly or not."""
    found = set(sought)
    while more := {name for names, words in uses if words & found for name in names} - found:
        found |= more
    return found


def _defined(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            yield node.name
        elif isinstance(node, ast.Lambda):
            yield "<lambda>"
        elif isinstance(node, ast.alias) and node.asname:
            yield node.asname
    if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
        yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def _words(statement: ast.stmt) -> Iterator[str]:
    """Give the names, attributes, keywords and strings in a statement."""
    for node in ast.walk(statement):
        yield from (value for _, value in ast.iter_fields(node) if isinstance(value, str))
        match node:  # The bare word would also be `str.lower`.
            case ast.keyword("lower") | ast.Constant("lower"):
                yield _LOWER
            case ast.Call(ast.Name("Example") | ast.Attribute(_, "Example"), _, keywords):
                yield from [_NO_LOWER] * all(keyword.arg != "lower" for keyword in keywords)


def _flows_of(cases: Sequence[Case], seed: int) -> Iterator[Sequence[str] | None]:
    """Build each case and yield the flows that it names, or None if building it raises.

    A case that hangs ends the process.
    """
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    for case in cases:
        signal.alarm(_SECONDS_EACH)
        seed_everything(seed)
        try:
            built = case.build()
            yield [OWN] if getattr(built, "lower", None) else built.flows or ()
        except Skip as skipping:
            yield skipping.flows
        except Exception:
            yield None
