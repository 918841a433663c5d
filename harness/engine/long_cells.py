"""Show the stage of each cell that runs for long, such as that of a real model.

A worker answers the controller only once an attempt has ended. So until then it keeps the stage in
a file of the command's scratch folder, which the controller reads.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.probe.protocol import Began, Glimpsed, RunPack
from harness.progress import Progress

LONG_SECONDS = 10
_POLL_SECONDS = 0.5


class StageFile:
    """The file that names one attempt's stage, once the attempt has turned out to be long."""

    def __init__(self, job: Job) -> None:
        self._job, self._stage = job, ""
        self._path: Path | None = None

    def update(self, child: int, seconds: float, ending: Ending) -> None:
        """Write the stage of the process `child`, which has run for `seconds`, if that is new."""
        job = self._job
        # A listing has no flow and shows itself. Packs are many, and none stands for one cell.
        if seconds < LONG_SECONDS or not job.cell.flow or isinstance(job.request, RunPack):
            return
        told = (each for each in reversed(ending.replies) if isinstance(each, Began | Glimpsed))
        if (latest := next(told, None)) and latest.stage != self._stage:
            self._stage = latest.stage
            self._path = Path(job.server.address).with_name(f"stage-{child}")
            with contextlib.suppress(OSError):  # A full disk is for the attempt to report.
                draft = self._path.with_name(f"next-stage-{child}")
                draft.write_text(f"{job.cell}: {latest.stage}", "utf-8", "replace")
                draft.replace(self._path)

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


@contextlib.contextmanager
def showing(scratch: Path, progress: Progress) -> Iterator[None]:
    """Show the stage of each long attempt on this machine as a task, from a thread."""
    ended = threading.Event()

    def follow() -> None:
        shown: dict[str, contextlib.ExitStack] = {}
        while shown or not ended.is_set():
            lines = set() if ended.wait(_POLL_SECONDS) else _stages(scratch)
            for line in shown.keys() - lines:
                shown.pop(line).close()
            for line in sorted(lines - shown.keys()):
                shown[line] = contextlib.ExitStack()
                shown[line].enter_context(progress.task(line))

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _stages(scratch: Path) -> set[str]:
    """Read the stages of the attempts that still run. A worker that was killed leaves its file."""
    lines = set()
    for path in scratch.glob("stage-*"):
        with contextlib.suppress(OSError):  # The attempt has just ended.
            if psutil.pid_exists(int(path.name.removeprefix("stage-"))):
                lines.add(path.read_text("utf-8"))
    return lines
