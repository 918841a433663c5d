"""Keep each finding as a suite file."""

import itertools
import re
from pathlib import Path

from msgspec import Struct

from harness import files
from harness.credentials import shareable
from harness.diagnose.hunt.faults import Failure
from harness.probe.programs.source import CASE, render
from harness.results.culprits import family, without_place


class Finding(Struct, frozen=True, kw_only=True):
    """A fault that a hunt found, and the suite file that shows it.

    `operators` counts those of the shrunk program. A finding that is not `confirmed` failed only
    once, because the hunt ended before its retries.
    """

    signature: str
    culprit: str | None
    flow: str
    case: str
    file: str
    operators: int
    confirmed: bool


class Hunt(Struct, kw_only=True):
    """The result of a hunt, as `hunt --json` writes it. `programs` counts those that were run.

    In the flows `only_lowered` no program ran, so no wrong answer could be found.
    """

    schema: int = 1
    seed: int = 0
    programs: int = 0
    findings: list[Finding] = []
    only_lowered: list[str] = []


def keep(failure: Failure, folder: Path) -> Finding:
    """Write a failure as a suite file in `folder`, and describe it as a finding."""
    result, operators = failure.result, failure.program.operators
    signature = result.signature or result.outcome.value
    # A crash leaves no process in which to search for a culprit, but shrinking has done the same.
    culprit = without_place(result.culprit) if result.culprit else " + ".join(operators) or None
    text = (
        f"# Found by `harness hunt` in the flow {result.flow}, on the pin {result.pin}.\n"
        f"# {signature}\n\n{render(failure.program, is_suite=True)}"
    )
    about = family(result.culprit).rpartition(".")[2] if result.culprit else "_".join(operators[:2])
    words = re.findall(r"[a-z0-9]+", f"{result.stage} {about}".lower())
    path = _write_new(folder, "_".join([*words, files.key(text)[:6]]), text)
    return Finding(
        signature=signature,
        culprit=culprit,
        flow=result.flow,
        case=f"{path.stem}::{CASE}",
        file=shareable(str(path)),
        operators=len(operators),
        confirmed=failure.confirmed,
    )


def _write_new(folder: Path, stem: str, text: str) -> Path:
    """Write text to a file named after `stem`, and give its path. No file is ever replaced.

    A file that already has this text, from an earlier hunt, is reused.
    """
    numbered = (f"{stem}_{number}" for number in itertools.count(2))
    for name in itertools.chain([stem], numbered):
        path = folder / f"{name}.py"
        if not path.exists() and not path.is_symlink():
            files.write(path, text)
            break
        if path.is_file() and path.read_bytes() == text.encode():
            break
    return path
