"""One cause for one bug, and the right blame for each."""

import pytest
from msgspec.structs import replace
from report_records import bumped, wrong
from support import record, result

from harness.results.assess import assess
from harness.results.causes import cause_by_cell
from harness.results.culprits import cause_key
from harness.results.record import Bump, KnownFailure, WaivedCell, Waiver

PASS = result()
TANH, MUL = wrong(culprit="aten.tanh.default in 1.1 (Tanh)"), wrong(culprit="aten.mul.Tensor")


def holding(*names):
    return wrong(operators={"export": dict.fromkeys(names, 1)})


def at(stage, kind, *culprits):
    return [result("failed", stage, kind, culprit=culprit) for culprit in culprits]


@pytest.mark.parametrize(
    ("failures", "causes"),
    [
        ([TANH, wrong(culprit="aten.tanh.default"), MUL], {"aten.tanh.default": 2, MUL.culprit: 1}),
        ([MUL, wrong(culprit="aten.mul_.Scalar in a (B)")], {"aten.mul": 2}),
        (at("export", "Error", "a.0 (Block)", "b (Block)", "c (Head)"), {"Block": 2, "Head": 1}),
        ([MUL, wrong(), wrong()], {MUL.culprit: 3}),
        ([MUL, holding("aten.sub.Tensor"), holding("aten.abs.default")], {MUL.culprit: 1, None: 2}),
        (
            [MUL, TANH, holding("aten.mul.Tensor"), wrong(), wrong()],
            {MUL.culprit: 2, "aten.tanh.default": 1, None: 2},
        ),
        (at("edge", "Error aten._assert", "aten.to.dtype", "aten.type_as.default"), {None: 2}),
        (at("load", "ImportError", "aten.add.Tensor", "aten.mul.Tensor"), {None: 2}),
    ],
)
def test_causes_that_share_a_signature(failures, causes):
    made = bumped(*((PASS, failure) for failure in failures))
    assert {cause.culprit: cause.cells for cause in made.causes} == causes
    owners = list(cause_by_cell(made).values())
    assert [owners.count(cause) for cause in made.causes] == [c.cells for c in made.causes]


def test_the_key_of_a_pair_is_the_same_wherever_the_operator_stands():
    assert cause_key(PASS, TANH) == ("compare: values", "aten.tanh")
    assert cause_key(result(delegated=1), result(delegated=0)) == ("budget: delegated", None)


def test_each_cause_gets_its_own_blame():
    takes, takes_none, at_run = result(delegated=2), result(delegated=0), result("failed", "run")
    small, large = (wrong(size, culprit="aten.sub.Tensor") for size in (0.001, 1))
    silent = wrong(culprit="aten.le.Tensor")
    # The baseline, the candidate, the new torch alone, and the new executorch alone.
    rows = [
        (PASS, TANH, TANH, PASS),
        (PASS, MUL, PASS, MUL),
        (takes, takes_none, takes, takes_none),
        (small, large, large, small),
        (at_run, silent, at_run, silent),
        [wrong(culprit="aten.abs.default")] * 4,
    ]
    made = bumped(*(row[:2] for row in rows))
    names = ("only-torch", "only-executorch")
    crossed = [
        replace(cell, pin=pin, case=f"s::{number}")
        for number, row in enumerate(rows)
        for pin, cell in zip(names, row[2:], strict=True)
    ]
    pins = dict.fromkeys(names, made.pins["b"])
    made = assess(
        replace(made, bump=Bump(candidate="b", moves={}, crossed=pins, crossed_results=crossed))
    )
    assert {cause.culprit or cause.signature: cause.blame for cause in made.causes} == {
        "aten.tanh.default": "torch",
        "aten.mul.Tensor": "executorch",
        "budget: delegated": "executorch",
        "aten.sub.Tensor": "torch",
        "aten.le.Tensor": "executorch",
        "aten.abs.default": None,
    }
    assert made.bump.blame == {"compare: values": "both", "budget: delegated": "executorch"}


def test_crashes_and_wrong_answers_come_before_wider_causes():
    common = [result("failed", "edge", f"Error{n}") for n in range(25)] * 2
    old = result("crashed", "run", "SIGABRT")
    failures = [*common, MUL, MUL, result("crashed", "run", "SIGSEGV")]
    made = bumped((old, old), *((PASS, failure) for failure in failures))
    signatures = [cause.signature for cause in made.causes]
    assert signatures[:3] == ["run: SIGSEGV", "compare: values", "edge: Error0"]
    assert signatures[-1] == "run: SIGABRT"  # It was there before, and blocks nothing.


def test_each_missing_backend_is_a_cause_and_stored_excuses_still_match():
    def lacking(backend, **fields):
        said = f"[method.cpp:88] Backend {backend} is not registered."
        return result("failed", "load", "RuntimeError 0x20", stderr=said, **fields)

    signature, other = "load: RuntimeError 0x20", result("failed", "load", "RuntimeError 0x20")
    vulkan = lacking("VulkanBackend", culprit="aten.mul.Tensor")
    failures = [lacking("CoreMLBackend")] * 3 + [vulkan, lacking("VulkanBackend"), other]
    made = bumped(*((PASS, failure) for failure in failures))
    causes = {cause.culprit: cause.cells for cause in made.causes}
    assert causes == {"CoreMLBackend": 3, "VulkanBackend": 2, None: 1}
    assert cause_key(PASS, vulkan) == (signature, "VulkanBackend")

    entry = KnownFailure(case="s::c", signature=signature, reason="no GPU")
    assert assess(record(vulkan, known_failures=[entry])).exit_code == 0
    before, after = ({"torch": torch, "executorch": "1.6.0"} for torch in ("2.15.0", "2.16.0"))
    move = {"before": before, "after": after, "cells": [WaivedCell(case="s::0", flow="portable")]}
    for culprit in (None, "aten.mul.Tensor", "VulkanBackend"):
        waiver = Waiver(signature=signature, culprit=culprit, reason="no GPU", **move)
        assert bumped((PASS, vulkan), (PASS, PASS), waivers=[waiver]).exit_code == 0
