"""Load and run a file in a process that has no part in lowering it."""

from __future__ import annotations

import io
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from typing import Any

from harness.probe.authoring.calls import Outputs, Runner
from harness.probe.failure import Relayed, describe
from harness.probe.protocol import Failed


class FreshProcess:
    """A forked process that loads a program and runs it. Create it before the export.

    As a fork, it has the operators that the suite registered.
    An error over there is raised here as it was described, and a crash ends this process too.
    """

    def __init__(self, load: Callable[[Any], Runner]) -> None:
        self._link, theirs = multiprocessing.Pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                self._link.close()
                _serve(theirs, load)
            finally:
                os._exit(1)
        theirs.close()

    def load(self, stored: Any) -> Runner:
        self._ask(stored)
        return lambda args, kwargs: self._ask(in_plain_containers((args, kwargs)))

    def _ask(self, question: Any) -> Any:
        try:
            _send(self._link, question)
            answer = _receive(self._link)
        except (EOFError, ConnectionError):
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            if status < 0:
                if -status != signal.SIGKILL:
                    signal.signal(-status, signal.SIG_DFL)
                signal.raise_signal(-status)
            os._exit(status)
        if isinstance(answer, Failed):
            raise Relayed(answer)
        return answer


def in_plain_containers(tree: Any) -> Any:
    """Give the same leaves in tuples, lists and dicts, since a suite's class may not pickle."""
    from torch.utils._pytree import tree_leaves

    leaves = tree_leaves(tree)
    if len(leaves) == 1 and leaves[0] is tree:
        return tree
    if isinstance(tree, Mapping):
        return {key: in_plain_containers(value) for key, value in tree.items()}
    inside = map(in_plain_containers, tree if isinstance(tree, (tuple, list)) else leaves)
    return list(inside) if isinstance(tree, list) else tuple(inside)


def _serve(link: Any, load: Callable[[Any], Runner]) -> None:
    runner = None
    while True:
        question, answer = _receive(link), None
        try:
            if runner is None:
                runner = load(question)
            else:
                answer = _call(runner, *question)
            _send(link, answer)
        except Exception as error:
            _send(link, describe(error))


def _call(runner: Runner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outputs:
    import torch
    from torch.utils._pytree import tree_leaves

    with torch.no_grad():
        returned = runner(args, kwargs)
    # The inputs are copies here, so any write to them has to be sent back.
    inputs = dict(enumerate(tree_leaves((args, kwargs)))) | returned.mutated
    return Outputs(in_plain_containers(returned.values), inputs, returned.buffers)


def _send(link: Any, value: Any) -> None:
    import torch

    data = io.BytesIO()
    torch.save(value, data)
    link.send_bytes(data.getbuffer())


def _receive(link: Any) -> Any:
    import torch

    return torch.load(io.BytesIO(link.recv_bytes()), weights_only=False)
