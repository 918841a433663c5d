"""Counts in words."""

from collections.abc import Mapping

from harness.results.record import Result


def plural(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def counted(counts: Mapping[str, int]) -> str:
    """Write counts as in "3 passed, 1 skipped". Those that are zero are left out."""
    return ", ".join(f"{number:,} {what}" for what, number in counts.items() if number)


def guilty_pass_sentence(result: Result) -> str | None:
    if (seen := result.passes_watched) is None:
        shared = result.culprit_pass
        return shared and f"the pass {shared} was found guilty in another cell of this cause"
    which, count = f"{seen.name} ({seen.file})", f"{seen.count:,} pass{'es' * (seen.count != 1)}"
    match seen.finding:
        case "wrong":
            unseen = "" if seen.lines else ", which changed only weights or notes on nodes"
            return f"the graph is wrong after the pass {which}{unseen}"
        case "raised":
            return f"raised in the pass {which}"
        case "outside":
            return f"the graph goes wrong outside any pass, before {which}"
        case "right" if result.stage == "compare":
            return (
                f"every graph is right, through {count}: "
                "the fault is in the emitter, the delegate or the runtime"
            )
        case "right":
            return f"no pass raised, and every graph is right, through {count}"
        case "unknown":
            return f"no pass can be named, because eager cannot run the graph at {which}"
        case "out of time":
            return "no pass can be named, because watching them took too long"
    return "no pass can be named, because the failure did not come again while they were watched"


def guilty_pass_diff(result: Result) -> list[str]:
    return result.passes_watched.lines if result.passes_watched else []
