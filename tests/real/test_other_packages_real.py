"""A bump of three packages, of which the third is at fault (executorch issue 13195)."""

import pytest

pytestmark = [pytest.mark.real, pytest.mark.slow]  # It builds five pins of its own.

PINS = """
suites = ["suites"]
flows = ["portable"]

[pins.old]
torch = "2.6.0"
executorch = "0.5.0"
with = ["transformers==4.47.1"]
"""
SUITE = """
import torch
from harness import Example, case, needs

needs(packages=["transformers"])

class Phi(torch.nn.Module):
    def __init__(self):
        super().__init__()
        from transformers import PhiConfig, PhiModel

        config = PhiConfig(
            vocab_size=64, hidden_size=16, intermediate_size=32, max_position_embeddings=16,
            num_hidden_layers=1, num_attention_heads=2, use_cache=False,
        )
        self.model = PhiModel(config)

    def forward(self, tokens, mask):
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state

@case
def phi():
    return Example(Phi().eval(), (torch.randint(64, (1, 6)), torch.ones(1, 6, dtype=torch.long)))
"""


def test_transformers_gets_the_blame_for_phi(real_project):
    real_project.write("pins.toml", PINS)
    real_project.write("suites/language.py", SUITE)
    moves = "torch=2.7.0", "executorch=0.6.0", "transformers=4.55.0"
    done = real_project.harness("bump", *moves, "--retries=0", code=1)
    (cause,) = done.record["causes"]
    assert (cause["stage"], cause["blame"]) == ("export", "transformers")
    assert "attrs" not in done.record["pins"]["candidate"]["package_changes"]
