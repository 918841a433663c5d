"""End a block of work when its time is up, wherever that work has got to."""

import signal
from types import FrameType, TracebackType


class TimeLimit:
    """The limit arrives as Ctrl-C does, which the engine answers by ending all its attempts.

    The block then ends without an error. It must run in the main thread.
    """

    def __init__(self) -> None:
        self.reached = False

    def __enter__(self) -> "TimeLimit":
        self._earlier = signal.signal(signal.SIGALRM, self._interrupt)
        return self

    def end_in(self, seconds: float) -> None:
        # 0 would turn the timer off, and the system refuses one of centuries.
        signal.setitimer(signal.ITIMER_REAL, min(max(seconds, 0.001), 10**8))

    def __exit__(
        self, kind: type[BaseException] | None, _: object, traceback: TracebackType | None
    ) -> bool:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self._earlier)
        return self.reached and kind is KeyboardInterrupt

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self.reached = True
        raise KeyboardInterrupt
