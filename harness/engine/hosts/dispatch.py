"""Run tasks on the hosts, through the ssh gateways of pytest-xdist."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import execnet
import pytest

from harness.credentials import redact
from harness.engine.hosts.connections import Hosts, Link
from harness.engine.hosts.upload import choose_upload, copy_own_code
from harness.engine.jobs import Task
from harness.engine.scheduler import XdistRun, lose
from harness.engine.session import Receive, Session
from harness.pins.model import Pin
from harness.plan.cells import ListedPin
from harness.results.record import CellId

# A cell that takes its worker down with it must not go on to take down every host.
_MOST_LOSSES = 2
_MOST_IDLE_BATCHES = 2
_CLOSING_SECONDS = 10


@contextlib.contextmanager
def on_hosts(session: Session, pins: Sequence[Pin]) -> Iterator[tuple[Session, Hosts]]:
    """Reach the hosts and send them the project. Give a session whose cells run there."""
    upload = choose_upload(session, pins, copy_own_code(session, pins))
    options, group = session.options, execnet.Group()
    with contextlib.ExitStack() as stack:
        stack.callback(group.terminate, _CLOSING_SECONDS)
        hosts = Hosts(session, group)
        for link in hosts.links:
            stack.callback(link.close)
            with session.progress.task(f"{link.host.name}: sending the suites"):
                link.deliver(upload)
                link.send("watch", session.watch)
        # A result holds for the machine that measured it, so ours are neither read nor written.
        workers = max(link.workers for link in hosts.links)
        options = replace(options, workers=workers, cache=False)
        yield replace(session, options=options, on_hosts=partial(_dispatch, session, hosts)), hosts


def _dispatch(
    session: Session,
    hosts: Hosts,
    pins: Mapping[str, ListedPin],
    tasks: Sequence[Task],
    workers: int,
    receive: Receive,
) -> None:
    """Hand the remaining tasks to the remaining hosts, for as long as that makes progress.

    xdist would replace a lost worker on the same host, and give up on all if it cannot.
    """

    def without_dangerous(tasks: Iterable[Task]) -> Iterator[Task]:
        for task in tasks:
            if hosts.losses[task[0].cell] < _MOST_LOSSES:
                yield task
            else:
                receive(task, lose(task, "its worker was lost twice while running this cell"))

    session.leases.keep_only([])
    hosts.build(pins)
    left, idle, why = list(without_dangerous(tasks)), 0, ""
    while left and hosts.links and idle < _MOST_IDLE_BATCHES:
        hosts.batch(left, workers)
        if not (links := list(hosts.links)):
            break
        batch = _HostRun(links, left, workers, receive)
        batch.run(batch.gateways, restarts=0)
        if batch.stopped:
            return
        hosts.losses.update(batch.cut_short)
        if batch.pending:
            hosts.call_roll()
        if (link := batch.unreachable) and link in hosts.links:
            hosts.drop(link, f"a worker could not start: {batch.trouble}")
        idle += len(batch.pending) == len(left) and links == hosts.links
        why = batch.trouble
        left = list(without_dangerous([left[number] for number in sorted(batch.pending)]))
    for task in left:
        reason = why if hosts.links else "; ".join(hosts.notes)
        receive(task, lose(task, f"no host could run this cell: {reason}", "no host"))


class _HostRun(XdistRun):
    """A run on the hosts, which ends soon after any worker does, with its cell `cut_short`."""

    def __init__(
        self, links: Sequence[Link], tasks: Sequence[Task], workers: int, receive: Receive
    ) -> None:
        super().__init__(tasks, receive)
        self._links = links
        self.cut_short: set[CellId] = set()
        # In turns, so that a few tasks go to several hosts.
        self._seats = [
            (link, seat) for seat in range(workers) for link in links if seat < link.workers
        ][: len(tasks)]
        self.gateways = [
            f"id={number}//{link.host.gateway()}//chdir={link.about.mirror}"
            for number, (link, _) in enumerate(self._seats)
        ]
        self._started = 0

    @property
    def unreachable(self) -> Link | None:
        """The host of the first worker that could not start, since they start in order."""
        return self._seats[self._started][0] if self._started < len(self._seats) else None

    def received(self, number: int, report: Any, answer: str | None) -> None:
        if report.when == "???":  # xdist's word for a worker that died.
            self.cut_short.add(self._tasks[number][0].cell)
            return
        link = self._seats[int(report.node.gateway.id)][0]
        super().received(number, report, answer and link.as_here(answer))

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
            "tasks": link.tasks,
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
            for link in self._links:
                link.close()
