"""What a search found, for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from harness.report.text import first_line, printable
from harness.results.assess import plural
from harness.results.bisection import Bisection, CommitRecord, Step
from harness.results.budgets import spelt

_MOST_FILES, _MOST_NATIVE = 20, 20


def summary(found: Bisection, everything: bool = False) -> RenderableType:
    sections = [
        list(_cell(found)),
        list(_steps(found, everything)),
        list(_candidates(found, everything)),
        [_line(f"note: {note}", "yellow") for note in found.notes],
        [_line(found.headline, "bold green" if found.first_changed else "bold yellow")],
    ]
    return Group(*(line for section in sections if section for line in (Text(), *section)))


def _line(text: str, style: str = "") -> Text:
    """A commit's subject never passes through markup."""
    return Text(printable(text), style=style)


def _cell(found: Bisection) -> Iterator[Text]:
    yield _line(f"{found.case} ({found.flow}) on pin {found.pin}", "bold")
    if found.measure:
        yield _line(f"  measure: {found.measure}")
    elif found.signature:
        yield _line(f"  signature: {found.signature}")
    if found.releases:
        yield _line(f"  changes between {found.package} {' and '.join(found.releases)}")
    if found.merge_base:
        yield _line(f"  merge base: {found.merge_base[:10]}")
    sides = (("before", found.before), ("after", found.after))
    for label, step in ((label, step) for label, step in sides if step):
        yield _line(f"  {label if found.change else 'end'}: {_step(step, found.measure)}")
        if step.message:
            yield _line(f"    {first_line(step.message)}", "dim")


def _steps(found: Bisection, everything: bool) -> Iterator[Text]:
    skipped = [step for step in found.steps if step.side == "skipped"]
    resumed = sum(step.resumed for step in found.steps)
    counts = {"skipped": len(skipped), "from an interrupted search": resumed}
    counts["with a pass from the cache"] = sum(step.cached > 0 for step in found.steps)
    extras = "".join(f", {number} {what}" for what, number in counts.items() if number)
    yield _line(f"{plural(len(found.steps), 'step')} in {found.seconds:.0f} s{extras}")
    for step in found.steps if everything else skipped:
        yield _line(f"  {step.side:7} {_step(step, found.measure)}")
        if step.reason:
            detail = f": {first_line(step.message)}" if step.outcome == "error" else ""
            yield _line(f"          {step.reason}{detail}", "dim")
            if step.binaries == "build" and step.outcome == "error":
                for error in (step.message or "").splitlines()[1:2]:
                    yield _line(f"          {error}", "dim")


def _step(step: Step, measure: str | None) -> str:
    name = step.revision
    if step.binaries:
        name = f"{name[:10]} {'built' if step.binaries == 'build' else f'over {step.binaries}'}"
    count = plural(step.attempts, "attempt")
    if 0 < step.failures < step.attempts:
        count = f"{step.failures} of {count}"
    if step.cached:
        count += f", {step.cached} from the cache"
    what = [step.signature or step.outcome]
    if measure and step.measured is not None:
        what = [spelt(measure, step.measured), *filter(None, [step.signature])]
    return f"{name}: {', '.join(what)} ({count})"


def _candidates(found: Bisection, everything: bool) -> Iterator[Text]:
    if found.first_changed and found.commits:
        yield from _commit(found.commits[0], everything)
    elif found.candidates and not found.first_changed:
        yield _line("candidates:")
        most = None if everything or not found.native else _MOST_NATIVE
        for commit in found.commits[:most]:
            yield _line(f"  {commit.hash[:10]} {first_line(commit.subject, 100)}")
            if commit.reason:
                yield _line(f"             {first_line(commit.reason, 300)}", "dim")
        yield from _more(len(found.commits), most)
        if not found.commits:
            yield from _some(found.candidates, most)


def _commit(commit: CommitRecord, everything: bool) -> Iterator[Text]:
    yield _line(f"commit {commit.hash}", "bold")
    yield _line(f"  {commit.subject}")
    if commit.pull_request:
        yield _line(f"  pull request #{commit.pull_request}")
    paths = [first_line(path, 500) for path in commit.files]
    yield from _some(paths, None if everything else _MOST_FILES)


def _some(lines: list[str], most: int | None) -> Iterator[Text]:
    yield from (_line(f"  {line}") for line in lines[:most])
    yield from _more(len(lines), most)


def _more(count: int, most: int | None) -> Iterator[Text]:
    if most and count > most:
        yield _line(f"  and {count - most:,} more (--verbose shows all)", "dim")
