"""Which pass is guilty, given what each did to its graph."""

import pytest

from harness.probe.passes.guilt import MOST_LINES, GraphChange, Pass, changed_lines, find_guilt

STATES = {"+": "right", "-": "wrong", "?": "unknown"}


def changes(story):
    """`B-` is a graph that B left wrong, `b-` one that came to B wrong. A digit is a partition."""
    return [
        GraphChange(int(graph or 0), Pass(name.upper(), "f.py"), name.isupper(), STATES[state])
        for name, state, graph in ((word[0], word[1], word[2:]) for word in story.split())
    ]


@pytest.mark.parametrize(
    ("story", "raised", "expected"),
    [
        ("a+ A+ B- C- D?", None, ("wrong", "B")),
        ("a+ A- B+ C+", None, ("right", None)),
        ("a+ A- B+ C-", None, ("wrong", "C")),
        ("a+ A? B+", None, ("right", None)),
        ("a+ A+ b- B-", None, ("outside", "B")),
        ("a+ A? B-", None, ("unknown", "A")),
        ("a+ A+ B?", None, ("unknown", "B")),
        ("a+ b+1 B-1 c+2 C+2 D+", None, ("wrong", "B")),
        ("a+ b+1 B?1 D-", None, ("wrong", "D")),
        ("a+ A+ B-", "B", ("raised", "B")),
        ("a+ A- B-", "B", ("wrong", "A")),
        ("a+ A?", "B", ("raised", "B")),
    ],
)
def test_the_first_change_that_lasts_is_guilty(story, raised, expected):
    found = find_guilt(changes(story), raised and Pass(raised, "f.py"), 5)
    assert (found.finding, found.name) == expected


def test_a_new_node_does_not_show_the_nodes_that_it_renumbers():
    before, after = "%0 = input\n%1 = tanh(%0)", "%0 = input\n%1 = neg(%0)\n%2 = tanh(%1)"
    assert changed_lines(before, after) == ["+ %1 = neg(%0)"]


def test_swapped_operands_show():
    assert changed_lines("%2 = sub(%0, %1)", "%2 = sub(%1, %0)")[1] == "+ %2 = sub(%1, %0)"


def test_a_large_change_is_cut_short():
    lines = changed_lines("a\n" * 50, "b\n" * 50)
    assert (len(lines), lines[-1]) == (MOST_LINES, "... and 89 more lines")
