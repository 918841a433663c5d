"""Keep fork servers ready for a batch of jobs."""

import contextlib
from collections import Counter
from collections.abc import Sequence

from harness.engine.jobs import Job
from harness.engine.servers import Leases, Server
from harness.errors import MachineError

KEPT_SERVERS = 2


class ServerPool:
    """Holds the server in use and the next, so that no core idles while one imports."""

    def __init__(self, jobs: Sequence[Job], leases: Leases, workers: int) -> None:
        self._jobs, self._leases, self._ahead = jobs, leases, min(workers, KEPT_SERVERS)
        self._left = Counter(job.server for job in jobs)
        self._warmed: set[Server] = set()
        self._look_ahead()

    def done(self, number: int) -> None:
        """Job `number` has its result."""
        server = self._jobs[number].server
        self._left[server] -= 1
        if not self._left[server]:
            del self._left[server]
            self._look_ahead()

    def _look_ahead(self) -> None:
        wanted = list(self._left)[: self._ahead]
        # A later batch may need again the servers that this one has finished with.
        self._leases.keep_only(list(dict.fromkeys([*wanted, *self._leases.servers]))[:KEPT_SERVERS])
        for server in [server for server in wanted if server not in self._warmed]:
            self._warmed.add(server)
            with contextlib.suppress(MachineError, OSError):  # Its cells will say so.
                for steps in dict.fromkeys(job.steps for job in self._jobs if job.server == server):
                    self._leases.get(server).warm(steps)
