"""The three models that the app ships, each lowered by the app's own function."""

import json
from pathlib import Path

import torch
from notes import export
from notes.models import SAMPLE_RATE, Dictation, Search, Writer

from harness import Example, case


@case
def search():
    """Phones hold an index of vectors, so a new program must still give the same ones."""
    note = json.loads(Path(__file__).with_name("indexed_note.json").read_text())
    return Example(
        Search(),
        Search.inputs(note["text"]),
        more_args=[Search.inputs("shopping")],
        lower=export.in_float,
        expected=torch.tensor([note["vector"]]),
    )


@case
def dictation():
    seconds = torch.arange(5 * SAMPLE_RATE) / SAMPLE_RATE
    rising_tone = torch.sin(2 * torch.pi * (200 + 300 * seconds) * seconds)
    sound = 0.3 * rising_tone + 0.01 * torch.randn(len(seconds))
    return Example(Dictation(), Dictation.inputs(sound), lower=export.in_float)


def predicts_alike(got, want):
    """Say whether two sets of logits are within 0.05 nats, as distributions of the next token."""
    got, want = got.log_softmax(dim=-1), want.log_softmax(dim=-1)
    return (want.exp() * (want - got)).sum() < 0.05


@case
def writer():
    """Each step after the first needs what the earlier ones left in the cache."""
    first, *rest = Writer.steps("The days of the week are Monday, Tuesday, Wednesday, Thursday,")
    return Example(Writer(), first, more_args=rest, lower=export.in_int8, judge=predicts_alike)
