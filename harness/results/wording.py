"""Wording that several commands share: counts, and what the search for a guilty pass found."""

from collections.abc import Mapping

from harness.results.record import Outcome, Result


def plural(number: int, one: str, many: str | None = None) -> str:
    """Write a number with its noun, as in "1 cell" or "2,000 cells"."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def counted(counts: Mapping[str, int]) -> str:
    """Write counts as in "3 passed, 1 skipped". Those that are zero are left out."""
    return ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)


def why_not_run(result: Result) -> str:
    """Say why a lowered cell's program was not run."""
    if result.missing_backends:
        return f"the runtime lacks {' and '.join(result.missing_backends)}"
    return "the flow does not run its programs"


def lowered_sentence(result: Result) -> str | None:
    """Say what a lowered cell shows and what it does not. Any other cell gives None."""
    if result.outcome is not Outcome.LOWERED:
        return None
    return f"the program was written, but no answer was compared: {why_not_run(result)}"


def guilty_pass_sentence(result: Result) -> str | None:
    """Say which compiler pass made a cell fail, or why none could be named."""
    if (seen := result.passes_watched) is None:
        shared = result.culprit_pass
        return shared and f"the pass {shared} was found guilty in another cell of this cause"
    which, count = f"{seen.name} ({seen.file})", plural(seen.count, "pass", "passes")
    match seen.finding:
        case "wrong":
            unseen = "" if seen.lines else ", which changed only weights or the metadata of nodes"
            return f"the graph is wrong after the pass {which}{unseen}"
        case "raised":
            return f"raised in the pass {which}"
        case "outside":
            return f"the graph goes wrong outside any pass, before {which}"
        case "right" if result.stage == "compare":
            return (
                f"no guilty pass: every graph is right through {count}, so "
                "the fault is in the emitter, the delegate or the runtime"
            )
        case "right":
            return f"no guilty pass: none of {count} raised, and the graph is correct after each"
        case "unknown":
            return f"no guilty pass was found: eager cannot run the graph at {which}"
        case "out of time":
            return "no guilty pass was found: checking the graph after each pass took too long"
    return "no guilty pass was found: the cell did not fail again when its passes were checked"


def guilty_pass_diff(result: Result) -> list[str]:
    """Give the lines of the graph that a cell's guilty pass changed."""
    return result.passes_watched.lines if result.passes_watched else []
