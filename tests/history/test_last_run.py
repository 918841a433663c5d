"""Which run `accept` and `report` take for the last."""

from support import record, result

from harness.history.store import Store


def test_shards_that_are_merged_after_a_newer_run_are_the_last_run(tmp_path):
    store = Store(tmp_path)
    for name in ("2-run", "1-merged", "3-run"):
        store.keep(record(result(), id=name))
        assert store.last().id == name
