"""Read known-failures.toml."""

from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from harness import files
from harness.errors import unknown
from harness.pins.model import PACKAGES, Project
from harness.pins.sources import as_version
from harness.plan.flows import available_flows
from harness.results.record import CellId, KnownFailure
from harness.tables import Value

FORMAT = 1
_REQUIRED = ("case", "signature", "reason")
_TEXTS = (*_REQUIRED, "flow", "pin", "link")


def known_path(project: Project) -> Path:
    return project.folder / "known-failures.toml"


def read_known(project: Project) -> list[KnownFailure]:
    path = known_path(project)
    if not path.exists():
        return []
    document = files.read_toml(path)
    files.check_format(path, document.get("format", FORMAT), FORMAT)
    top = Value(document, path).table(["format", "failure"])
    flows = [*available_flows(project), "pytest"]
    if "failure" in top and not isinstance(top["failure"].raw, list):
        top["failure"].fail("must be written [[failure]], with two brackets")
    return [_entry(value, flows) for value in top["failure"].items()] if "failure" in top else []


def _entry(value: Value, flows: list[str]) -> KnownFailure:
    table = value.table([*_TEXTS, *PACKAGES, "flaky", "except"])
    for key in _REQUIRED:
        if key not in table:
            value.fail(f'has no {key}; add {key} = "..."')
    texts = {key: table[key].text() for key in _TEXTS if key in table}
    texts["signature"] = " ".join(texts["signature"].split())  # As pasted from a page.
    if "flow" in texts and texts["flow"] not in flows:
        table["flow"].fail(f": {unknown('flow', texts['flow'], flows)}")
    return KnownFailure(
        **texts,
        **{package: _versions(table[package]) for package in PACKAGES if package in table},
        flaky="flaky" in table and table["flaky"].flag(),
        excepted=[_cell(item) for item in table["except"].items()] if "except" in table else [],
    )


def _versions(value: Value) -> str:
    if version := as_version(value.text()):
        return f"=={version}"
    try:
        return str(SpecifierSet(value.text()))
    except InvalidSpecifier:
        value.fail(f'is {value.shown}; write a version or a range, e.g. ">=2.7,<2.13"')


def _cell(value: Value) -> CellId:
    table = value.table(CellId.__struct_fields__)
    if len(table) != len(CellId.__struct_fields__):
        value.fail("needs pin, case and flow")
    return CellId(**{key: item.text() for key, item in table.items()})
