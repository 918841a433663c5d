"""Judge how likely a change to a native file is to have affected a cell.

A file's circle says how close it is to the cell: its kernel, its delegate, a header, and so on.
"""

import math
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.diagnose.bisect import cpp
from harness.diagnose.bisect.native_code import SOURCES, NativeCode, base_name
from harness.envs.layout import matches
from harness.results.bisection import Circle
from harness.results.record import Result

# The strength of a change that is in a circle's files, but seems to leave the cell's code alone.
_FAINT = 0.02
_LINKS_KERNELS = re.compile(r"\w*ops_lib\b|[\w-]+\.yaml|\w*KERNELS_OPTIMIZED|\w+_kernels\b")
_OPERATOR_ENTRY = re.compile(r"^- (?:op|func): *([\w:.]+)(.*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


@dataclass(frozen=True)
class Suspicion:
    """Why a change to one file may have caused the failure, and how strongly it is suspected.

    `strength` compares changes within one circle. `names` are the definitions that changed.
    """

    circle: Circle
    reason: str
    strength: float = 1.0
    names: Sequence[str] = ()
    quoted: bool = False  # It adds or removes the text of the failure's message.


def names_operator(failure: Result) -> bool:
    """Say whether a failure's signature names an operator, as when a kernel refuses its input."""
    return bool(re.search(r"\w\.\w", str(failure.signature)))


class Circles:
    """Sorts files by how close they are to the code of a failing cell, and judges their changes."""

    def __init__(self, code: NativeCode, failure: Result) -> None:
        self._code = code
        said = [failure.signature, failure.message, failure.culprit, failure.stderr]
        self._said = " ".join(filter(None, said))
        self._in_a_kernel = names_operator(failure)
        self._named = set(re.findall(r"[\w.]*\w", self._said.replace("::", ".")))
        self._named_operators = {base_name(name) for name in self._named if "." in name}

    def circle(self, path: str) -> Circle | None:
        """Give the closest circle that a file is in, or None if the cell is not known to run it."""
        code, layout = self._code, self._code.layout
        if matches(path, layout.unused):
            return None
        if path in code.kernels:
            return "kernel"
        if code.in_delegate(path):
            return "delegate"
        if code.operators and matches(path, layout.operator_lists + layout.build_files):
            return "registration"
        if matches(path, layout.binding + layout.executor) and not path.endswith("_aten.cpp"):
            return "binding"
        return "included" if path in code.included else None

    def suspect(self, path: str, before: str | None, after: str | None) -> Suspicion:
        """Judge one change to a file, given its text before and after.

        A text is None where it cannot be read, as for a submodule.
        """
        circle = self.circle(path)
        assert circle is not None
        if before is None or after is None:
            found = Suspicion(circle, f"changes {path}, {self._role(circle, path)}")
        elif circle == "registration":
            found = self._registration(path, before, after)
        else:
            found = self._code_change(circle, path, before, after)
        strength, reason = found.strength, found.reason
        if self._code.same_at_both_ends(path):
            strength, reason = strength * _FAINT, f"{reason}; the file is the same at both ends"
        elif circle == "binding" and self._in_a_kernel:
            pass  # The executor and the binding only pass on what the kernel said.
        elif self._says(cpp.phrases(before or "") ^ cpp.phrases(after or "")):
            reason = f"{reason}; it adds or removes the failure's message"
            return Suspicion(circle, reason, max(strength, 1) * 5, found.names, quoted=True)
        elif posixpath.basename(path) in self._named or self._says(cpp.phrases(after or "")):
            strength, reason = strength * 5, f"{reason}; the failure points to this file"
        elif base_name(self._code.kernels.get(path, "")) in self._named_operators:
            strength *= 5
        return Suspicion(circle, reason, strength, found.names)

    def _says(self, phrases: Iterable[str]) -> bool:
        """Say whether the failure's output contains any of these phrases."""
        # A message that only gives an error's code says nothing of where that arose.
        return any(phrase in self._said and not phrase.endswith("0x") for phrase in phrases)

    def _role(self, circle: Circle, path: str) -> str:
        """Say what a file has to do with the cell, in words that can follow its name."""
        code = self._code
        if circle == "kernel":
            return f"a kernel of {code.kernels[path]}"
        if circle == "included":
            return f"which {posixpath.basename(code.included[path])} includes"
        if circle == "delegate":
            return f"which the {code.backend} delegate is built from"
        if circle == "registration":
            return "which has a part in choosing the kernels"
        binds = matches(path, code.layout.binding)
        return "a part of the Python binding" if binds else "which loads or runs every program"

    def _code_change(self, circle: Circle, path: str, before: str, after: str) -> Suspicion:
        """Judge a change to source code by whether the cell reaches the changed definitions."""
        role = self._role(circle, path)
        if not path.endswith(SOURCES):
            return Suspicion(circle, f"changes {path}, {role}", 0.3)
        names = cpp.changed_names(before, after)
        if not names and before and after:
            return Suspicion(circle, f"changes only comments or names in {path}, {role}", _FAINT)
        strength = 0.5 if circle == "binding" and matches(path, self._code.layout.executor) else 1.0
        if circle == "included":
            distances = self._code.distances
            if distances.keys().isdisjoint(names):
                distances, role = self._code.used_by_executor, "which the executor uses"
            names = sorted((name for name in names if name in distances), key=distances.__getitem__)
            if not names:
                role = self._role(circle, path)
                return Suspicion(circle, f"changes other code in {path}, {role}", _FAINT)
            # A fault in what all kernels share would have shown in every cell.
            shared = not matches(path, self._code.layout.kernels)
            strength = (0.3 if shared else 1) / math.sqrt(distances[names[0]])
        what = f"{names[0]} in {path}" if names and names[0] else path
        return Suspicion(circle, f"changes {what}, {role}", strength, names)

    def _registration(self, path: str, before: str, after: str) -> Suspicion:
        """Judge a change to an operator list or a build file by whether it affects the kernels."""
        if matches(path, self._code.layout.operator_lists):
            entries = set(_OPERATOR_ENTRY.findall(before)) ^ set(_OPERATOR_ENTRY.findall(after))
            listed = {base_name(name if "::" in name else f"aten.{name}") for name, _ in entries}
            for operator in self._code.operators:
                if base_name(operator) in listed:
                    return Suspicion("registration", f"changes {operator}'s entry in {path}", 3)
        else:
            old, new = (Counter(_LINKS_KERNELS.findall(_uncommented(t))) for t in (before, after))
            if names := sorted((new - old) + (old - new)):
                return Suspicion("registration", f"changes the use of {names[0]} in {path}")
        role = self._role("registration", path)
        return Suspicion("registration", f"changes {path}, {role}", _FAINT)


def _uncommented(script: str) -> str:
    return re.sub(r"#.*", "", script)
