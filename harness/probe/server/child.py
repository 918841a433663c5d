"""A child: one process that carries out one order."""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import resource
import sys
import tempfile
from typing import NoReturn

from harness.probe import reach
from harness.probe.authoring.cases import Skip, Unsuited
from harness.probe.channel import SocketChannel
from harness.probe.failure import describe
from harness.probe.protocol import Passed, Reply, Skipped
from harness.probe.server import warm_up


def main(channel_fd: int) -> NoReturn:
    """Read one order from the channel, carry it out, send its outcome, and exit."""
    channel = SocketChannel(channel_fd)
    order = channel.order()
    if order is None:
        os._exit(0)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    reach.begin_attempt(order.ran_file, order.skipped)
    for step in order.warm_up:
        with contextlib.suppress(Exception):  # The cell will meet that fault at its own stage.
            warm_up.take(step)
    status = 0
    outcome: Reply | None = None
    try:
        os.chdir(order.workdir)
        tempfile.tempdir = os.environ["TMPDIR"] = order.workdir
        module, _, function = f"harness.probe.{order.request.function}".partition(":")
        getattr(importlib.import_module(module), function)(order.request, channel)
    except Skip as skip:
        outcome = Skipped(str(skip), skip.expected_to_fail, isinstance(skip, Unsuited))
    except SystemExit as stop:
        # No outcome is sent: the supervisor reports a child that left early as crashed.
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        print(f"SystemExit: {stop.code}", file=sys.stderr)
    except BaseException as error:
        outcome = describe(error)
    else:
        outcome = Passed()
    if outcome:
        channel.send(outcome)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # A case may have closed or replaced it.
            stream.flush()
    os._exit(status)
