"""What the stored runs say together, and the store that holds them."""

import json
import shutil

import pytest
from msgspec.structs import replace
from report_records import AWKWARD, flaky, with_pin, worded
from support import Project, record, result

from harness.errors import InputError
from harness.history.index import summarise
from harness.history.store import Store, encode
from harness.history.trends import build_history, read_history
from harness.results.assess import assess
from harness.results.record import KnownFailure, OverlayRecord, Settings, Shard

BROKEN = result("failed", "edge")
LISTED = [KnownFailure(case="s::c", signature="edge: Error", reason="why")]


def night(day, *results, torch="2.6.0", pin=(), **fields):
    made = record(*results, id=f"run{day}", started=f"2025-03-{day:02}T02:00:00+00:00", **fields)
    loaded = {"torch": torch, "executorch": "1.0.0"}
    return assess(with_pin(made, results[-1].pin, loaded=loaded, **dict(pin)))


def history(*records, **options):
    return build_history(map(summarise, records), **options)


def test_stability_and_causes_follow_time_whatever_the_order_of_arrival():
    found = history(
        night(3, BROKEN, torch="2.8.0"),
        night(1, result()),
        night(4, result(), torch="2.9.0"),
        night(2, BROKEN, torch="2.7.0"),
        night(2, BROKEN, torch="2.7.0"),
        window=3,
    )
    assert [(p.run, p.stability) for p in found.pins["a"]] == [
        ("run2", 0),
        ("run3", 0),
        ("run4", 1),
    ]
    assert len(found.runs) == 4
    (cause,) = found.causes
    assert (cause.signature, cause.runs) == ("edge: Error", 2)
    assert [(s.run, s.pairs[0].torch) for s in (cause.first, cause.last)] == [
        ("run2", "2.7.0"),
        ("run3", "2.8.0"),
    ]


def test_a_cause_is_remembered_beyond_the_window_and_a_lost_cell_is_none():
    found = history(night(1, BROKEN), night(2, result("error")), window=1)
    assert [cause.first.run for cause in found.causes] == ["run1"]


def test_a_candidate_is_evidence_but_no_pin():
    found = history(night(1, result(), result(pin="candidate"), torch="2.16.0", command="bump"))
    assert list(found.pins) == ["a"]
    assert found.working["s"].pair.torch == "2.16.0"


def test_the_flakiest_come_first_and_the_cache_is_no_trial():
    found = history(
        night(1, flaky(case="s::once"), flaky(case="s::twice"), BROKEN),
        night(2, result(case="s::once"), flaky(case="s::twice"), BROKEN),
        night(3, result(case="s::once", cached=True)),
    )
    assert [(f.cell.case, f.flaky_runs, f.runs, f.attempts) for f in found.flaky] == [
        ("s::twice", 2, 2, 4),
        ("s::once", 1, 2, 3),
    ]


def test_a_trend_holds_each_cell_against_itself():
    def cell(case, seconds, size, **fields):
        times = {"export": seconds / 2, "edge": seconds / 2, "run": 77.0}
        return result(case=case, times=times, program_size=size, **fields)

    found = history(
        night(1, cell("s::small", 1, 100)),
        night(2, cell("s::small", 2, 110), cell("s::huge", 50, 10**6)),
        night(3, cell("s::huge", 50, 10**6)),
        night(4, cell("s::huge", 9, 10**6, cached=True)),
        night(5, cell("s::huge", 500, 10**6), machine={"cpu": "a slower one"}),
    )
    assert [p.lowering_time for p in found.pins["a"]] == pytest.approx([1, 2, 2, None, 2])
    assert [p.program_size for p in found.pins["a"]] == pytest.approx([1, 1.1, 1.1, 1.1, 1.1])
    assert [(m.cell.case, m.figure, m.first, m.latest) for m in found.moves] == [
        ("s::small", "lowering time", 1, 2),
        ("s::small", "program size", 100, 110),
    ]


@pytest.mark.parametrize(
    ("results", "fields", "newest"),
    [
        ([result()], {}, "2.10.0"),
        ([result(), result("skipped", "build", case="s::d")], {}, "2.10.0"),
        ([BROKEN], {}, "2.9.0"),
        ([BROKEN, result(case="s::d")], {"known_failures": LISTED}, "2.9.0"),
        ([flaky()], {}, "2.9.0"),
        ([result("skipped", "build")], {}, "2.9.0"),
        ([result(), result("error", case="s::d")], {}, "2.9.0"),
        ([result()], {"pin": {"cases": ["s::c", "s::unselected"]}}, "2.9.0"),
        ([result()], {"pin": {"overlays": {"executorch": OverlayRecord("1", path=".")}}}, "2.9.0"),
        ([result(flow="aten")], {"settings": Settings(project_flows=["portable"])}, "2.9.0"),
    ],
)
def test_a_pair_works_only_where_the_whole_suite_was_shown_to(results, fields, newest):
    runs = [night(1, result(), torch="2.9.0"), night(2, *results, torch="2.10.0", **fields)]
    found = history(*runs, night(3, result(), torch="2.8.0"))
    assert found.working["s"].pair.torch == newest


