"""Files that a release wrote must open whole in every later one. Never edit those fixtures."""

from msgspec.structs import replace
from support import ROOT

from harness.expectations.known_file import read_known
from harness.expectations.snapshots import read_snapshot, snapshot_path
from harness.history import store
from harness.pins.file import load_project
from harness.pins.lock import read_lock
from harness.results.assess import assess
from harness.results.record import CellId

V1 = ROOT / "tests" / "fixtures" / "v1"


def test_format_1():
    project, record = load_project(V1 / "pins.toml"), store.load(V1 / "record.json")
    assert (len(record.results), assess(record).exit_code) == (30, 1)

    frozen = read_lock(project, list(project.pins.values()))
    assert frozen["broken"].packages["torch"] == "2.7.0"
    assert frozen["broken"].as_of == "2025-04-30"

    known = read_known(project)
    assert (len(known), assess(replace(record, known_failures=known)).exit_code) == (17, 0)

    cell = CellId("fixed", "conversion::to_float", "portable")
    (result,) = [result for result in record.results if result.id == cell]
    assert read_snapshot(snapshot_path(V1, cell)).graphs == result.graphs
