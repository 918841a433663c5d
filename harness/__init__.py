"""The names that suites and flows import. Inside a pin too, they need only the standard library."""

from harness.probe.authoring.calls import Outputs, Reference, Runner
from harness.probe.authoring.cases import Example, Output, case, cases_from, needs, skip
from harness.probe.authoring.shipped import Shipped
from harness.probe.check import check
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial

__all__ = [
    "Example",
    "Flow",
    "Output",
    "Outputs",
    "Reference",
    "Runner",
    "Shipped",
    "Stored",
    "Trial",
    "case",
    "cases_from",
    "check",
    "needs",
    "skip",
]
__version__ = "0.1.0"
