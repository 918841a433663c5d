"""Reading pins.toml, and the pin files of the two repositories."""

import datetime
from pathlib import Path

import pytest
import tomlkit
from hypothesis import given
from hypothesis import strategies as st

from harness.credentials import redact
from harness.errors import InputError
from harness.pins.file import load_project, parse_pin, pin_to_toml
from harness.pins.model import Commit, Pin, Release, Wheel, WorkTree
from harness.pins.upstream import NIGHTLY_INDEX, pinned_release
from harness.plan.suites import choose_suites
from harness.tables import Value

PIN = '[pins.a]\ntorch = {}\nexecutorch = "1.6.0"\n'
GOOD = PIN.format('"2.10.0"')


def load(tmp_path, text, **options):
    (tmp_path / "pins.toml").write_text(text, **options)
    return load_project(tmp_path / "pins.toml")


@pytest.mark.parametrize("version", ["2.10.0", "v2.10.0", "==2.10.0", "== 2.10.0", " 2.10.0 "])
def test_versions_as_people_type_them(tmp_path, version):
    assert load(tmp_path, PIN.format(f'"{version}"')).pins["a"].sources["torch"] == Release(
        "2.10.0"
    )


def test_a_file_saved_on_windows_reads_as_a_clean_one(tmp_path):
    assert load(tmp_path, GOOD, encoding="utf-8-sig", newline="\r\n") == load(tmp_path, GOOD)
    with pytest.raises(InputError, match="save it as UTF-8"):
        load(tmp_path, GOOD, encoding="utf-16")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (PIN.format("2.10"), "pins.a.torch is the number 2.1; write a version as a string"),
        (PIN.format('">=2.10"'), "one exact version"),
        (PIN.format("2.10.0"), "not valid TOML.*line 2"),
        (PIN.format('{ git = "main" }'), "needs binaries"),
        (PIN.format('{ git = "--upload-pack=x", binaries = "2.7.0" }'), "a commit, tag or branch"),
        (PIN.format('{ git = "https://x/y.git", binaries = "2.7.0" }'), r"goes under \[repos\]"),
        (PIN.format('{ git = "a", path = "b" }'), "exactly one of"),
        (PIN.format('{ version = "2.7.0", patches = ["a"] }'), "does not go with version"),
        (PIN.format('{ version = "2.7.0", index = "--no-index" }'), "must be a URL"),
        (PIN.format('{ wheel = "numpy-1.0-py3-none-any.whl" }'), "a wheel of numpy"),
        (PIN.format('{ pinned_by = "torch" }'), 'must be "executorch"'),
        (GOOD.replace("executorch", "executorh"), "did you mean 'executorch'"),
        (GOOD.replace("pins.a", "pin.a"), "did you mean 'pins'"),
        (GOOD.replace("pins.a", 'pins."../a"'), "a pin's name"),
        (GOOD.replace("pins.a", "pins.torch-2.10"), "a name with a dot needs quotes"),
        (GOOD + "python = 3.10", "as a string"),
        (GOOD + 'as_of = "1/2/2025"', "YYYY-MM-DD"),
        (GOOD + 'with = ["--index-url=x"]', "write a requirement"),
        (GOOD + 'with = ["Torch==2.1"]', "only the pin's own key"),
        (GOOD + 'interpreter = "python"', "does not go with interpreter"),
        ('baseline = "b"\n' + GOOD, "unknown pin 'b'"),
        ("suites = []\n" + GOOD, "nothing would run"),
        ("", "there is no pin"),
        pytest.param("#" * 9 * 2**20, "larger than the limit of 8 MiB", id="huge"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, text)


FILE = Path("/project/pins.toml")
versions = st.lists(st.integers(0, 30).map(str), min_size=2, max_size=3).map(".".join)
paths = st.from_regex(r"[a-zé]([a-z é]{0,5}[a-z])?", fullmatch=True).map(FILE.parent.joinpath)
releases = st.builds(Release, versions, st.none() | st.just("https://example.invalid/simple"))
sources = st.one_of(
    releases,
    st.builds(Commit, st.sampled_from(["main", "ab12^"]), releases, st.lists(paths).map(tuple)),
    st.builds(WorkTree, paths, releases),
)


