"""Lay out for a terminal what a bisect found."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from harness.report.terminal import line, paragraphs, some
from harness.report.text import first_line
from harness.results.bisection import Bisection, CommitRecord, Step, step_name
from harness.results.budgets import spelt
from harness.results.wording import plural

_MOST = 20  # Of a commit's files, and of the commits that may hold a change in native code.


def summary(found: Bisection, everything: bool = False) -> RenderableType:
    """Render a bisect's answer for a terminal. With `everything`, no list is cut short."""
    return paragraphs(
        _cell(found),
        _steps(found, everything),
        _candidates(found, everything),
        [line(f"note: {note}", "yellow") for note in found.notes],
        [line(found.headline, "bold green" if found.first_changed else "bold yellow")],
    )


def _cell(found: Bisection) -> Iterator[Text]:
    yield line(f"{found.case} ({found.flow}) on pin {found.pin}", "bold")
    if found.measure:
        yield line(f"  measure: {found.measure}")
    elif found.signature:
        yield line(f"  signature: {found.signature}")
    if found.releases:
        yield line(f"  changes between {found.package} {' and '.join(found.releases)}")
    if found.merge_base:
        yield line(f"  merge base: {found.merge_base[:10]}")
    sides = (("before", found.before), ("after", found.after))
    for label, step in ((label, step) for label, step in sides if step):
        yield line(f"  {label if found.change else 'end'}: {_step(step, found.measure)}")
        if step.message:
            yield line(f"    {first_line(step.message)}", "dim")


def _steps(found: Bisection, everything: bool) -> Iterator[Text]:
    skipped = [step for step in found.steps if step.side == "skipped"]
    resumed = sum(step.resumed for step in found.steps)
    counts = {"skipped": len(skipped), "from an interrupted search": resumed}
    counts["with a pass from the cache"] = sum(step.cached > 0 for step in found.steps)
    extras = "".join(f", {number} {what}" for what, number in counts.items() if number)
    yield line(f"{plural(len(found.steps), 'step')} in {found.seconds:.0f} s{extras}")
    for step in found.steps if everything else skipped:
        yield line(f"  {step.side:7} {_step(step, found.measure)}")
        if step.reason:
            detail = f": {first_line(step.message)}" if step.outcome == "error" else ""
            yield line(f"          {step.reason}{detail}", "dim")
            if step.binaries == "build" and step.outcome == "error":
                for error in (step.message or "").splitlines()[1:2]:
                    yield line(f"          {error}", "dim")


def _step(step: Step, measure: str | None) -> str:
    count = plural(step.attempts, "attempt")
    if 0 < step.failures < step.attempts:
        count = f"{step.failures} of {count}"
    if step.cached:
        count += f", {step.cached} from the cache"
    what = [step.signature or step.outcome]
    if measure and step.measured is not None:
        what = [spelt(measure, step.measured), *filter(None, [step.signature])]
    return f"{step_name(step.revision, step.binaries)}: {', '.join(what)} ({count})"


def _candidates(found: Bisection, everything: bool) -> Iterator[Text]:
    if found.first_changed and found.commits:
        yield from _commit(found.commits[0], everything)
    elif found.candidates and not found.first_changed:
        yield line("candidates:")
        lines = [
            line(f"  {commit.hash[:10]} {first_line(commit.subject, 100)}")
            + line(f"\n{'':13}{first_line(commit.reason, 300)}" if commit.reason else "", "dim")
            for commit in found.commits
        ] or [line(f"  {candidate}") for candidate in found.candidates]
        yield from some(lines, len(lines) if everything or not found.native else _MOST)


def _commit(commit: CommitRecord, everything: bool) -> Iterator[Text]:
    yield line(f"commit {commit.hash}", "bold")
    yield line(f"  {commit.subject}")
    if commit.pull_request:
        yield line(f"  pull request #{commit.pull_request}")
    paths = [line(f"  {first_line(path, 500)}") for path in commit.files]
    yield from some(paths, len(paths) if everything else _MOST)
