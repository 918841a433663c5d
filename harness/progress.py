"""How long work says what it is doing. This base says nothing; the command line has its own."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    """How far the attempts have got. `seconds_left` is for the whole run, once it can be told."""

    doing: str
    done: int
    total: int
    found: str = ""
    place: str = ""
    seconds_left: float | None = None


class Progress:
    """May be called from several threads."""

    @contextlib.contextmanager
    def task(self, description: str) -> Iterator[None]:
        """Something that takes a while, such as an install."""
        yield

    def say(self, line: str) -> None:
        """A line worth reading now."""

    @contextlib.contextmanager
    def counting(self, standing: Standing) -> Iterator[None]:
        """A batch of attempts, each of which calls `advance`."""
        yield

    def advance(self, standing: Standing) -> None:
        """One attempt has ended."""
