"""Two versions of a Python file, compared by their syntax trees."""

import pytest

from harness.probe.edits import MODULE, compare

SOURCE = '''\
"""A module."""
import os

TABLE = {"add": 1}
DERIVED = set(TABLE)

def plain(x, scale=1):
    """A function."""
    if x:
        x += 1
        x += 2
    return x * scale

def lookup(name):
    def inner():
        return name in DERIVED
    return inner()

class Visitor:
    target = "aten.add"

    @property
    def size(self):
        return 1

    @size.setter
    def size(self, value):
        self.value = value
'''


def edits(old, new):
    assert SOURCE.count(old) == 1
    found = compare(SOURCE.encode(), SOURCE.replace(old, new).encode())
    assert found.error is None
    return found.edits


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"""A function."""', '"""Another\n\n    text."""'),
        ('"""A module."""', "# No docstring."),
        ("x * scale", "(x*scale)  # Why."),
        ('{"add": 1}', "{\n    'add': 0x1,\n}"),
    ],
)
def test_comments_docstrings_and_formatting_do_not_count(old, new):
    assert edits(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("x += 2", "x += (\n            3)", {"plain": [(11, 12)]}),
        ("        x += 2", "    x += 2", {"plain": [(11, 11)]}),
        ("        x += 2\n", "", {"plain": [(10, 10)]}),
        ("scale=1", "scale=1.0", {"plain": []}),
        ("def plain", "@cache\ndef plain", {"plain": []}),
        ("name in", "name not in", {"lookup.<locals>.inner": [(16, 16)]}),
        ("self.value =", "self.other =", {"Visitor.size": [(28, 28)]}),
        ('"add": 1', '"add": 2', {MODULE: [(4, 4)]}),
        ("aten.add", "aten.mul", {MODULE: [(20, 20)]}),
        (
            "class Visitor",
            "def new():\n    global x\n    x = 1\nclass Visitor",
            {"new": [(21, 21)]},
        ),
        (
            "def plain",
            "def renamed",
            {MODULE: [], "renamed": [(9, 9), (10, 10), (11, 11), (12, 12)]},
        ),
    ],
)
def test_each_change_is_put_down_to_its_function_and_statements(old, new, expected):
    assert {edit.function: edit.lines for edit in edits(old, new)} == expected


def test_a_change_of_order_counts():
    first, second = b"def f(): pass\n", b"g = f\n"
    assert [edit.function for edit in compare(first + second, second + first).edits] == [MODULE]


def test_an_edit_has_its_old_and_new_text_and_its_whole_class():
    (edit,) = edits("return 1", "return 2")
    assert (edit.start, edit.text.split()) == (22, ["return", "1", "return", "2"])
    assert edit.context.startswith("class Visitor") and "aten.add" in edit.context


def test_a_change_outside_functions_knows_the_functions_that_use_it():
    (table,) = edits('"add": 1', '"add": 2')
    assert (table.users, table.passive) == ([("lookup", 14), ("lookup.<locals>.inner", 15)], False)
    assert edits("aten.add", "aten.mul")[0].users == [("Visitor.size", 22), ("Visitor.size", 26)]
    (imported,) = edits("import os", "import sys")
    assert (imported.users, imported.passive) == ([], True)


def test_a_file_that_comes_or_goes_is_a_change_even_if_it_is_empty():
    for versions in ((None, b""), (b"", None), (SOURCE.encode(), None)):
        assert [edit.function for edit in compare(*versions).edits] == [MODULE]


@pytest.mark.parametrize("broken", [b"def f(:", b"return 1", b"x = '\xff'", b"x = 1\0"])
def test_only_a_new_failure_to_compile_is_an_error(broken):
    assert compare(b"", broken).error and compare(None, broken).error
    assert compare(b"print 1", broken).error is None
    assert compare(broken, b"").edits


def test_two_functions_of_one_name_that_change_places_are_a_change():
    source = "if a:\n    def f(): return {}\nif b:\n    def f(): return {}\n"
    found = compare(source.format(1, 2).encode(), source.format(2, 1).encode())
    assert [edit.function for edit in found.edits] == ["f"]


@pytest.mark.parametrize(
    ("text", "counts"), [("See {note}, {{x}}.", False), ("{note} {x}", True), ("{note} }", True)]
)
def test_the_fields_of_a_docstring_that_is_formatted_are_code(text, counts):
    source = "def f(): '%s'\nf.__doc__ = f.__doc__.format(note=1)\n"
    found = compare((source % "{note}").encode(), (source % text).encode())
    assert [edit.function for edit in found.edits] == [MODULE] * counts


def between(old, new):
    return compare(old and old.encode(), new and new.encode()).edits


def test_an_attribute_uses_a_name_of_a_class_but_not_one_of_the_module():
    source = "class A:\n    size = 1\ndef f(meta):\n    return meta.copy(meta.size)\n"
    assert between(source, "import copy\n" + source)[0].users == []
    assert between(source, "copy = 2\n" + source)[0].users == []
    assert between(source, source.replace("1", "2"))[0].users == [("f", 3)]


@pytest.mark.parametrize("new", ["Y = 2\n", None])
def test_a_removal_outside_functions_is_passive(new):
    (edit,) = between("X = 1\nY = 2\n", new)
    assert (edit.passive, edit.users) == (True, [])


TABLE = "T = {\n    1: lambda: 1,\n    2: lambda: 2,\n}\n"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (TABLE, TABLE.replace(": 2", ": 3"), [("T.<lambda>", 3, False)]),
        (
            TABLE,
            "import a\n" + TABLE.replace(": 2", ": 3"),
            [(MODULE, 1, True), ("T.<lambda>", 4, False)],
        ),
        (TABLE, TABLE.replace("2:", "3:"), [(MODULE, 1, False)]),
        (
            TABLE,
            TABLE.replace("}", "3: lambda: 3}"),
            [(MODULE, 1, False), ("T.<lambda>", 4, False)],
        ),
        ("f(lambda: 1, lambda: 2)", "f(lambda: 2, lambda: 1)", [("<lambda>", 1, False)] * 2),
        ("a = lambda: 1\nb = 1", "b = 1\na = lambda: 1", [(MODULE, 1, False)]),
    ],
)
def test_a_lambda_outside_functions_is_a_function_of_its_own(old, new, expected):
    assert [(edit.function, edit.start, edit.passive) for edit in between(old, new)] == expected


@pytest.mark.parametrize(
    "source", ["class A:\n    %s\n    x = 1", "def f():\n    %s\n    pass", "%s\nprint(__doc__)"]
)
def test_the_removal_of_a_docstring_is_a_passive_change(source):
    (edit,) = between(source % "'Text.'", source % "")
    assert (edit.function, edit.passive) == (MODULE, True)
    assert between(source % "", source % "'Text.'") == []


@pytest.mark.parametrize("flag", ["TYPE_CHECKING", "typing.TYPE_CHECKING"])
@pytest.mark.parametrize("added", ["from b import B", "B = int", "def g(): ..."])
def test_nothing_waits_for_code_that_only_a_type_checker_reads(flag, added):
    source = f"if {flag}:\n    import a\n    %s\nelse:\n    %s\n    pass\ndef f(x: B): pass\n"
    (edit,) = between(source % ("", ""), source % (added, ""))
    assert (edit.function, edit.lines, edit.users, edit.passive) == (MODULE, [], [], True)
    assert between(source % ("", ""), source % ("", "B = 1"))[0].lines == [(5, 5)]
