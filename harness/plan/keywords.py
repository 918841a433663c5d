"""Parse `-k` expressions, which select cases by their ids."""

import re
from collections.abc import Callable, Container

from harness.errors import InputError


def selector(expression: str | None, cases: Container[str] = ()) -> Callable[[str], bool]:
    """Turn a `-k` expression into a function that says whether a case's id is selected.

    The expression is whole ids joined by `or`, or parts of ids joined as in pytest by and, or and
    not. The whole id of one of `cases` selects only that case, though it may be a part of other
    ids.
    """
    if expression is None:
        return lambda case: True
    if expression in cases:
        return expression.__eq__
    terms = terms_of(expression)
    whole = {term for term in terms if term in cases}
    if any("(" in term for term in set(terms) - whole):  # An `or` may be inside brackets.
        whole = set()
    try:
        rest = _parse([term for term in terms if term not in whole] if whole else [expression])
    except InputError:
        if "::" not in expression:
            raise
        whole = {expression, *(term for term in terms if "::" in term)}  # Ids hold any character.
        rest = _parse([term for term in terms if term not in whole and " " not in term])
    return lambda case: case in whole or rest(case)


def terms_of(expression: str | None) -> list[str]:
    """Split a `-k` expression at each `or`, and give the distinct parts."""
    return (
        list(dict.fromkeys(re.split(r"\s+or\s+", expression.strip())))
        if expression is not None
        else []
    )


def _parse(terms: list[str]) -> Callable[[str], bool]:
    if not terms:
        return lambda case: False
    from _pytest.mark.expression import Expression

    text = " or ".join(terms)
    try:
        parsed = Expression.compile(text)
    except (SyntaxError, RecursionError) as error:
        raise InputError(f"-k {text!r}: {getattr(error, 'msg', 'too deep')}") from None
    return lambda case: parsed.evaluate(lambda part, /, **_: part.lower() in case.lower())
