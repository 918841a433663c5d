"""Small generated programs: shared values, layers, views, writes, buffers and control flow.

A case's id decides its operators and shapes. The id and the run's seed decide its values.
"""

from dataclasses import replace

import torch

from harness import Example, cases_from, needs
from harness.probe.programs.generate import generate
from harness.probe.programs.source import load, render
from harness.probe.programs.themes import THEMES

needs(packed=True)


def names() -> list[str]:
    return [f"{name}[{number}]" for name, theme in THEMES.items() for number in range(theme.count)]


def build(name: str) -> Example:
    program = generate(THEMES[name.partition("[")[0]], name)
    return load(render(replace(program, seed=f"{name} {torch.initial_seed()}")))


cases_from(names, build)
