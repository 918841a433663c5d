"""List the cases: the cover of each row, less what eager refuses."""

import functools
import warnings
from collections.abc import Iterator
from random import Random

import torch

from _sweep.build import example_of
from _sweep.cover import Labels, cover
from _sweep.recipe import name_of, recipe_of
from _sweep.rows import Row
from _sweep.tables import ROWS


def names() -> Iterator[str]:
    for row in ROWS.values():
        runs = functools.cache(functools.partial(runs_in_eager, row))
        for labels in cover(row, runs):
            if runs(labels):
                yield name_of(row, labels)


def runs_in_eager(row: Row, labels: Labels) -> bool:
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            example = example_of(recipe_of(row, sorted(labels)), Random(0))
            for args, _ in example.inputs:
                example.module(*args)
    except Exception:  # Eager refuses with errors of many types.
        return False
    return True
