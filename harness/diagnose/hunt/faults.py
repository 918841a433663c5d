"""Which failures count as findings, and which of them have the same cause."""

import re
from dataclasses import dataclass

from harness.probe.programs.model import Dynamic, Program
from harness.results.culprits import culprit_key, native_code_fails
from harness.results.names import Signature
from harness.results.record import Outcome, Result

# What export raises for code that it does not support, or for a size that it has to specialise.
_EXPORT_REFUSALS = (
    "ConstraintViolationError",
    "GuardOnDataDependentSymNode",
    "UncapturedHigherOrderOpError",
    "Unsupported",
    "UserError",
)
# Where executorch says that an operator, or a dtype of it, is not in its operator set.
_REFUSING_FILES = {
    "SpecViolationError": "executorch/exir/verification/verifier.py",
    "RuntimeError": "executorch/exir/passes/__init__.py",
}
_OPERATOR_MISSING = "0x14"
# The runtime has one code for all that a kernel dislikes, and prints the reason.
_DTYPE_MISSING = "Unhandled dtype"
_LAYOUT_CHECK = re.compile(r"Check failed \(\w*dim_order")


@dataclass(frozen=True)
class Failure:
    """A program that failed, with its result in one flow. A `confirmed` one has been retried."""

    program: Program
    result: Result
    confirmed: bool = False


def is_fault(result: Result) -> bool:
    """Say whether a cell ended in a crash, a hang, an internal error or a wrong answer."""
    return result.failing and result.stage not in ("build", "eager") and not _is_refusal(result)


def _is_refusal(result: Result) -> bool:
    """Say whether a failure is torch or executorch cleanly declining an unsupported program."""
    if result.exception == "NotImplementedError":
        return True
    if result.stage == "export":
        return result.exception in _EXPORT_REFUSALS
    if result.stage == "load":
        return _OPERATOR_MISSING in Signature.parse(result.signature).words
    if result.stage == "run":
        return result.outcome is Outcome.FAILED and _DTYPE_MISSING in result.stderr
    return bool(result.origin and result.origin.file == _REFUSING_FILES.get(str(result.exception)))


def traits(program: Program) -> set[str]:
    """Name the operators of a program, and whatever else is unusual about it."""
    values = program.values.values()
    found = {*program.operators, *(value.dtype for value in values)}
    found.update(leaf.layout for leaf in program.leaves)
    found.update("channels_last" for layer in program.layers if layer.channels_last)
    found.update("dynamic" for v in values for size in v.shape if isinstance(size, Dynamic))
    found.update(["unusual"] * program.unusual)
    return found - {"float32", "contiguous"}


def explains(shrunk: Failure, other: Failure) -> bool:
    """Say whether a failure that has been shrunk accounts for another one.

    Wrong answers, crashes and a delegate's errors all look alike. For those, the other program
    must also have the same culprit, or all that the shrunk one needs to fail. Most kernels check
    the layout of their operands in the same way, and that is one cause for them all.
    """
    if _fails_layout_check(shrunk.result) and _fails_layout_check(other.result):
        return True
    if shrunk.result.signature != other.result.signature:
        return False
    if _signature_is_exact(shrunk.result):
        return True
    culprit = culprit_key(shrunk.result)
    same_culprit = culprit is not None and culprit == culprit_key(other.result)
    return same_culprit or traits(shrunk.program) <= traits(other.program)


def _fails_layout_check(result: Result) -> bool:
    return result.outcome is Outcome.FAILED and bool(_LAYOUT_CHECK.search(result.stderr))


def _signature_is_exact(result: Result) -> bool:
    """Say whether a failure's signature is specific enough to identify its cause."""
    raised_in_python = result.origin is not None and result.stage not in ("load", "run")
    return (
        raised_in_python
        or bool(Signature.parse(result.signature).operator)
        or native_code_fails(result)
    )
