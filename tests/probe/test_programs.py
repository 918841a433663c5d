"""The generator, without torch. tests/real/test_programs_real.py holds it against eager."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from program_checks import check_names

from harness.probe.programs.draft import GROUPS
from harness.probe.programs.generate import generate
from harness.probe.programs.model import walk
from harness.probe.programs.source import render
from harness.probe.programs.themes import THEMES

FIXED = {
    f"{name}[{number}]": generate(theme, f"{name}[{number}]")
    for name, theme in THEMES.items()
    for number in range(theme.count)
}
REPEATING = ["reuse", "twin"]  # These groups add steps that are named for what they repeat.
DIGEST = """
import hashlib
from harness.probe.programs.generate import generate
from harness.probe.programs.source import render
from harness.probe.programs.themes import THEMES
text = "".join(render(generate(t, f"{n}{i}", i > 1)) for n, t in THEMES.items() for i in range(4))
print(hashlib.sha256(text.encode()).hexdigest())
"""


def of_theme(name):
    return [program for key, program in FIXED.items() if key.startswith(f"{name}[")]


@settings(max_examples=200)
@given(st.sampled_from(list(THEMES)), st.integers(0, 10**6), st.booleans())
def test_a_program_is_small_and_uses_only_what_it_defined(theme, seed, wide):
    program = generate(THEMES[theme], str(seed), wide)
    assert 3 <= len(program.operators) <= 10
    check_names(program)
    ast.parse(render(program), feature_version=(3, 10))


def test_programs_do_not_depend_on_the_hash_seed():
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", DIGEST], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(digests) == 1


def test_the_suite_has_distinct_programs_and_reaches_every_group():
    assert len({render(replace(program, seed="")) for program in FIXED.values()}) == len(FIXED)
    reached = {name for program in FIXED.values() for name in program.operators}
    assert (
        sorted(group for group, names in GROUPS.items() if reached.isdisjoint(names)) == REPEATING
    )


def test_step_functions_take_only_values_that_were_never_rounded():
    stepped = {"floor", "ceil", "round", "trunc", "sign", "compare", "argmax", "nonzero"}
    seen = 0
    for seed in range(300):
        program = generate(THEMES["masks"], str(seed), wide=True)
        for step in walk(program.steps):
            if step.operator in stepped:
                seen += 1
                assert all(program.values[name].exact for name in step.uses), step.code
    assert seen > 100


@pytest.mark.parametrize("theme", ["reused_layers", "reused_blocks"])
def test_a_layer_is_applied_twice_or_shares_its_weight(theme):
    for program in of_theme(theme):
        calls = [name for step in program.steps for name in step.uses if "layer" in name]
        assert len(set(calls)) < len(calls) or any(layer.tied_to for layer in program.layers)


def test_writes_reach_intermediates_views_inputs_and_buffers():
    targets = set()
    for program in FIXED.values():
        for step in program.steps:
            if not step.results:
                target = program.values[step.uses[0]]
                targets.add((target.storage.rstrip("0123456789"), target.storage != target.name))
    assert targets >= {("v", False), ("v", True), ("x", False), ("x", True), ("self.buffer", False)}


def test_control_flow_is_nested():
    for program in of_theme("nested"):
        assert sum(bool(step.bodies) for step in walk(program.steps)) > sum(
            bool(step.bodies) for step in program.steps
        )


def test_only_programs_that_are_odd_as_a_whole_or_branch_run_alone():
    odd = {name for name, theme in THEMES.items() if theme.ending} ^ {"no_input", "unused_weight"}
    for key, program in FIXED.items():
        source = render(program)
        branches = re.search(r"^ {8}\S.*torch\.cond\(", source, re.MULTILINE) is not None
        assert ("alone=True" in source) == (key.partition("[")[0] in odd or branches), key
