"""A suite may be large, and an attempt pays for one case of it."""

import itertools

import pytest

from harness.probe.authoring import cases


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(cases, "registered", [])


def test_too_many_values_are_refused_before_they_are_all_made():
    with pytest.raises(ValueError, match="limit of 500,000"):
        cases.case(n=range(10**9))
    endless = itertools.count()
    with pytest.raises(ValueError, match="limit of 500,000"):
        cases.case(n=endless)
    assert next(endless) == cases.MOST_CASES + 1


@pytest.mark.parametrize(
    ("axes", "name", "values"),
    [
        ({"n": range(70_000)}, "big[69999]", {"n": 69_999}),
        ({"a": range(350), "b": range(200)}, "big[349-198]", {"a": 349, "b": 198}),
    ],
)
def test_an_attempt_makes_few_of_70_000_cases(monkeypatch, axes, name, values):
    made, make = [], cases.Case
    monkeypatch.setattr(cases, "Case", lambda *fields: made.append(fields) or make(*fields))

    @cases.case(**axes)
    def big(**values):
        return values

    assert cases.find_case(name).build() == values
    assert len(made) < 200
    assert cases.find_case("big[70000]") is None