@given(
    sources | st.just(Wheel(FILE.parent / "torch-2.0-py3-none-any.whl", "2.0")),
    sources,
    st.none() | st.dates(datetime.date(2020, 1, 1)),
)
def test_a_pin_survives_being_written_and_read(torch, executorch, as_of):
    pin = Pin("a", {"torch": torch, "executorch": executorch}, as_of=as_of, requirements=("x>1",))
    text = tomlkit.dumps(pin_to_toml(pin, FILE.parent))
    assert parse_pin("a", Value(tomlkit.parse(text).unwrap(), FILE)) == pin


keys = st.sampled_from(
    ["version", "index", "wheel", "git", "path", "binaries", "patches", "pinned_by", "build"]
)
anything = st.recursive(
    st.one_of(
        st.text(), versions, st.booleans(), st.floats(), st.dates(), st.just("~no-such-user/x")
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
)


@given(anything, st.dictionaries(st.sampled_from(["as_of", "with", "python"]), anything))
def test_any_value_gives_a_pin_or_a_message(source, rest):
    try:
        pin = parse_pin("a", Value({"torch": source, "executorch": "1.0", **rest}, FILE, "pins.a"))
    except InputError as error:
        assert str(error).startswith("pins.toml: pins.a")
    else:
        assert pin.sources["executorch"] == Release("1.0")


HASH_FILE = ".ci/docker/ci_commit_pins/pytorch.txt"


@pytest.mark.parametrize(
    ("files", "expected", "warning"),
    [
        ({"torch_pin.py": 'TORCH_VERSION = "2.13.0"\n# NIGHTLY_VERSION = "dev1"'}, "2.13.0", None),
        (
            {
                "torch_pin.py": 'TORCH_VERSION = "2.10.0"\nNIGHTLY_VERSION = "dev1"',
                HASH_FILE: "a" * 40,
            },
            "2.10.0.dev1",
            None,
        ),
        (
            {
                "install_requirements.py": 'NIGHTLY_VERSION = "dev2"\n'
                'f"torch==2.6.0.{NIGHTLY_VERSION}"'
            },
            "2.6.0.dev2",
            None,
        ),
        ({"install_requirements.py": 'NIGHTLY_VERSION = "dev2"\n"torch==2.5.0"'}, "2.5.0", None),
        (
            {
                "install_requirements.py": '"torch==2.11.0"',
                "torch_pin.py": 'TORCH_VERSION = "2.12.0"',
            },
            "2.11.0",
            "disagree",
        ),
        ({"torch_pin.py": 'TORCH_VERSION = "2.13.0"', HASH_FILE: "v2.1.0"}, "2.13.0", "disagree"),
        (
            {"torch_pin.py": 'TORCH_VERSION = "2.13.0"', HASH_FILE: "release/2.13"},
            "2.13.0",
            None,
        ),
    ],
)
def test_the_torch_that_executorch_pins(files, expected, warning):
    release, warnings = pinned_release("executorch", files.get)
    assert release == Release(expected, NIGHTLY_INDEX if "dev" in expected else None)
    assert [warning in text for text in warnings] == ([True] if warning else [])


def test_credentials_in_urls_are_hidden():
    assert redact("https://me:ab/cd@host:80/a") == "https://***@host:80/a"
    text = "see https://me:p@ss@host/simple and https://host/a.whl?token=abc, mail me@host"
    assert redact(text) == "see https://***@host/simple and https://host/a.whl?*** mail me@host"


TESTS = '[tests.exir]\nrepo = "executorch"\npaths = ["exir"]\n'


@pytest.mark.parametrize(
    ("top", "bottom", "expected"),
    [
        ("", "", ("builtin:wide",)),
        ("", "[bump]\nsuites = []", ()),
        ('suites = ["ours"]', "", ()),
        ('suites = ["ours"]', '[bump]\nsuites = ["more"]', ("more",)),
        ("suites = []", TESTS, ()),
    ],
)
def test_the_suites_that_only_a_bump_runs(tmp_path, top, bottom, expected):
    (tmp_path / "pins.toml").write_text(f"{top}\n{GOOD}\n{bottom}")
    assert load_project(tmp_path / "pins.toml").bump_suites == expected


def test_an_empty_list_of_suites_leaves_the_tests_to_run(tmp_path):
    (tmp_path / "pins.toml").write_text(f"suites = []\n{GOOD}\n{TESTS}")
    assert [suite.name for suite in choose_suites(load_project(tmp_path / "pins.toml"))] == ["exir"]
