"""Records of earlier releases are brought up to date as they are loaded."""

from msgspec.structs import replace
from support import record, result

from harness.history import store
from harness.results.assess import assess
from harness.results.causes import cause_by_cell
from harness.results.replays import runtime_package


def reloaded(folder, stored):
    (folder / "record.json").write_bytes(store.encode(stored))
    return store.load(folder / "record.json")


def failures():
    cells = [
        result("failed", "compare", "values", case=f"s::{name}", culprit=f"aten.{name}.default")
        for name in ("tanh", "exp")
    ]
    return assess(record(*cells))


def test_a_present_record_loads_as_it_was_stored(tmp_path):
    assert reloaded(tmp_path, failures()) == failures()


def test_a_cause_of_the_first_release_is_split_by_culprit(tmp_path):
    made = failures()
    old = replace(made, rules=1, causes=[replace(made.causes[0], cells=2, culprit=None)])
    loaded = reloaded(tmp_path, old)
    assert list(cause_by_cell(loaded).values()) == made.causes
    assert (loaded.exit_code, loaded.headline) == (old.exit_code, old.headline)


def test_an_expected_failure_of_the_first_rules_is_marked(tmp_path):
    made = assess(record(replace(result("skipped", "build"), message="expected to fail: why")))
    assert reloaded(tmp_path, replace(made, rules=1)).results[0].expected_to_fail
    assert not reloaded(tmp_path, made).results[0].expected_to_fail


def test_torch_runs_the_pt2_files_of_a_record_without_runtimes(tmp_path):
    made = assess(record(result(flow="pt2"), result(pin="b", flow="pt2@a")))
    assert runtime_package("pt2@a", reloaded(tmp_path, made).pins["a"]) == "torch"
