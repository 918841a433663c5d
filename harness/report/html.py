"""One page that holds its own styles, script and data, and may load nothing."""

import base64
import hashlib
from collections import Counter
from importlib import resources

import jinja2
from markupsafe import Markup

from harness.history.trends import History
from harness.report import budgets, html_causes, overview, plots, text, trends
from harness.report.html_cells import cell_index, ranked
from harness.report.html_details import cell_details
from harness.results.coverage import core_operators
from harness.results.record import Record
from harness.results.wording import plural

# Lists that the table of cells holds in full are cut to this.
_MOST_ROWS = 200
_STYLES = ("base", "causes", "pins", "cells", "coverage", "trends")
# The files share one scope, and each uses only those before it.
_SCRIPTS = ("elements", "cells", "address", "detail", "list", "grid", "filters", "table", "main")


def render(record: Record, history: History) -> str:
    """`history` ends with this run."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = '"use strict";\n' + _joined("script", _SCRIPTS, "js")
    cards, cells = html_causes.cards(record), ranked(record)
    return environment.get_template("page.html").render(
        record=record,
        cause_groups=html_causes.groups(record, cards),
        core_operators=core_operators(record),
        not_run=Counter(cell.pin for cell in record.not_run),
        history=history,
        first_seen={cause.signature: cause.first for cause in history.causes},
        most=_MOST_ROWS,
        budgets=budgets,
        overview=overview,
        plots=plots,
        text=text,
        trends=trends,
        plural=plural,
        style=Markup(_joined("style", _STYLES, "css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=Markup(cell_index(record, cells, cards)),
        details=Markup(cell_details(record, cells, cards)),
    )


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else text.printable(str(value))


def _joined(folder: str, names: tuple[str, ...], suffix: str) -> str:
    root = resources.files("harness.report").joinpath("page", folder)
    return "\n".join(root.joinpath(f"{name}.{suffix}").read_text("utf-8") for name in names)
