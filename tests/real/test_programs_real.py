"""`builtin:programs` on the real pin. One run serves every test, since imports are most of it."""

import pytest
from support import ROOT, Project

pytestmark = pytest.mark.real

CHECKS = """
from dataclasses import replace

import torch

from harness import Example, case
from harness.probe.programs.generate import generate
from harness.probe.programs.source import load, render
from harness.probe.programs.themes import THEMES


def straight_programs(each):
    # Eager compiles each step of control flow, which takes a second.
    for name, theme in THEMES.items():
        for number in range(each):
            program = generate(theme, f"{name}[{number}]", wide=number % 2 == 1)
            if not any(step.bodies for step in program.steps):
                yield program


@case
def shapes_and_dtypes_are_those_of_eager():
    for program in straight_programs(20):
        values = [value for step in program.steps for value in step.results]
        example = load(render(replace(program, outputs=(*map(str, values), "None"))))
        for call, args in enumerate((example.args, *example.more_args)):
            with torch.no_grad():
                tensors = example.module(*args)
            for value, tensor in zip(values, tensors):
                where = program.seed, value
                assert tensor.dtype == getattr(torch, value.dtype), where
                assert tensor.isfinite().all(), where
                assert tensor.is_contiguous() or not value.contiguous, where
                for size, real in zip(value.shape, tensor.shape, strict=True):
                    fixed = isinstance(size, int)
                    assert size == real if fixed else size.sizes[call:][:1] in ((), (real,)), where
    return Example(torch.nn.ReLU(), (torch.ones(2),))


@case
def values_come_from_the_seed_and_not_from_torch():
    for program in straight_programs(2):
        built = []
        for torch_seed, seed in [(1, "a"), (2, "a"), (1, "b")]:
            torch.manual_seed(torch_seed)
            example = load(render(replace(program, seed=seed)))
            held = (*example.args, *example.module.state_dict().values())
            built.append([torch.as_tensor(tensor).tolist() for tensor in held])
        assert built[0] == built[1] != built[2], program.seed
    return Example(torch.nn.ReLU(), (torch.ones(2),))
"""
SLICE = ["conv_blocks[0]", "writes_to_views[1]", "buffers[1]", "cond[1]", "dynamic[1]"]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("programs"))
    project.write("pins.toml", (ROOT / "pins.toml").read_text())
    project.write("generator.py", CHECKS)
    chosen = " or ".join(["generator::", *(f"programs::{name}" for name in SLICE)])
    suites = ["--suite", "builtin:programs", "--suite", "generator.py"]
    return project.harness("run", *suites, "-k", chosen, "--pin", "stable", "--flow", "portable")


@pytest.mark.parametrize(
    "name",
    [
        "shapes_and_dtypes_are_those_of_eager",
        "values_come_from_the_seed_and_not_from_torch",
        *SLICE,
    ],
)
def test_the_case_passes(done, name):
    assert done.cell(name)["outcome"] == "passed", done.cell(name)["message"]
