"""Spread jobs over hosts, through the ssh gateways of pytest-xdist."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pytest

from harness.credentials import redact
from harness.engine.attempt import Job, lost
from harness.engine.batch import Batch
from harness.engine.hosts.connections import Hosts, Link
from harness.engine.prepare import ListedPin
from harness.results.record import CellId, Result

# A cell that takes its worker down with it must not go on to take down every host.
_MOST_LOSSES = 2
_MOST_IDLE_BATCHES = 2


def spread(
    fleet: Hosts,
    pins: Mapping[str, ListedPin],
    jobs: Sequence[Job],
    workers: int,
    on_result: Callable[[Result], None],
) -> None:
    """Hand what is left to the hosts that are left, for as long as that gets anywhere.

    xdist would replace a lost worker on the same host, and give up on all if it cannot.
    """

    def repeat(job: Job) -> int:
        live = pins[job.cell.pin].live
        assert live is not None
        return job.server.hash_seed - live.server.hash_seed

    def without_dangerous(jobs: Iterable[Job]) -> Iterator[Job]:
        for job in jobs:
            if fleet.losses[job.cell] < _MOST_LOSSES:
                yield job
            else:
                on_result(lost(job.cell, "its worker was lost twice while running this cell"))

    fleet.build(pins)
    left, idle, why = list(without_dangerous(jobs)), 0, ""
    while left and fleet.links and idle < _MOST_IDLE_BATCHES:
        fleet.batch([(job.cell, repeat(job)) for job in left], workers)
        if not (links := list(fleet.links)):
            break
        batch = _HostBatch(fleet, links, left, workers, on_result)
        batch.run(batch.gateways, restarts=0)
        fleet.losses.update(batch.cut_short)
        if batch.pending:
            fleet.call_roll()
        if (link := batch.unreachable) and link in fleet.links:
            fleet.drop(link, f"a worker could not start: {batch.trouble}")
        idle += len(batch.pending) == len(left) and links == fleet.links
        why = batch.trouble
        left = list(without_dangerous([left[number] for number in sorted(batch.pending)]))
    for job in left:
        reason = why if fleet.links else "; ".join(fleet.notes)
        on_result(lost(job.cell, f"no host could run this cell: {reason}", "no host"))


class _HostBatch(Batch):
    """It ends soon after any worker does. `cut_short` are the cells that lost their worker."""

    def __init__(
        self,
        fleet: Hosts,
        links: Sequence[Link],
        jobs: Sequence[Job],
        workers: int,
        on_result: Callable[[Result], None],
    ) -> None:
        super().__init__(jobs, on_result)
        self._fleet = fleet
        self.cut_short: set[CellId] = set()
        # In turns, so that a few jobs go to several hosts.
        self._seats = [
            (link, seat) for seat in range(workers) for link in links if seat < link.workers
        ][: len(jobs)]
        self.gateways = [
            f"id={number}//{link.host.gateway()}//chdir={link.about.mirror}"
            for number, (link, _) in enumerate(self._seats)
        ]
        self._started = 0

    @property
    def unreachable(self) -> Link | None:
        """Workers start in order, and the first that cannot ends the batch."""
        return self._seats[self._started][0] if self._started < len(self._seats) else None

    def received(self, number: int, report: Any, answer: str | None) -> None:
        if report.when == "???":  # xdist's word for a worker that died.
            self.cut_short.add(self._jobs[number].cell)
            return
        link = self._seats[int(report.node.gateway.id)][0]
        super().received(number, report, answer and link.as_here(answer))
        self._fleet.done(number)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, config: pytest.Config) -> None:
        manager: Any = config.pluginmanager.get_plugin("dsession")
        # xdist would copy our pytest to each host, which has one with the harness.
        manager.nodemanager.roots = []
        # It closes its gateways only if all of them have opened.
        config.add_cleanup(manager.nodemanager.teardown_nodes)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        link, seat = self._seats[int(node.gateway.id)]
        node.workerinput |= {
            "jobs": link.jobs,
            "stop_file": f"{link.about.mirror}/.stop",
            "name": f"{link.host.name}/gw{seat}",
            "variables": link.host.environment(),
            "mainargv": ["harness"],  # One host's settings are none of another's business.
        }
        self._started += 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, error: object) -> None:
        if error:
            self.trouble = redact(str(error))[-1000:]

    @pytest.hookimpl
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist raises a subclass when a worker was interrupted, as one is whose agent has gone.
        if excinfo.type is KeyboardInterrupt:
            self._raised = KeyboardInterrupt()
            for link in self._fleet.links:
                link.close()
