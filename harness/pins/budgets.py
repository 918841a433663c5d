"""Read the `[budgets]` table of pins.toml."""

import difflib
import math
import re

from harness.probe.measures import BUILT_IN, LESS_IS_WORSE, PERCENTAGE, UNREACHED
from harness.tables import Value

# A flow may measure anything, so a name is refused only where it is nearly a built-in one.
_MISSPELT = 0.85
_KNOWN = (*BUILT_IN, UNREACHED)


def parse_budgets(table: Value) -> dict[str, float | str]:
    """Read each measure's limit from `[budgets]`: a number in its own unit, or a percentage."""
    return {_name(name, value): _limit(name, value) for name, value in table.table().items()}


def misnamed(name: str) -> str | None:
    """Give the reason why `name` cannot be the name of a measure, or None if it can."""
    if not name or not name.isprintable() or name != " ".join(name.split()):
        return "this is not the name of a measure; write one such as program_size"
    nearest = difflib.get_close_matches(name.lower(), _KNOWN, n=1, cutoff=_MISSPELT)
    if nearest and not any(known in name for known in _KNOWN):
        return f"unknown measure {name!r}; did you mean {nearest[0]!r}?"
    return None


def _name(name: str, value: Value) -> str:
    if problem := misnamed(name):
        value.fail(f": {problem}")
    return name


def _limit(name: str, value: Value) -> float | str:
    limit = "".join(value.raw.split()) if isinstance(value.raw, str) else value.raw
    if isinstance(limit, str) and re.search(PERCENTAGE, limit):
        amount = float(limit[:-1])
    elif isinstance(limit, int | float) and not isinstance(limit, bool) and abs(limit) < 2**63:
        amount = limit
    else:
        value.fail(f'is {value.shown}; write a percentage such as "5%", or a number without quotes')
    if name in LESS_IS_WORSE and amount > 0:
        value.fail(f"is {value.shown}, but less is worse here; write how far it may fall, e.g. -3")
    if name in _KNOWN and name not in LESS_IS_WORSE and math.copysign(1, amount) < 0:
        value.fail(f"is {value.shown}, but more is worse here; leave out the minus sign")
    return limit if isinstance(limit, str) else amount
