"""Jobs on executorch's modules: list them, import one, or import a pack of them.

A pack is a tree of forks. Each module is imported in a process of its own, which holds only what
that module is sure to import anyway. Modules share the forks that make those imports.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import itertools
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.machinery import SourceFileLoader

from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.failure import describe
from harness.probe.flows.trial import stage
from harness.probe.imports import EXIR, PARSE, SLOW_IMPORTS, guard, sources
from harness.probe.protocol import (
    Began,
    CasesListed,
    ImportModule,
    ImportPack,
    ListModules,
    Passed,
    Reply,
    Skipped,
)

_NEED_TORCH = {"torch", "torchao", "executorch.extension.pybindings"}
_NEED_DYNAMO = {"torch._dynamo", "torch._inductor", "torchao"}
_UPSTREAM = ("torch", "torchao")
_SECONDS_EACH = 60
_FORK_COST = 30  # In the units of `sources.steps_before`.

Steps = dict[str, dict[str, int]]
"""For each module, the imports that can be made ahead of it, with their costs."""
Answers = dict[str, Reply]
"""For each module that passed or was skipped, the reply that says so."""


def list_modules(request: ListModules, channel: Channel) -> None:
    """Send the cases, each with the slow imports that its server may make for it."""
    if not (cases := sources.all_cases()):
        raise Skip("this pin has no executorch")
    modules = list(filter(sources.is_module, cases))
    # What exir imports from elsewhere must be entered from its own side, as a lone import does.
    unheld = [m for m in modules if m not in sys.modules or EXIR in sources.lineage(m)]
    missing = {
        name for m in modules for name in sources.first_imports(m) if sources.is_missing(name)
    }
    # A module can use torch only by importing it, but it may reach exir through `executorch`.
    torch = sources.importers_of(_NEED_TORCH, modules, sources.possible_imports)
    dynamo = sources.importers_of(_NEED_DYNAMO, modules, sources.possible_imports)
    exir = sources.importers_of({EXIR}, unheld, sources.first_imports)
    # Nothing that a server holds can help a module that needs a missing package.
    exir |= torch & sources.importers_of(missing, modules, sources.first_imports)
    takers = dict(zip(SLOW_IMPORTS, (torch, torch & (dynamo | exir), exir), strict=True))
    preload = {m: tuple(slow for slow in takers if m in takers[slow]) for m in modules}
    channel.send(CasesListed(cases, preload={m: held for m, held in preload.items() if held}))


def import_module(request: ImportModule, channel: Channel) -> None:
    """Compile one file, and import it if it is a module."""
    _confine()
    _attempt(request.case, channel)


def import_pack(request: ImportPack, channel: Channel) -> None:
    """Report the members that pass or are skipped. Any other has to be imported alone."""
    _confine()
    channel.send(Began("import"))
    found = {c: sources.steps_before(c) if sources.is_module(c) else {} for c in request.cases}
    needy = [case for case, own in found.items() if own is None]
    answers = _in_a_fork(partial(_skip_each, needy))[0] if needy else {}
    steps = {case: own or {} for case, own in found.items() if case not in answers}
    answers |= _answer(steps)
    channel.send(Began("import"))  # What the forks have read goes ahead of this, and so of them.
    others = found.keys() - {case for case, outcome in answers.items() if outcome == Passed()}
    for case, outcome in answers.items():
        # A pass that rests on a module which does not import alone may be due to the order.
        if case in others or others.isdisjoint(steps[case]):
            for reply in (Began("import"), outcome):
                channel.about(case).send(reply)


def _confine() -> None:
    sys.argv[1:] = []  # A script may parse them on import.
    gc.disable()  # Imports make no garbage worth the search.
    guard.confine()


def _attempt(case: str, channel: Channel) -> None:
    with stage(channel, PARSE):
        if (path := sources.file_of(case)) is None:
            raise Skip("this pin has no such module")
        if path.endswith(".py"):
            SourceFileLoader(case, path).get_code(case)
    if not sources.is_module(case):
        return
    with stage(channel, "import"):
        try:
            _import(case)
            return
        except Skip as skip:
            reason = str(skip)
        _require_names(case)
    raise Skip(reason)


def _require_names(module: str) -> None:
    """Raise if a module that cannot be imported here takes a module or name that is not there.

    Its own import stopped at the first missing package, which would hide any later name.
    """
    for base in sources.modules_taken(module):
        if base.partition(".")[0] in _UPSTREAM:
            with contextlib.suppress(Skip):
                _import(base)
        elif sources.is_ours(base) and sources.is_absent(base):
            raise ModuleNotFoundError(f"there is no module {base!r}, which {module} imports")
    for base, name in sources.names_taken(module):
        if base.partition(".")[0] in _UPSTREAM:
            with contextlib.suppress(Skip):
                _import(base)
                exec(f"from {base} import {name}", {})
        elif sources.surely_lacks(base, name):
            raise ImportError(f"cannot import name {name!r} from {base!r}, which {module} takes")


def _import(module: str) -> None:
    """Import a module, or raise `Skip` if what stops it is no fault of its own."""
    # One by one, since a package that failed leaves its finished modules behind.
    for name in sources.lineage(module):
        try:
            importlib.import_module(name)
        except BaseException as error:
            if reason := _excuse(error):
                raise Skip(reason) from None
            if name != module and sources.is_ours(name):  # That package's own cell fails.
                why = describe(error).message
                raise Skip(f"its package {name} does not import: {why}") from None
            raise


def _excuse(error: BaseException) -> str | None:
    """Say why a module cannot be imported here, unless the error is a fault of its own."""
    for link in _links(error):
        if isinstance(link, guard.Refused):
            return f"on import it {link.strerror}, which this suite does not allow"
        if isinstance(link, ImportError) and link.name:
            if isinstance(link, ModuleNotFoundError) and sources.is_missing(link.name):
                return f"it needs {link.name.partition('.')[0]}, which is not installed"
            return None
    return "it is a script, which exits on import" if isinstance(error, SystemExit) else None


def _links(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an exception, and then each that was being handled when the one before was raised."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _skip_each(cases: list[str]) -> tuple[Answers, Steps]:
    """Import in one process the modules that are likely to be skipped, and give the skips."""
    skips: Answers = {}
    for case in cases:
        try:
            with _time_limit(), contextlib.suppress(Exception):
                _attempt(case, Channel())
        except Skip as skip:
            skips[case] = Skipped(str(skip))
    return skips, {}


def _answer(steps: Steps) -> Answers:
    """Import each module in a fork. Those that share costly steps go through a shared one."""
    answers: Answers = {}
    waiting = {
        case: {step: cost for step, cost in own.items() if step not in sys.modules}
        for case, own in steps.items()
    }
    while group := _largest_group(waiting):
        found, again = _in_a_fork(partial(_answer_group, {c: waiting.pop(c) for c in group}))
        answers |= found
        waiting |= again
    for case in waiting:
        one = partial(_answer_one, case)  # Only its own package can have imported it by now.
        answers |= (one() if case in sys.modules else _in_a_fork(one))[0]
    return answers


def _largest_group(steps: Steps) -> tuple[str, ...]:
    """Name the most modules that save more than the cost of a fork by sharing their steps."""
    takers: dict[str, list[str]] = {}
    for case, own in steps.items():
        for step in own:
            takers.setdefault(step, []).append(case)
    for group in sorted(dict.fromkeys(map(tuple, takers.values())), key=len, reverse=True):
        if sum(_shared([steps[case] for case in group]).values()) * (len(group) - 1) > _FORK_COST:
            return group
    return ()


def _shared(steps: list[dict[str, int]]) -> dict[str, int]:
    return {step: cost for step, cost in steps[0].items() if all(step in own for own in steps)}


def _answer_group(group: Steps) -> tuple[Answers, Steps]:
    """Make the imports that a group shares, and answer for it. Give back those that need more.

    What is given back has fewer steps than it had, and starts again from the process before.
    """
    answers: Answers = {}
    again: Steps = {}
    for step in _shared(list(group.values())):
        try:
            with _time_limit():
                _import(step)
        except (Exception, Skip):  # Then none of them imports, and what remains is to say why.
            return answers | _skip_each(list(group))[0], again
        for case in [case for case in group if case in sys.modules]:
            own = group.pop(case)
            if step in sources.lineage(case):  # Its own package imports it, as it would alone.
                answers |= _answer_one(case)[0]
            else:
                again[case] = {each: own[each] for each in itertools.takewhile(step.__ne__, own)}
    return answers | _answer(group), again


def _answer_one(case: str) -> tuple[Answers, Steps]:
    outcome: Reply = Passed()
    try:
        with _time_limit():
            _attempt(case, Channel())
    except Skip as skip:
        outcome = Skipped(str(skip))
    return {case: outcome}, {}


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """End the process if the enclosed code hangs."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_SECONDS_EACH)
    try:
        yield
    finally:
        signal.alarm(0)


def _in_a_fork(work: Callable[[], tuple[Answers, Steps]]) -> tuple[Answers, Steps]:
    """Call a function in a fork with a folder of its own. If it raises or crashes, give nothing."""
    with tempfile.TemporaryFile() as file:
        if not (child := os.fork()):
            status, pid = 1, os.getpid()
            try:
                guard.move_to_new_folder()
                found = work()
                if pid == os.getpid():  # A module that forks must not answer twice.
                    os.write(file.fileno(), pickle.dumps(found))
                    status = 0
            finally:
                os._exit(status)
        failed = os.waitpid(child, 0)[1]
        file.seek(0)
        return ({}, {}) if failed or not file.peek(1) else pickle.load(file)
