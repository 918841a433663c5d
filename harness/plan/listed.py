"""A pin that has been set up, and the cases that it has."""

from dataclasses import dataclass, field

from harness import files
from harness.envs.builder import Environment
from harness.pins.model import Pin
from harness.plan.repo_tests import Collection
from harness.plan.suites import Suite
from harness.results.record import PinRecord, Result


@dataclass(frozen=True)
class ListedPin:
    """Without an `environment`, `record.error` says why. A suite is in `cases` or in `unlisted`."""

    name: str
    record: PinRecord
    environment: Environment | None = None
    cases: dict[Suite, list[str]] = field(default_factory=dict)
    unlisted: dict[Suite, Result] = field(default_factory=dict)
    collections: dict[Suite, Collection] = field(default_factory=dict)  # Of repositories' tests.
    definition: Pin | None = None
    flows: dict[str, list[str]] = field(default_factory=dict)  # Of the cases that name their own.

    @property
    def content(self) -> str:
        """A hash of what the pin has installed."""
        return files.key(self.environment and self.environment.key, self.record.packages)
