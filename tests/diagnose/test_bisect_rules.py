"""The pure rules of a search."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import result

from harness import files
from harness.diagnose.bisect.evidence import ask, passes_needed
from harness.diagnose.bisect.history import pull_request
from harness.diagnose.bisect.points import clone_at_hand, read_end
from harness.diagnose.bisect.probes import MOST_SKIPS, Weight, bracket, next_probes, remaining
from harness.diagnose.bisect.relevance import Relevance
from harness.envs.cache import Cache
from harness.pins.file import load_project
from harness.pins.model import OFFICIAL_REPOS, Release

PASS = result()


def simulate(weights, change, broken=(), width=1):
    """Give the candidates, the points tested and the number of rounds."""
    last, rounds = len(weights) - 1, 0
    sides = {0: "old", last: "new"}
    while probes := next_probes(weights, *bracket(sides, last, "new"), sides, width):
        assert len(probes) <= width
        assert not sides.keys() & probes
        rounds += 1
        for point in probes:
            sides[point] = "skipped" if point in broken else "new" if point >= change else "old"
    return remaining(weights, *bracket(sides, last, "new")), sides, rounds


@given(st.lists(st.sampled_from(Weight), min_size=2, max_size=60), st.integers(1, 4), st.data())
def test_the_change_is_found_whatever_the_weights_say(weights, width, data):
    change = data.draw(st.integers(1, len(weights) - 1))
    assert simulate(weights, change, width=width)[0] == [change]


@given(st.lists(st.sampled_from(Weight), min_size=2, max_size=60), st.integers(1, 4), st.data())
def test_skips_never_lose_the_change_and_never_name_another(weights, width, data):
    change = data.draw(st.integers(1, len(weights) - 1))
    weights[change] = max(weights[change], Weight.POSSIBLE)
    broken = data.draw(st.sets(st.integers(1, len(weights) - 1)))
    candidates, sides, _ = simulate(weights, change, broken, width)
    assert change in candidates
    if len(candidates) == 1:
        assert (sides[change - 1], sides[change]) == ("old", "new")


@pytest.mark.parametrize("width", [1, 2, 7])
def test_rounds_grow_with_the_log_of_the_likely_commits(width):
    weights = [Weight.LIKELY if n % 20 == 0 else Weight.POSSIBLE for n in range(1001)]
    rounds = [simulate(weights, change, width=width)[2] for change in range(20, 1001, 20)]
    assert max(rounds) <= math.ceil(math.log(50, width + 1)) + 2


def test_a_long_broken_stretch_is_not_tested_commit_by_commit():
    candidates, sides, _ = simulate([Weight.POSSIBLE] * 1001, 500, range(300, 700))
    assert candidates == list(range(300, 701))
    assert len(sides) < MOST_SKIPS + 2 * math.log2(1000)


def test_a_failure_is_believed_before_a_pass():
    sides = {0: "old", 2: "new", 4: "old", 6: "new"}
    assert bracket(sides, 6, fails="new") == (0, 2)
    assert bracket(sides, 6, fails="old") == (4, 6)
    assert bracket(sides | {0: "new"}, 6, fails="new") is None


def test_the_earliest_failure_is_followed_and_only_a_later_one_clears_it():
    edge, load = result("failed", "edge"), result("failed", "load")
    question = ask([edge], [load])
    assert (question.failure, question.fails) == (edge, "old")
    assert ask([load], [edge]).fails == "new"
    assert question.misses([PASS, load, result("crashed", "run")]) == 3
    hiding = [result("failed", "export"), result("failed", "edge", "Other"), result("error")]
    assert (question.hits(hiding), question.misses(hiding)) == (0, 0)


def test_ends_that_share_their_failures_or_have_no_result_ask_nothing():
    edge = result("failed", "edge")
    assert ask([PASS], [PASS]) is None
    assert ask([edge, PASS], [edge]) is None
    assert ask([result("error")], [edge]) is None


@given(st.integers(1, 50), st.integers(1, 50))
def test_enough_passes_make_luck_unlikely(hits, misses):
    assert passes_needed(hits, 0) == 1
    needed = passes_needed(hits, misses)
    assert needed == 100 or (misses / (hits + misses)) ** needed <= 0.01


@pytest.mark.parametrize(
    ("path", "weight", "native"),
    [
        ("exir/passes/a.py", Weight.LIKELY, False),
        ("backends/xnnpack/a.py", Weight.LIKELY, False),
        ("backends/arm/a.py", Weight.POSSIBLE, False),
        ("exir/tests/test_a.py", Weight.POSSIBLE, False),
        ("schema/program.fbs", Weight.LIKELY, True),
        ("codegen/gen.py", Weight.POSSIBLE, True),
        ("extension/pybindings/portable_lib.py", Weight.NONE, True),
        ("backends/xnnpack/runtime/a.cpp", Weight.NONE, True),
        ("third-party/flatbuffers", Weight.NONE, True),
        ("setup.py", Weight.NONE, True),
        ("exir/README.md", Weight.NONE, False),
    ],
)
def test_what_a_changed_file_can_matter_to(path, weight, native):
    folders = ["exir", "backends", "schema", "codegen", "extension"]
    read = [
        f"executorch/{p}"
        for p in ("exir/passes/a.py", "backends/xnnpack/a.py", "schema/program.fbs")
    ]
    relevance = Relevance("executorch", folders, result("failed", "edge"), read)
    assert (relevance.to_overlay([path], ""), relevance.native([path])) == (weight, native)


@pytest.mark.parametrize(
    ("path", "subject", "weight"),
    [
        ("exir/a.py", "Fix the lowering of aten.unfold", Weight.FIRST_FOUR),
        ("exir/a.py", "Add unfolding", Weight.LIKELY),
        ("exir/unread.py", "Fix unfold", Weight.POSSIBLE),
    ],
)
def test_a_commit_that_names_the_failing_operator_is_tested_first(path, subject, weight):
    failure = result("failed", "edge", "SpecViolationError aten.unfold")
    relevance = Relevance("executorch", ["exir"], failure, ["executorch/exir/a.py"])
    assert relevance.to_overlay([path], subject) == weight


@pytest.mark.parametrize(
    ("message", "number"),
    [
        ("Fix it (#12) (#34)\nPull Request resolved: https://example.invalid/a/b/pull/12", 34),
        ("Fix #9\nPull Request resolved: https://example.invalid/a/b/pull/7277\n", 7277),
        ("Merge pull request #5 from a/b\n", 5),
        ("Fix it\nAs in that one (#3)\n", None),
    ],
)
def test_the_pull_request_is_the_commits_own(message, number):
    assert pull_request(message) == number


def test_a_version_has_a_dot_and_no_v():
    ends = ["2.6.0", "2.7.0.dev20250101", "v0.4.0", "1234567", "1234567b0", "git:0.4.0"]
    revisions = ["v0.4.0", "1234567", "1234567b0", "0.4.0"]
    assert [read_end(end) for end in ends] == [*map(Release, ends[:2]), *revisions]


def test_a_clone_is_at_hand_if_it_is_named_or_cached(project, tmp_path):
    path = project.pins('[repos]\nexecutorch = "somewhere"', old=("10.0.0", "20.0.0"))
    with Cache(tmp_path / "cache") as cache:
        assert clone_at_hand(load_project(path), cache, "executorch")
        assert not clone_at_hand(load_project(path), cache, "torch")
        cache.entry("clones", files.key(OFFICIAL_REPOS["torch"]))
        assert clone_at_hand(load_project(path), cache, "torch")
