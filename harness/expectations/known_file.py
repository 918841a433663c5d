"""Read and update known-failures.toml, which holds known failures and waivers."""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from harness import files
from harness.errors import InputError, unknown
from harness.expectations.entries import edit
from harness.expectations.neighbours import neighbours
from harness.pins.model import PACKAGES, Project
from harness.pins.sources import as_version
from harness.plan.flows import available_flows
from harness.results.record import CellId, KnownFailure, Size, WaivedCell, Waiver
from harness.tables import Value

FORMAT, NAME = 1, "known-failures.toml"
SIZES = Size.__struct_fields__
_START = f"# Listed cells still run, and must fail in exactly this way.\nformat = {FORMAT}\n"


def read_known(project: Project) -> list[KnownFailure]:
    return _Reader(project).read(project.folder / NAME)["failure"]


def read_waivers(project: Project) -> list[Waiver]:
    return _Reader(project).read(project.folder / NAME)["waiver"]


def update(
    project: Project,
    kind: str,
    remove: Collection[int],
    add: Sequence[KnownFailure | Waiver],
    amend: Mapping[int, dict[str, Any]],
) -> None:
    """Edit the `[[kind]]` entries. The old file stays unless the new one reads as intended."""
    if not (remove or add or amend):
        return
    path, reader = project.folder / NAME, _Reader(project)
    intended = reader.read(path)
    entries = intended[kind]
    for number, keys in amend.items():
        old = msgspec.to_builtins(entries[number - 1])
        excepted = {"except": old.get("except", []) + keys.get("except", [])}
        entries[number - 1] = msgspec.convert(old | keys | excepted, KnownFailure)
    intended[kind] = [*(e for number, e in enumerate(entries, 1) if number not in remove), *add]

    def check(draft: Path) -> None:
        if reader.read(draft) != intended:
            raise InputError("it does not hold the intended entries")

    text = files.read_text(path) if path.exists() else _START
    files.replace(path, edit(text, kind, remove, msgspec.to_builtins(add), amend), check)


class _Reader:
    """A reader of known-failures.toml, which checks each entry against the project's flows."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._own_flows = [*available_flows(project), "pytest", "shipped"]

    def read(self, path: Path) -> dict[str, list[Any]]:
        """Read both kinds of entry, so that a mistake in either is reported at once."""
        document = files.read_toml(path) if path.exists() else {}
        files.check_format(path, document.get("format", FORMAT), FORMAT)
        top = Value(document, path).table(["format", "failure", "waiver"])
        return {
            "failure": [self._failure(value) for value in _entries(top, "failure")],
            "waiver": [self._waiver(value) for value in _entries(top, "waiver")],
        }

    def _failure(self, value: Value) -> KnownFailure:
        optional = ["flow", "pin", "link", *PACKAGES, "flaky", "except", *SIZES]
        table = _table(value, ["case", "signature", "reason"], optional)
        return KnownFailure(
            **_texts(table, ["case", "signature", "reason", "pin", "link"]),
            torch=_versions(table["torch"]) if "torch" in table else None,
            executorch=_versions(table["executorch"]) if "executorch" in table else None,
            **_sizes(table),
            flow=self._flow(table["flow"]) if "flow" in table else None,
            flaky="flaky" in table and table["flaky"].flag(),
            excepted=[_cell(item) for item in table["except"].items()] if "except" in table else [],
        )

    def _waiver(self, value: Value) -> Waiver:
        table = _table(value, ["signature", "reason", "from", "to", "cells"], ["culprit", "link"])
        before, after = (
            {package: version.text() for package, version in table[side].table().items()}
            for side in ("from", "to")
        )
        if before.keys() != after.keys() or not before.keys() >= set(PACKAGES):
            value.fail(": from and to must name the same packages, torch and executorch among them")
        cells = [_table(item, ["case", "flow"], SIZES) for item in table["cells"].items()]
        return Waiver(
            **_texts(table, ["signature", "culprit", "reason", "link"]),
            before=before,
            after=after,
            cells=[
                WaivedCell(case=cell["case"].text(), flow=self._flow(cell["flow"]), **_sizes(cell))
                for cell in cells
            ],
        )

    def _flow(self, value: Value) -> str:
        name = value.text().partition("@")[0]  # A replayed flow is FLOW@BASELINE.
        if name not in self._own_flows and name not in self._other_flows:
            value.fail(f": {unknown('flow', name, self._own_flows)}")
        return value.text()

    @functools.cached_property
    def _other_flows(self) -> set[str]:
        projects = neighbours(self._project).projects
        return {Path(entry).stem for project in projects for entry in project.flows}


def _entries(top: dict[str, Value], kind: str) -> list[Value]:
    if kind in top and not isinstance(top[kind].raw, list):
        top[kind].fail(f"must be written [[{kind}]], with two brackets")
    return top[kind].items() if kind in top else []


def _table(value: Value, required: Sequence[str], optional: Sequence[str]) -> dict[str, Value]:
    """Read a table that must have the `required` keys, and may have the `optional` ones."""
    table = value.table([*required, *optional])
    for key in required:
        if key not in table:
            shape = {"from": "{ ... }", "to": "{ ... }", "cells": "[ ... ]"}.get(key, '"..."')
            value.fail(f"has no {key}; add {key} = {shape}")
    return table


def _texts(table: dict[str, Value], keys: Sequence[str]) -> dict[str, Any]:
    texts = {key: table[key].text() for key in keys if key in table}
    return texts | {"signature": " ".join(texts["signature"].split())}  # As pasted from a page.


def _sizes(table: dict[str, Value]) -> dict[str, Any]:
    """Read the keys of an entry that say how bad its failure may be."""
    sizes = {key: table[key] for key in SIZES if key in table and key != "any_error"}
    for key, value in sizes.items():
        whole = key in ("non_finite", "wrong_values")
        if type(value.raw) not in (int, int if whole else float) or not abs(value.raw) < math.inf:
            value.fail(f"is {value.shown}; it must be a {'whole ' * whole}number, without quotes")
        if value.raw < 0 and key not in ("snr_db", "figure"):
            value.fail(f"is {value.shown}; it cannot be negative")
    any_error = "any_error" in table and table["any_error"].flag()
    return {key: value.raw for key, value in sizes.items()} | {"any_error": any_error}


def _versions(value: Value) -> str:
    if version := as_version(value.text()):
        return f"=={version}"
    try:
        return str(SpecifierSet(value.text()))
    except InvalidSpecifier:
        value.fail(f'is {value.shown}; write a version or a range, e.g. ">=2.7,<2.13"')


def _cell(value: Value) -> CellId:
    table = _table(value, CellId.__struct_fields__, [])
    return CellId(**{key: item.text() for key, item in table.items()})
