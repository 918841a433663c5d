"""One process, one job.

A job names a `module:function` that takes the job and the channel. It has passed when that returns.
"""

from __future__ import annotations

import contextlib
import faulthandler
import importlib
import os
import resource
import sys
import tempfile
from typing import NoReturn

from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.failure import describe


def main(channel_fd: int) -> NoReturn:
    channel = Channel(channel_fd)
    job = channel.job()
    if job is None:
        os._exit(0)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    status = 0
    try:
        os.chdir(job["workdir"])
        tempfile.tempdir = os.environ["TMPDIR"] = job["workdir"]
        module, _, function = job["function"].partition(":")
        getattr(importlib.import_module(module), function)(job, channel)
    except Skip as skip:
        channel.send(outcome="skipped", message=str(skip))
    except SystemExit as stop:
        # No outcome is sent: the supervisor reports a child that left early as crashed.
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        print(f"SystemExit: {stop.code}", file=sys.stderr)
    except BaseException as error:
        channel.send(**describe(error))
    else:
        channel.send(outcome="passed")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):  # A case may have closed or replaced it.
            stream.flush()
    os._exit(status)
