"""What the reports say of a real XNNPACK run."""

import pytest

pytestmark = pytest.mark.real

SUITE = """
import torch
from harness import Example, case, needs

needs(packed=True)

@case(channels=[2, 3, 4, 5])
def conv(channels):
    return Example(torch.nn.Conv2d(channels, 4, 3), (torch.randn(1, channels, 8, 8),))
"""


def test_delegated_operators_are_covered_and_the_snr_is_shown(real_project):
    top = 'suites = ["suites"]\nflows = ["xnnpack", "xnnpack-int8"]'
    real_project.pins(top, stable=("2.15.0", "1.6.0"))
    real_project.write("suites/nets.py", SUITE)
    done = real_project.harness("run", "-n1", code=0)
    assert done.cell("conv[2]", flow="xnnpack")["packed"]
    for coverage in done.record["coverage"].values():
        assert "aten.convolution.default" in coverage["passed"]
    ratio = done.cell("conv[2]", flow="xnnpack-int8")["metrics"]["snr_db"]
    assert f"snr_db: nets::conv[2] (xnnpack-int8): {ratio:.1f} dB on stable" in done.out
