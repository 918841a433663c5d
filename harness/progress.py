"""The interface through which slow work reports its progress. `harness.cli.live` displays it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Standing:
    """The progress of a batch of attempts: how many are done, and what they have found.

    `seconds_left` is an estimate for the whole run, once there is one.
    """

    doing: str
    done: int
    total: int
    found: str = ""
    place: str = ""
    seconds_left: float | None = None


class Progress:
    """Receives progress reports, from any thread. This base class discards them."""

    @contextlib.contextmanager
    def task(self, description: str) -> Iterator[None]:
        """Show `description` while something slow, such as an install, goes on."""
        yield

    def say(self, line: str) -> None:
        """Show one line to the user now."""

    @contextlib.contextmanager
    def counting(self, standing: Standing) -> Iterator[None]:
        """Show a count of attempts while a batch of them runs. `advance` updates it."""
        yield

    def advance(self, standing: Standing) -> None:
        """Update the count, after an attempt has ended."""
