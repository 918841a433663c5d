"""The worker's side of watching a change: what a child is to watch for, and what it ran.

The attempts of a command share a file of the points that one of them has seen, which the others
then skip. Each attempt says which points it skipped, so that no answer rests on the order.
"""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.probe import protocol, reach
from harness.probe.protocol import Order, Passed, Ran

# Neither timed attempts nor imports are among these: an import tests nothing that a change does.
_WATCHED = (
    protocol.RunCase,
    protocol.RunPack,
    protocol.RunTest,
    protocol.RunShipped,
    protocol.ReplayFile,
)
_ALL = -1


def watched(job: Job, order: Order, run: Callable[[Order], Ending]) -> Ending:
    """Run a job's order. If its server watches a change, add a `Ran` to its replies."""
    points = dict(job.server.variables).get(reach.VARIABLE)
    if not points or not isinstance(job.request, _WATCHED):
        return run(order)
    seen = Path(f"{points}.seen")
    skipped = _read(seen)[reach.RAN] if job.skipped is None else job.skipped
    ending, told = _run(order, skipped, run)
    if ending.stopped == "timeout" and told[reach.TRACED]:  # Tracing may be what took the time.
        ending, told = _run(order, _ALL, run)
    ran, unwatched = told[reach.RAN], told[reach.UNWATCHED] & ~told[reach.RAN]
    all_passed = all(Passed() in own for own in (ending.replies, *ending.members.values()))
    if all_passed and ran & ~skipped:
        with seen.open("a") as file:
            file.write(f"{reach.RAN} {ran:x}\n")
    members = list(ending.members) if ran else []
    ending.replies.append(Ran(Path(points).name, f"{ran:x}", f"{unwatched:x}", members))
    return ending


def _run(
    order: Order, skipped: int, run: Callable[[Order], Ending]
) -> tuple[Ending, dict[str, int]]:
    file = Path(f"{order.workdir}.ran")
    try:
        return run(dataclasses.replace(order, ran_file=str(file), skipped=skipped)), _read(file)
    finally:
        file.unlink(missing_ok=True)


def _read(file: Path) -> dict[str, int]:
    """Read the points that follow each word in a file. Its last line may not be whole yet."""
    found: dict[str, int] = defaultdict(int)
    with contextlib.suppress(FileNotFoundError):
        for word, points in map(str.split, file.read_text().split("\n")[:-1]):
            found[word] |= int(points, 16)
    return found
