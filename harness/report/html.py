"""Lay the summary and every cell out as one HTML page, which loads nothing from elsewhere."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from harness.history.trends import History
from harness.report import plots, text, trends
from harness.report.html_cells import cell_data, unaltered
from harness.report.summary import EXPECTED, Summary, totals
from harness.results.coverage import core_operators
from harness.results.record import Record
from harness.results.wording import plural

# Lists that the table of cells holds in full are cut to this.
_MOST_ROWS = 200
_STYLES = ("base", "causes", "pins", "cells", "coverage", "trends")
# The files share one scope, and each uses only those before it.
_SCRIPTS = ("elements", "cells", "address", "detail", "list", "grid", "filters", "table", "main")


def render(record: Record, history: History) -> str:
    """Write the page of a run. `history` holds the stored runs up to this one."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("harness.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = '"use strict";\n' + _joined("script", _SCRIPTS, "js")
    summary = Summary(record)
    index, details = cell_data(summary)
    return environment.get_template("page.html").render(
        record=record,
        summary=summary,
        history=history,
        core_operators=core_operators(record),
        first_seen={cause.signature: cause.first for cause in history.causes},
        expected=EXPECTED,
        most=_MOST_ROWS,
        plots=plots,
        text=text,
        trends=trends,
        plural=plural,
        totals=totals,
        unaltered=unaltered,
        style=Markup(_joined("style", _STYLES, "css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        index=Markup(index),
        details=Markup(details),
    )


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else text.printable(str(value))


def _joined(folder: str, names: tuple[str, ...], suffix: str) -> str:
    root = resources.files("harness.report").joinpath("page", folder)
    return "\n".join(root.joinpath(f"{name}.{suffix}").read_text("utf-8") for name in names)
