"""What a search found: the document that `bisect --json` writes. Fields may be added."""

from typing import Literal

from msgspec import Struct

from harness.results.record import SCHEMA, Outcome

Side = Literal["old", "new", "skipped"]
Circle = Literal["kernel", "delegate", "registration", "included", "binding"]


def step_name(revision: str, binaries: str | None) -> str:
    """Name a release by its version, and a commit by its short hash and the binaries under it."""
    if binaries is None:
        return revision
    return f"{revision[:10]} {'built' if binaries == 'build' else f'over {binaries}'}"


class Step(Struct, frozen=True, kw_only=True):
    """One release or commit that was tested, and which end it behaves like.

    `binaries` is the wheel under a commit's Python, or "build". `failures` counts the attempts
    that had the search's signature.
    """

    revision: str
    binaries: str | None = None
    side: Side
    outcome: Outcome
    signature: str | None = None
    message: str | None = None
    attempts: int
    failures: int = 0
    reason: str | None = None  # Why it was skipped.
    resumed: bool = False
    cached: int = 0  # The attempts that were passes from the result cache.
    measured: float | None = None  # The figure, in a search for a measure.


class CommitRecord(Struct, frozen=True, kw_only=True):
    """A commit that may hold the change. `suspect` means that it changes a kernel of the case.

    A candidate for a change in native code has a `reason`, and a `circle` if the cell runs it.
    """

    hash: str
    subject: str
    pull_request: int | None = None
    files: list[str] = []
    suspect: bool = False
    circle: Circle | None = None
    reason: str | None = None


class Bisection(Struct, frozen=True, kw_only=True):
    """The answer of a bisect: the release or commit that changed a cell, and the steps taken.

    `first_changed` is set only once it is confirmed against its predecessor. `commits` describes
    those `candidates` that are commits. `before` and `after` are the steps on either side of them.
    """

    schema: int = SCHEMA
    first_changed: str | None = None
    candidates: list[str] = []
    steps: list[Step] = []
    package: str
    pin: str
    old: str
    new: str
    case: str | None = None
    flow: str | None = None
    signature: str | None = None
    measure: str | None = None
    change: Literal["break", "fix"] | None = None
    releases: tuple[str, str] | None = None  # The neighbours between which the cell changes.
    native: bool = False
    merge_base: str | None = None
    commits: list[CommitRecord] = []
    before: Step | None = None
    after: Step | None = None
    notes: list[str] = []
    headline: str = ""
    seconds: float = 0.0
    exit_code: int = 3
