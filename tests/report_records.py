"""Records for the tests of reports and history."""

from msgspec.structs import replace
from support import ROOT, record, result

from harness.results.assess import assess
from harness.results.attempts import fold
from harness.results.record import Bump, KnownFailure, NumericError, OverlayRecord

REAL = ROOT / "tests" / "fixtures" / "v1" / "record.json"
"""A real run of examples/assert-metadata."""

AWKWARD = (
    "</script><img src=x onerror=\"document.title='ran'\"></details> ``` `a` a|b \\| ]]> &amp; "
    "@octocat #12 [link](page.html) **bold** {{ 7*7 }} <!-- \x1b[31m\x00\x07\ufffe\u202eé\n"
    "```\n# heading\r\n| row |"
)


def flaky(**fields):
    return fold([result(**fields), result("failed", "run", "Flake", **fields)])


def wrong(max_abs=0.5, non_finite=0, **fields):
    error = NumericError(max_abs, 0.0, 1e-4, 1e-4, non_finite)
    return result("failed", "compare", "values", error=error, **fields)


def bumped(*pairs, torch="2.16.0+cpu", **fields):
    """A bump of torch with a case for each pair of the baseline's result and the candidate's."""
    results = [
        replace(side, pin=pin, case=f"s::{number}")
        for number, pair in enumerate(pairs)
        for pin, side in zip("ab", pair, strict=True)
    ]
    made = record(*results, command="bump", **fields)
    return assess(with_pin(made, "b", loaded={"torch": torch, "executorch": "1.6.0"}))


def with_pin(made, name, **fields):
    return replace(made, pins={**made.pins, name: replace(made.pins[name], **fields)})


def eventful(command="run"):
    """One of everything that the terminal's summary has a line for."""
    error = NumericError(0.25, 0.5, 1e-4, 1e-4)
    made = record(
        *(result(case=f"s::{name}") for name in ("flake", "snap", "lost")),
        result(case="s::breaks", graphs={"export": "x\nold_op\n"}),
        result(case="s::grows", program_size=1000),
        result("failed", "edge", "Old", case="s::old"),
        result("failed", "edge", "Old", case="s::mended"),
        result(
            "failed",
            "compare",
            "values",
            pin="b",
            case="s::breaks",
            message="the values differ",
            traceback="Traceback: the last frame",
            culprit="layer.3",
            error=error,
            graphs={"export": "x\nnew_op\n"},
        ),
        flaky(pin="b", case="s::flake"),
        result(pin="b", case="s::snap", snapshot_diff="-stored_line\n+fresh_line\n"),
        result("error", pin="b", case="s::lost", message="the host went away"),
        result(pin="b", case="s::grows", program_size=2000),
        result("failed", "edge", "Old", pin="b", case="s::old"),
        result(pin="b", case="s::mended"),
        command=command,
        started="2025-03-01T02:00:00+00:00",
        notes=["a note on the run"],
        known_failures=[
            KnownFailure(case="s::*d", signature="edge: Old", reason="a listed reason")
        ],
    )
    laid = {"executorch": OverlayRecord("0.6.0", "5b6d35b156067d47")}
    made = with_pin(made, "a", packages={"numpy": "1.26"})
    made = with_pin(made, "b", packages={"numpy": "2.2"}, overlays=laid, notes=["a note on b"])
    if command == "bump":
        bump = Bump(
            candidate="b",
            moves={"torch": ("2.6.0", "2.7.0")},
            blame={"compare: values": "torch"},
            lands_first=["executorch"],
            crossed={"only-torch": made.pins["b"]},
            written=True,
        )
        made = replace(made, bump=bump)
    return assess(made)


def worded(text):
    """A run with `text` wherever a user's or a package's words can stand."""
    case, pin = f"{text}::{text}", f"p{text}"
    texts = ("message", "traceback", "stdout", "stderr", "culprit", "snapshot_diff")
    flow = text.replace("@", "")  # FLOW@PIN would be a replay.
    made = record(
        result(case=case, flow=flow, graphs={"export": ""}),
        result(
            "failed",
            "edge",
            text,
            pin=pin,
            case=case,
            flow=flow,
            graphs={"export": text},
            **dict.fromkeys(texts, text),
        ),
        result("failed", "build", pin=pin, case=f"{text}::<import>"),
        result("error", pin=f"q{text}"),
        notes=[text],
        known_failures=[KnownFailure(case=text, signature=text, reason=text, pin=f"r{text}")],
    )
    made = with_pin(made, "a", packages={"x": "1"})
    made = with_pin(made, pin, notes=[text], loaded={"torch": text}, packages={text: text})
    return assess(with_pin(made, f"q{text}", error=text or "?"))


def large(cases, message="wrong"):
    """Two pins, and a cause of its own for every tenth case."""
    old = [result(case=f"suite{n % 20}::case{n}", times={"export": n / 1e4}) for n in range(cases)]
    new = [
        replace(before, pin="b")
        if n % 10
        else result("failed", "edge", f"Error{n}", pin="b", case=before.case, message=message)
        for n, before in enumerate(old)
    ]
    return assess(record(*old, *new))
