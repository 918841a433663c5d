"""Types for case ids and signatures, which records hold as text."""

from typing import NamedTuple

BUDGET, DRIFT = "budget", "drift"
"""These stand for the stage in the signature of a regression that is no failure of the cell."""


class CaseId(NamedTuple):
    """A case's id, written `suite::name`. A repository's test has pytest's node id as its name."""

    suite: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "CaseId":
        suite, _, name = text.partition("::")
        return cls(suite, name)

    def __str__(self) -> str:
        return f"{self.suite}::{self.name}"

    @property
    def file(self) -> str:
        """The file or folder of a repository's test, which is its node id up to the first `::`."""
        return self.name.partition("::")[0]

    def holds(self, case: str) -> bool:
        """Say whether this is a file or a folder of tests, and `case` lies in it."""
        return case.startswith((f"{self}::", f"{self}/"))


class Signature(NamedTuple):
    """The coarse name of a failure, written `stage: kind [operator] [code]`."""

    stage: str
    words: tuple[str, ...]

    @classmethod
    def parse(cls, text: str | None) -> "Signature":
        stage, _, rest = (text or "").partition(": ")
        return cls(stage, tuple(rest.split()))

    @classmethod
    def spell(cls, stage: str, *words: str) -> str:
        """Write a signature as text, from its stage and its words."""
        return " ".join([f"{stage}:", *words])

    @property
    def operator(self) -> str | None:
        """The operator that follows the kind, such as `aten.unfold`."""
        return next((word for word in self.words[1:2] if "." in word), None)

    @property
    def measure(self) -> str | None:
        """The measure that went over its budget."""
        return " ".join(self.words) if self.stage == BUDGET else None

    @property
    def is_drift(self) -> bool:
        return self.stage == DRIFT
