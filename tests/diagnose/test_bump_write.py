"""What `bump --write` does to the pins file and the lock."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from standin_index import repository_files
from support import Repository, record, result

from harness import files
from harness.diagnose.bump.write import write_bump
from harness.errors import InputError
from harness.pins.file import load_project
from harness.pins.lock import Frozen, locking, read_lock
from harness.pins.model import Release
from harness.results.record import Bump, PinRecord


@pytest.fixture
def locked(project):
    """The project as a bump reads it when it starts: four pins, all in the lock."""
    loaded = load_project(project.pins(**dict.fromkeys("abcd", ("10.0.0", "20.0.0"))))
    files.replace(*locking(loaded, dict.fromkeys("abcd", Frozen("3.11", {"torch": "10.0.0"}))))
    return loaded


def write(loaded, name, torch, exit_code=0):
    tested = PinRecord(frozen={"python": "3.11", "packages": {"torch": torch}})
    judged = replace(
        record(result(), bump=Bump(candidate="new", moves={}), exit_code=exit_code),
        pins={"new": tested},
    )
    return write_bump(loaded, loaded.pins[name].moved(name, {"torch": Release(torch)}), judged)


def torches(loaded):
    """Give each pin's torch in the pins file, which the lock must agree with."""
    now = load_project(loaded.file)
    frozen = read_lock(now, list(now.pins.values()))
    versions = [pin.sources["torch"].version for pin in now.pins.values()]
    assert [entry.packages["torch"] for entry in frozen.values()] == versions
    return versions


def test_bumps_of_different_pins_at_once_are_all_kept_and_so_are_the_modes(locked):
    both = [locked.file, locked.file.with_suffix(".lock")]
    for path in both:
        path.chmod(0o600)
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda name: write(locked, name, "10.1.0"), "abcd"))
    assert all(judged.bump.written for judged in written)
    assert torches(locked) == ["10.1.0"] * 4
    assert [stat.S_IMODE(path.stat().st_mode) for path in both] == [0o600] * 2


def test_the_second_of_two_bumps_of_one_pin_is_refused(locked):
    write(locked, "a", "10.1.0")
    with pytest.raises(InputError, match="pin 'a' changed while this bump ran"):
        write(locked, "a", "10.2.0")
    assert torches(locked)[0] == "10.1.0"


@pytest.mark.parametrize("exit_code", [1, 3])
def test_only_a_bump_that_can_land_is_written(locked, exit_code):
    assert not write(locked, "a", "10.1.0", exit_code).bump.written
    assert torches(locked) == ["10.0.0"] * 4


def test_a_lock_that_cannot_be_updated_leaves_the_pins_file_alone(locked):
    before = locked.file.read_text()
    locked.file.with_suffix(".lock").write_text("<<<<<<< ours")
    with pytest.raises(InputError, match=r"pins\.lock: not valid TOML"):
        write(locked, "a", "10.1.0")
    assert locked.file.read_text() == before


def test_a_pin_that_the_file_could_not_hold_is_not_written(locked):
    before = locked.file.read_text()
    with pytest.raises(InputError, match="would not read back"):
        write(locked, "a", "not a version")
    assert locked.file.read_text() == before


def test_write_keeps_pinned_by(project):
    repository = Repository(project.folder / "executorch")
    first = repository.commit(
        {**repository_files("executorch"), "torch_pin.py": 'TORCH_VERSION = "10.0.0"'}
    )
    repository.commit({"torch_pin.py": 'TORCH_VERSION = "10.1.0"'})
    project.pins(
        'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "executorch"',
        old=('{ pinned_by = "executorch" }', f'{{ git = "{first}", binaries = "20.0.0" }}'),
    )
    before = project.read("pins.toml")
    refused = project.harness("bump", "torch=10.1.0", "--write", code=2)
    assert "pins.old.torch is pinned_by executorch" in refused.err
    assert project.read("pins.toml") == before

    project.harness("bump", "torch=10.1.0", "executorch=main", "-k", "add", "--write", code=0)
    assert project.read("pins.toml") == before.replace(first, "main")
