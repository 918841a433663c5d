"""Splitting and merging as pure logic: whatever the plan, the shards add up to the one run."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import record, result

from harness.diagnose.merge import merge
from harness.errors import InputError, MachineError
from harness.pins.model import Pin
from harness.plan.cells import ListedPin, plan
from harness.plan.options import Options, Part, parse_part
from harness.plan.shards import Share
from harness.plan.suites import Suite
from harness.results.assess import assess
from harness.results.record import CellId, KnownFailure, PinRecord, Record, Settings, Shard
from harness.results.shard import cells_in, listed_unevenly, spans

SUITES = [Suite(Path("s.py"), Path("none")), Suite(Path("g.py"), Path("none"), generated=True)]
FLOWS = ("aten", "portable")
ENDINGS = [("passed",)] * 4 + [("failed", "edge"), ("crashed", "run"), ("skipped", "build")]


def split(cells, count, costs):
    pins = list(dict.fromkeys(cell.pin for cell in cells))
    return [
        {
            pin: cells_in(span, [cell for cell in cells if cell.pin == pin], costs)
            for pin, span in spans(pins, number, count, costs).items()
        }
        for number in range(1, count + 1)
    ]


@given(
    st.lists(st.lists(st.integers(1, 10**6), min_size=1, max_size=20), min_size=1, max_size=6),
    st.integers(1, 12),
    st.sampled_from(["all", "some", "none"]),
)
def test_each_cell_falls_to_one_shard_and_few_environments_are_built(pins, count, recorded):
    costs = {
        CellId(f"p{p}", f"s::{c}", "aten"): cost
        for p, pin in enumerate(pins)
        for c, cost in enumerate(pin)
    }
    known = (
        dict(list(costs.items())[:: {"all": 1, "some": 3}[recorded]]) if recorded != "none" else {}
    )
    shards = split(list(costs), count, known)

    cells = [[cell for part in shard.values() for cell in part] for shard in shards]
    assert sorted(cell for shard in cells for cell in shard) == sorted(costs)
    assert all(shards) and sum(map(len, shards)) < len(pins) + count
    if recorded == "all":
        heaviest = max(sum(costs[cell] for cell in shard) for shard in cells)
        assert heaviest <= 1.2 * sum(costs.values()) / count + max(costs.values())


def test_a_costly_pin_gets_more_shards_and_a_sliver_no_environment():
    costs = {CellId(pin, "s::c", "aten"): cost for pin, cost in [("a", 205), ("b", 95)]}
    assert [list(spans(["a", "b"], n, 3, costs)) for n in (1, 2, 3)] == [["a"], ["a"], ["b"]]
    assert [list(spans(["a", "b"], n, 3, {})) for n in (1, 2, 3)] == [["a"], ["a", "b"], ["b"]]


@st.composite
def surveys(draw):
    """Pins that fail to build, suites that fail to import, and cases that come and go."""
    pins = []
    for name in "abcd"[: draw(st.integers(1, 4))]:
        if draw(st.integers(0, 7)) == 7:
            pins.append(ListedPin(name, PinRecord(error="uv failed")))
            continue
        cases, unlisted = {}, {}
        for suite in SUITES:
            if draw(st.integers(0, 5)) == 5:
                whole = f"{suite.name}::<import>"
                unlisted[suite] = result("failed", "build", pin=name, case=whole)
            else:
                names = draw(st.lists(st.sampled_from(["x", "xx", "y"]), unique=True, min_size=1))
                cases[suite] = [f"{suite.name}::{case}" for case in names]
        listed = [case for found in cases.values() for case in found]
        about = PinRecord(loaded={"torch": "2.15.0", "executorch": "1.6.0"}, cases=listed)
        pins.append(ListedPin(name, about, object(), cases, unlisted))
    return pins


def measure(cells, luck):
    for cell in cells:
        where = {"pin": cell.id.pin, "case": cell.id.case, "flow": cell.id.flow}
        if cell.settled:
            yield cell.settled
        elif cell.id.case not in cell.pin.record.cases:
            yield result("failed", "build", "absent", **where)
        else:
            yield result(*ENDINGS[(sum(str(cell.id).encode()) * luck) % len(ENDINGS)], **where)


def run_shards(pins, count, select=None, luck=0, entries=()):
    session = SimpleNamespace(
        options=Options(select=select, workers=1),
        suites=SUITES,
        flows=FLOWS,
        code_keys=dict,
        project=SimpleNamespace(folder=Path("none"), budgets={}),
    )
    for number in range(1, count + 1):
        share = Share(session, Part(number, count), [Pin(pin.name) for pin in pins])
        ours = [pin for pin in pins if Pin(pin.name) in share.pins]
        shard = Record(
            id=f"{number}-0",
            baseline="a",
            pins={"a": PinRecord()} | {pin.name: pin.record for pin in ours},
            results=list(measure(share.plan(ours), luck)),
            settings=Settings(select=select),
            known_failures=list(entries),
            shard=share.describe({}, entries),
        )
        yield f"{number}.json", assess(shard)


def told(record):
    cells = [(r.id, r.outcome, r.stage, r.signature, r.verdict, r.known) for r in record.results]
    notes = [note for note in record.notes if "one attempt" not in note]
    causes = [(cause.signature, cause.cells, cause.status) for cause in record.causes]
    verdict = record.exit_code, record.headline, record.verdict_details
    return cells, record.pins, causes, record.stale, notes, verdict


@given(
    surveys(),
    st.integers(1, 6),
    st.sampled_from([None, None, "s::x", "y", "not y", "z"]),
    st.integers(0, 6),
    st.lists(st.sampled_from(["s::x", "g::y", "s::gone", "*"]), unique=True, max_size=2),
    st.randoms(use_true_random=False),
)
def test_merged_shards_are_the_one_run(pins, count, select, luck, listed, random):
    entries = [KnownFailure(case=case, signature="edge: Error", reason="why") for case in listed]
    try:
        cells = plan(pins, "a", SUITES, FLOWS, select)
    except InputError:
        with pytest.raises(InputError, match="matches no case"):
            merge(list(run_shards(pins, count, select, luck, entries)))
        return
    whole = Record(
        id="1",
        baseline="a",
        pins={pin.name: pin.record for pin in pins},
        results=list(measure(cells, luck)),
        known_failures=entries,
    )
    shards = list(run_shards(pins, count, select, luck, entries))
    random.shuffle(shards)
    assert told(merge(shards)) == told(assess(whole))


def healthy(*names):
    cases = [f"s::{number}" for number in range(6)]
    listing = {SUITES[0]: cases, SUITES[1]: []}
    return [ListedPin(name, PinRecord(cases=cases), object(), listing) for name in names]


def test_a_set_of_shards_that_is_not_whole_is_refused():
    one, two, three = run_shards(healthy("a"), 3)
    moved = replace(two[1], pins={"a": replace(two[1].pins["a"], loaded={"torch": "9"})})
    fewer = replace(two[1], shard=replace(two[1].shard, planned={"a": []}))
    greedy = replace(two[1], results=two[1].results + one[1].results)
    for shards, message in [
        ([one, three], "1 shard is missing: 2/3"),
        ([one, two, three, two], "shard 2/3 is doubled"),
        ([one, two, three, ("whole.json", record(result()))], "whole.json is a whole run"),
        ([one, two, list(run_shards(healthy("a"), 3, "s"))[2]], "differ in -k"),
        ([one, two, list(run_shards(healthy("a"), 4))[2]], "differ in the number of shards"),
        ([one, two, list(run_shards(healthy("a", "b"), 3))[2]], "differ in the pins"),
        ([one, ("2.json", moved), three], "the packages or commits of pin a"),
        ([one, ("2.json", fewer), three], "the cases of pin a"),
        ([one, ("2.json", greedy), three], r"s::\d \(\w+, a\) is doubled"),
    ]:
        with pytest.raises(MachineError, match=message):
            merge(shards)


def test_cells_that_no_shard_ran_are_errors():
    one, two = run_shards(healthy("a"), 2)
    _, broken = run_shards([ListedPin("a", PinRecord(error="disk full"))], 2)
    emptied = ("2.json", replace(two[1], results=[]))
    for second, message in [
        (broken, "disk full"),
        (emptied, "no shard has a result for this cell"),
    ]:
        merged = merge([one, second])
        assert merged.exit_code == 3
        assert [r.message for r in merged.results if r.outcome == "error"] == [message] * 6


def test_a_lone_shard_says_only_what_its_own_cells_show():
    entry = KnownFailure(case="s::elsewhere", signature="edge: Error", reason="why")
    shard = Shard(number=2, count=3, planned={"b": [("s::c", "portable")]})

    def alone(*results, entries=(entry,)):
        return assess(record(*results, shard=shard, known_failures=list(entries)))

    half = alone(result(case="s::d"), result(pin="b"), result(pin="b", case="s::d"))
    assert [r.verdict for r in half.results] == [None, "unknown", "same"]
    assert (half.exit_code, half.stale) == (0, [])
    assert alone(result("skipped", "build")).exit_code == 0
    assert alone(result("failed", "edge")).exit_code == 1
    assert alone(result(), entries=[replace(entry, case="s::c")]).exit_code == 1
    assert alone(result("error")).exit_code == 3


@pytest.mark.parametrize(
    ("entries", "doubted"),
    [
        ([], ""),
        ([{}], ""),
        ([{"pin": "b"}], "ab"),
        ([{"pin": "a"}, {"pin": "b"}], "ac"),
        ([{"pin": "a"}, {"pin": "b"}, {"pin": "c"}], ""),
        ([{"torch": ">=3"}], "abc"),
        ([{"flaky": True}], "abc"),
        ([{"excepted": [CellId("c", "s::c", "aten")]}], "ac"),
    ],
)
def test_a_shard_doubts_the_cells_that_are_listed_to_differ(entries, doubted):
    listed = [KnownFailure(case="s::c", signature="x", reason="why", **entry) for entry in entries]
    cells = [CellId(pin, case, "aten") for pin in "abc" for case in ("s::c", "s::other")]
    assert listed_unevenly(cells, listed, "abc") == {CellId(p, "s::c", "aten") for p in doubted}


@pytest.mark.parametrize("text", ["", "1", "0/3", "4/3", "1/0", "-1/3", "a/b", "1/2/3", "1/5000"])
def test_a_bad_shard_is_refused(text):
    with pytest.raises(InputError, match="write I/N"):
        parse_part(text, None)