def test_a_later_failure_withdraws_a_pair_and_listed_failures_are_counted():
    assert history(night(1, result()), night(2, BROKEN)).working == {"s": None}
    assert history(night(1, BROKEN), night(2, result())).working["s"].known == 0
    listed = night(1, BROKEN, result(case="s::d"), known_failures=LISTED)
    assert history(listed).working["s"].known == 1


def test_the_index_is_only_a_cache(tmp_path):
    store = Store(tmp_path)
    for day in (1, 2):
        store.save(night(day, BROKEN))
    first, index = read_history(store), store.folder / "index"
    entry = min(index.iterdir())
    made = entry.stat().st_mtime_ns
    assert read_history(store) == first and entry.stat().st_mtime_ns == made
    entry.write_bytes(entry.read_bytes()[:40])
    assert read_history(store) == first
    shutil.rmtree(index)
    index.write_text("in the way, so that nothing can be written")
    assert read_history(store) == first
    index.unlink()
    read_history(store)
    store.save(night(1, result()))
    store.paths()[1].unlink()
    assert [point.stability for point in read_history(store).pins["a"]] == [1]


def test_damaged_records_are_named_and_left_out(tmp_path):
    store, whole = Store(tmp_path), night(1, BROKEN)
    runs = store.save(replace(worded(AWKWARD), id="awkward")).parent
    damaged = {
        "cut": encode(whole)[:200],
        "empty": b"",
        "binary": b'{"schema": 1, "id": "\xff"}',
        "list": b"[]",
        "newer": encode(replace(whole, schema=2)),
        "pinless": encode(replace(whole, pins={})),
        "cellless": encode(replace(whole, results=[])),
    }
    for name, content in damaged.items():
        (runs / f"{name}.json").write_bytes(content)
    (runs / "folder.json").mkdir()
    (runs / "link.json").symlink_to("nowhere")
    done = Project(tmp_path).harness("history", "--json", "history.json", code=0)
    assert all(f"{name}.json" in done.err for name in [*damaged, "folder", "link"])
    assert "1 run, newest first" in done.out and "\x1b" not in done.out
    assert len(json.loads((tmp_path / "history.json").read_text("utf-8"))["left_out"]) == 9


def test_import_is_all_or_nothing_and_keeps_the_last_run_ours(tmp_path):
    def file(name, made):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf" + encode(made).replace(b"\n", b"\r\n"))
        return tmp_path / name

    store, theirs = Store(tmp_path), file("theirs", night(2, BROKEN))
    store.save(night(1, result()))
    for bad, complaint in [
        (file("twin", night(1, BROKEN)), "another record with the id run1"),
        (file("path", replace(night(3, BROKEN), id="../../out")), "not a run's id"),
        (file("part", night(4, BROKEN, shard=Shard(number=1, count=2))), "harness merge"),
        (tmp_path / "absent", "No such file"),
    ]:
        with pytest.raises(InputError, match=complaint):
            store.take_in([theirs, bad])
        assert len(store.paths()) == 1
    assert store.take_in([theirs, theirs, store.paths()[0]]) == 1
    assert store.take_in([theirs]) == 0
    assert (store.last().id, store.find("run2").id) == ("run1", "run2")


def test_commands_at_once_lose_nothing(tmp_path):
    project = Project(tmp_path)
    assert "no run yet" in project.harness("history", code=0).out
    for day in range(1, 25):
        (tmp_path / f"{day}.json").write_bytes(encode(night(day, BROKEN)))
    assert "--import" in project.harness("history", "1.json", code=2).err
    commands = [
        project.start("history", "--import", *(f"{day}.json" for day in range(start, start + 12)))
        for start in (1, 7, 13)
    ]
    assert [(c.communicate()[1], c.returncode) for c in commands] == [("", 0)] * 3
    out = project.harness("history", code=0).out
    assert "24 runs, newest first" in out and "and 14 more" in out
    assert "2025-03-01 02:00 on 2.6.0 + 1.0.0" in out
