"""Name the cause that a cell belongs to, by its signature and its culprit."""

import re

from msgspec.structs import replace

from harness.results import drift
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.names import BUDGET, Signature
from harness.results.record import Outcome, Result, Verdict

CauseKey = tuple[str, str | None]
"""A signature and a culprit."""

_LINKER_ERRORS = ("undefined symbol", "Symbol not found", "cannot open shared object")
_MISSING_BACKEND = re.compile(r"Backend (\w+) is not (?:registered|available)")
_SUBMODULE = re.compile(r".* \((\w+)\)", re.S)
_OPERATOR = re.compile(r"([\w.]+)(?: in .*)?", re.S)


def cause_key(
    baseline: Result | None, candidate: Result, budgets: Budgets = NO_BUDGETS
) -> CauseKey:
    """Give the signature and the culprit by which a regressed cell is grouped with others."""
    if baseline and (over := over_budget(baseline, candidate, budgets)):
        return Signature.spell(BUDGET, next(iter(over))), None
    return cause_signature(candidate), missing_backend(candidate) or culprit_key(candidate)


def as_regressed(result: Result) -> Result:
    """Give a cell as reports show it: if only its drift is new, without its old failure."""
    if not result.only_drift:
        return result
    details = dict.fromkeys(["message", "exception", "origin", "traceback", "culprit"])
    return replace(result, stage="eager", stderr="", **details)


def cause_signature(result: Result) -> str:
    """Give the signature of a cell's cause: its drift, its exceeded budget, or its failure."""
    if result.only_drift:
        return drift.signatures(result.drift)[0]
    if result.over_budget:
        return Signature.spell(BUDGET, result.over_budget[0])
    return result.signature or result.outcome.value


def signatures(result: Result) -> set[str]:
    """Give the signature of each way in which a cell went wrong.

    A known failure has to cover them all.
    """
    return {*_besides_drift(result), *drift.signatures(result.drift)}


def regressions(result: Result) -> set[str]:
    """Give the signature of each way in which a cell regressed. A waiver must cover them all."""
    return set(drift.signatures(result.drift)) if result.only_drift else signatures(result)


def _besides_drift(result: Result) -> set[str]:
    if result.older_runtime:
        return set()
    if result.outcome is Outcome.PASSED or result.over_budget:
        return {Signature.spell(BUDGET, name) for name in result.over_budget}
    if not result.failing:
        return {cause_signature(result)} if result.verdict is Verdict.REGRESSED else set()
    found = {result.signature, *(attempt.signature for attempt in result.attempts)}
    return {signature for signature in found if signature}


def culprit_key(result: Result) -> str | None:
    """Give the culprit that separates a cell from others of its signature, if one does.

    A signature that names an operator is exact already: the culprit may be any of the operators
    that decompose into that one. A runtime that does not load, or that lacks a backend, is no
    operator's fault.
    """
    if not result.culprit or Signature.parse(result.signature).operator:
        return None
    return None if native_code_fails(result) or missing_backend(result) else family(result.culprit)


def missing_backend(result: Result) -> str | None:
    """Name the backend that a cell's program needs and the runtime lacks.

    The runtime raises one code for all backends, so their failures share a signature.
    """
    if result.outcome is Outcome.LOWERED and not (result.over_budget or result.only_drift):
        return ", ".join(result.missing_backends) or None
    found = result.failing and _MISSING_BACKEND.search(f"{result.message}\n{result.stderr}")
    return found[1] if found else None


def without_place(culprit: str) -> str:
    """Reduce `aten.add.Tensor in 1.1 (Tanh)` to the operator, and `1.1 (Tanh)` to the class."""
    found = _OPERATOR.fullmatch(culprit) or _SUBMODULE.fullmatch(culprit)
    return found[1] if found else culprit


def family(culprit: str) -> str:
    """Reduce a culprit to its operator family, e.g. `aten.add_.Tensor` to `aten.add`.

    An operator's overloads and its in-place form mostly lower to one kernel.
    """
    name = ".".join(without_place(culprit).split(".")[:2])
    return name if name.endswith("__") else name.removesuffix("_")


def native_code_fails(result: Result) -> bool:
    """Say whether a cell failed because the runtime's native library did not load."""
    in_import = result.exception in ("ImportError", "ModuleNotFoundError", "OSError")
    unresolved = any(text in (result.message or "") for text in _LINKER_ERRORS)
    crashed = result.outcome is Outcome.CRASHED and "create_module" in result.stderr
    return result.failing and (crashed or unresolved or (result.stage == "load" and in_import))
