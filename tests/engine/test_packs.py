"""The splitter, against a made-up child whose faults the test chooses."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.engine.packs.splitting import Splitter
from harness.probe import protocol
from harness.probe.packs.names import tag, tags_in
from harness.results.record import CellId, Outcome

KINDS = ["good", "raises", "crashes", "wrong", "unpackable"]


def split(kinds, clash=(), hurried=False):
    """Give the attempts by case, and what each child ran. Cases in `clash` fail only together."""
    ran = []

    def run(job):
        packed = isinstance(job.request, protocol.RunPack)
        names = [member.case for member in job.request.members] if packed else [job.request.case]
        ran.append(names)
        ending = Ending([protocol.Began("run")], exit_code=-11)
        found = {name: kinds[int(name)] for name in names}
        for name, kind in found.items():
            if packed and kind == "unpackable":
                ending.members[name].append(protocol.NotPackable())
        if "crashes" in found.values():
            return ending
        clashing = len(clash) > 0 and set(clash) <= set(names)
        if "raises" in found.values() or clashing or (not packed and "wrong" in found.values()):
            ending.replies.append(protocol.Failed("RuntimeError", "no"))
            return ending
        for name, kind in found.items():
            if packed and kind != "unpackable":
                verdict = protocol.Suspected if kind.startswith("wrong") else protocol.Passed
                ending.members[name].append(verdict())
        ending.replies.append(protocol.Passed())
        return ending

    jobs = [
        Job(
            CellId("a", f"s::{n}", "portable"),
            SimpleNamespace(hash_seed=1),
            (),
            protocol.RunCase("s.py", ".", 0, str(n), "portable"),
            timeout=1,
            hurried=hurried,
        )
        for n in range(len(kinds))
    ]
    found = Splitter(run, "w").results(jobs)
    assert hurried or sorted(e.result.case for e in found) == sorted(j.cell.case for j in jobs)
    return {each.result.case.removeprefix("s::"): each for each in found}, ran


@given(st.lists(st.sampled_from(["good"] * 6 + KINDS), min_size=1, max_size=40))
def test_each_member_has_the_outcome_that_it_has_alone_and_fails_only_alone(kinds):
    found, ran = split(kinds)
    for name, each in found.items():
        fails = kinds[int(name)] in ("raises", "crashes", "wrong")
        assert each.result.failing == fails
        assert each.failed_pack is None
        assert each.result.packed == ([name] not in ran)
        assert not (fails and each.result.packed)


@given(st.lists(st.sampled_from(["good"] * 6 + KINDS), min_size=1, max_size=40))
def test_in_a_hurry_the_first_failure_is_the_last_child(kinds):
    found, ran = split(kinds, hurried=True)
    failing = [name for name, each in found.items() if each.result.failing]
    if {"raises", "crashes", "wrong"}.isdisjoint(kinds):
        assert len(found) == len(kinds) and not failing
    else:
        assert ran[-1] == failing
    assert all(kinds[int(name)] in ("good", "unpackable") for name in found.keys() - failing)
    assert not any(each.failed_pack for each in found.values())


def test_a_pack_that_passes_is_one_child():
    found, ran = split(["good"] * 32)
    assert len(ran) == 1
    assert {(e.result.outcome, e.result.packed) for e in found.values()} == {(Outcome.PASSED, True)}


def test_one_crash_among_many_is_found_by_halves():
    found, ran = split(["good"] * 40 + ["crashes"] + ["good"] * 7)
    assert found["40"].result.outcome is Outcome.CRASHED
    assert len(ran) <= 12


def test_a_pack_whose_members_all_fail_is_not_split_again_and_again():
    _, ran = split(["raises"] * 48)
    assert len([names for names in ran if len(names) > 1]) <= 5


def test_members_that_fail_only_together_are_named_as_a_pack():
    found, _ = split(["good"] * 16, clash=("1", "6"))
    assert all(each.result.outcome is Outcome.PASSED for each in found.values())
    (pack,) = {each.failed_pack for each in found.values()} - {None}
    assert {tag("1"), tag("6")} <= set(tags_in(pack))
    assert len(tags_in(pack)) == 8


def test_a_failed_pack_leaves_out_the_members_that_fail_alone():
    found, _ = split(["good", "wrong", "wrong in a pack", "good"])
    assert [name for name, each in found.items() if each.result.failing] == ["1"]
    assert tags_in(found["2"].failed_pack) == [tag("0"), tag("2"), tag("3")]
