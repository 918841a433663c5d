"""Bumps that move a package other than torch and executorch."""

import pytest

pytestmark = pytest.mark.real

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

# tabulate is a small dependency of executorch, and has had this name since 0.9.
TABULATE = """
import tabulate

@case
def needs_the_newer():
    return Example(torch.nn.ReLU(), (torch.ones(len(tabulate.SEPARATING_LINE)),))

@case
def indifferent():
    return Example(torch.nn.ReLU(), (torch.ones(2),))
"""


def test_another_package_moves_alone_and_gets_the_blame(real_project):
    real_project.pins('suites = ["suites"]\nflows = ["aten"]', old=("2.7.0", "0.6.0"))
    real_project.suite(TABULATE)
    done = real_project.harness("bump", "tabulate=0.8.10", "--retries=0", "-n1", code=1)
    assert done.record["pins"]["candidate"]["package_changes"] == {"tabulate": ["0.9.0", "0.8.10"]}
    assert done.cell("needs_the_newer", "candidate")["verdict"] == "regressed"
    assert done.cell("indifferent", "candidate")["verdict"] == "same"
    (cause,) = done.record["causes"]
    assert (cause["exception"], cause["blame"]) == ("AttributeError", "tabulate")


@pytest.mark.slow  # It builds five pins of its own.
def test_transformers_gets_the_blame_for_phi(real_project):
    """Three packages move, and the third is at fault (executorch issue 13195)."""
    real_project.write("pins.toml", PINS)
    real_project.write("suites/language.py", SUITE)
    moves = "torch=2.7.0", "executorch=0.6.0", "transformers=4.55.0"
    done = real_project.harness("bump", *moves, "--retries=0", code=1)
    (cause,) = done.record["causes"]
    assert (cause["stage"], cause["blame"]) == ("export", "transformers")
    assert "attrs" not in done.record["pins"]["candidate"]["package_changes"]
