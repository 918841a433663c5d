"""A suite's `needs(...)` is honoured however it was imported, or else refused with its line."""

import pytest

from harness.errors import InputError
from harness.plan.needs import read_needs


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "suite.py").write_text(text)
        return read_needs(tmp_path / "suite.py")

    return read


@pytest.mark.parametrize(
    ("imports", "name"),
    [
        ("from harness import needs", "needs"),
        ("from harness import *", "needs"),
        ("from harness import needs as wants", "wants"),
        ("import harness", "harness.needs"),
        ("import os, harness as h", "h.needs"),
    ],
)
def test_the_call_is_read_under_any_name(read, imports, name):
    assert read(f"{imports}\n{name}(preload=['wave'])")["preload"] == ("wave",)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("if True:\n    needs(preload=['wave'])", 4),
        ("try:\n    h.needs(preload=['wave'])\nfinally:\n    pass", 4),
        ("def later():\n    needs(preload=['wave'])", 4),
        ("True and needs(preload=['wave'])", 3),
        ("wants = h.needs\nwants(preload=['wave'])", 3),
        ("needs(preload=['wave'])\nh.needs(generated=True)", 4),
        ("needs(preload=[name])", 3),
    ],
)
def test_a_call_that_cannot_be_read_is_refused_with_its_line(read, text, line):
    with pytest.raises(InputError, match=rf"suite\.py:{line}: "):
        read(f"import harness as h\nfrom harness import needs\n{text}")


def test_another_function_of_that_name_is_left_alone(read):
    assert read("import other\nif other:\n    other.needs(preload=['wave'])")["preload"] == ()
