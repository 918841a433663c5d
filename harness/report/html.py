"""One page that holds its own styles, script and data, and may load nothing."""

import base64
import hashlib
from importlib import resources

import jinja2
from markupsafe import Markup

from harness.history.trends import History
from harness.report import overview, plots, text, trends
from harness.report.commands import commands_for
from harness.report.html_cells import cell_data
from harness.results.assess import plural
from harness.results.record import Record

# Lists that the table of cells holds in full are cut to this.
_MOST_ROWS = 200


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
    script = _asset("page.js")
    return environment.get_template("page.html").render(
        record=record,
        results={result.id: result for result in record.results},
        history=history,
        first_seen={cause.signature: cause.first for cause in history.causes},
        most=_MOST_ROWS,
        overview=overview,
        plots=plots,
        text=text,
        trends=trends,
        plural=plural,
        commands_for=commands_for,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(cell_data(record)),
    )


def _printable(value: object) -> object:
    return value if isinstance(value, Markup) else text.printable(str(value))


def _asset(name: str) -> str:
    return resources.files("harness.report").joinpath("page", name).read_text("utf-8")
