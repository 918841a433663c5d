"""Markdown, JUnit, the trace, the schema, the compatibility table, and `harness report`."""

import html
import io
import itertools
import json
import re
from collections import Counter
from xml.etree import ElementTree

import jsonschema
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from report_records import AWKWARD, REAL, bumped, eventful, flaky, large, with_pin, worded, wrong
from rich.console import Console
from support import ROOT, Project, record, result

from harness.history.store import Store, encode, load
from harness.history.trends import build_history
from harness.report import compatibility, gfm, junit, markdown, terminal, trace
from harness.report import html as page
from harness.report.commands import commands_for
from harness.report.schema import schema
from harness.results.assess import assess
from harness.results.record import Attempt, KnownFailure, Outcome, Settings, WaivedCell, Waiver

PUBLISHED = json.loads((ROOT / "docs" / "record.schema.json").read_text("utf-8"))
GFM = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AS_TEXT = {
    "markdown": lambda made: html.unescape(re.sub("<.*?>", "", GFM.render(markdown.render(made)))),
    "html": lambda made: html.unescape(
        re.sub("<.*?>", "", page.render(made, build_history([])).partition("<script")[0])
    ),
    "junit": lambda made: "".join(ElementTree.fromstring(junit.render(made)).itertext()),
    "trace": lambda made: slices(made, "run")[0]["args"]["summary"],
}
pieces = st.sampled_from([*"`|\\\n\r<>*_#[]() -\x00", "```", "@octocat", "</details>", "<b>"])


def slices(made, kind):
    return [e for e in json.loads(trace.render(made))["traceEvents"] if e.get("cat") == kind]


@pytest.mark.parametrize("form", AS_TEXT)
@pytest.mark.parametrize("command", ["run", "bump"])
def test_every_report_says_what_the_terminal_says(form, command):
    made = eventful(command)
    wanted = [made.headline, "compare: values", "the values differ", "first wrong at layer.3"]
    wanted += ["5b6d35b156 over 0.6.0", "passed 1 of 2 attempts", "the host went away"]
    wanted += ["+fresh_line", "harness accept", "larger program", "numpy 1.26 to 2.2", "edge: Old"]
    wanted += ["a note on the run", "a note on b", "s::mended (portable, b)"]
    wanted += commands_for(made, made.causes[0])
    if command == "bump":
        wanted += ["blame: torch", "executorch can land first", "Moved pin a in"]
    else:
        wanted += ["entry 1 of known-failures.toml (s::*d) now passes"]
    text = AS_TEXT[form](made)
    assert [words for words in wanted if words not in text] == []


def test_markdown_leads_with_the_verdict_and_folds_what_is_no_news():
    made = eventful("bump")
    text = markdown.render(made)
    assert text.splitlines()[0] == f"## ❌ {made.headline}"
    shown, _, folded = text.partition("<details>")
    assert "compare: values" in shown
    assert "run: Flake" in shown  # It passed on the baseline.
    for quiet in ("edge: Old", "numpy"):
        assert quiet in folded and quiet not in shown
    assert all(c in text for cause in made.causes for c in commands_for(made, cause))
    assert "<summary>Flaky: 1 cause, 1 cell" in markdown.render(assess(record(flaky())))


@pytest.mark.parametrize("message", ["short", ("🔥" * 400 + "\n") * 50], ids=["short", "long"])
def test_markdown_fits_a_comment_and_counts_what_it_left_out(message):
    text = markdown.render(large(1000, message))
    assert len(text.encode()) <= markdown.LIMIT < 65536
    shown = text.count("### Regressed")
    assert shown > 0
    assert f"Left out: {100 - shown} of 100 new causes" in text
    assert text.count("<details>") == text.count("</details>")


def test_markdown_fits_whatever_the_length_of_a_name():
    text = markdown.render(worded("`é" * 50_000))
    assert len(text.encode()) <= markdown.LIMIT
    assert "that cannot be shown whole" in text


def test_markdown_has_no_fence_longer_than_github_can_match():
    assert "`" * 80 not in markdown.render(worded("`" * 300))


@settings(max_examples=40)
@example(AWKWARD)
@given(st.lists(pieces, max_size=8).map("".join))
def test_text_changes_no_structure_and_mentions_nobody(text):
    def structure(made):
        """The elements of the page, and the words that are outside any code."""
        rendered = GFM.render(markdown.render(made) + "\n" + compatibility.render(made))
        commands = '<pre><code class="language-sh">.*?</pre>|<p><em>Left out: . command.*?</p>'
        outside = re.sub(f"{commands}|<code.*?</code>", "", rendered, flags=re.S)
        return re.findall("<.*?>", outside), re.sub("<.*?>", "", outside)

    tags, words = structure(worded(f"x{text}x"))
    assert tags == structure(worded("x.x"))[0]
    assert not re.search(r"[@#|\\]|&lt;", words)


@settings(max_examples=25)
@example(AWKWARD)
@given(st.text(st.characters(), max_size=20))
def test_junit_and_the_trace_hold_any_text(text):
    made = worded(f"<{text}&")
    failure = ElementTree.fromstring(junit.render(made)).find(".//failure[@type!='verdict']")
    assert failure.text.startswith("<") and "&" in failure.text and len(failure) == 0
    assert slices(made, "run")


def junit_cells(made):
    root = ElementTree.fromstring(junit.render(made))
    for element in (root, *root):
        tags = Counter(child.tag for child in element.iter())
        counts = [int(element.get(name)) for name in ("tests", "failures", "errors")]
        assert counts == [tags["testcase"], tags["failure"], tags["error"]]
    return {
        f"{case.get('classname')} {case.get('name').split()[0]}": child.tag
        for case in root.iter("testcase")
        for child in case
        if not child.tag.startswith("system")
    }


def test_junit_gives_each_cell_its_meaning():
    assert junit_cells(eventful()) == {
        "harness verdict": "failure",
        "a.s old": "skipped",
        "a.s mended": "skipped",
        "b.s old": "skipped",
        "b.s breaks": "failure",
        "b.s flake": "failure",
        "b.s snap": "failure",
        "b.s lost": "error",
    }


def test_junit_is_red_exactly_where_the_run_is():
    cells = [result(), result("failed", "edge"), result("crashed", "export"), flaky()]
    cells += [result("skipped", "build"), result("error")]
    lists = [[], [KnownFailure(case="s::c", signature="edge: Error", reason="why")]]
    codes = set()
    for old, new, command, listed in itertools.product(cells, cells, ("run", "bump"), lists):
        made = assess(record(old, replace(new, pin="b"), command=command, known_failures=listed))
        red = set(junit_cells(made).values()) - {"skipped"}
        assert bool(red) == (made.exit_code != 0), made
        assert ("failure" in red) == (made.exit_code == 1), made
        codes.add(made.exit_code)
    assert codes == {0, 1, 3}


def test_the_trace_of_a_real_run_has_a_track_a_worker_and_stages_inside_attempts():
    made = load(REAL)
    attempts = [a for r in made.results if not r.cached for a in r.attempts]
    events = json.loads(trace.render(made))["traceEvents"]
    tracks = [e["args"]["name"] for e in events if e["name"] == "thread_name"]
    assert sorted(tracks) == sorted({"run", *(attempt.worker for attempt in attempts)})
    outer, inner = slices(made, "attempt"), slices(made, "stage")
    assert len(outer) == len(attempts) > 0
    assert len(inner) == sum(len(attempt.times) for attempt in attempts)
    for stage in inner:
        assert any(
            a["tid"] == stage["tid"] and a["ts"] <= stage["ts"] <= a["ts"] + a["dur"] - stage["dur"]
            for a in outer
        )


def test_the_trace_parts_shards_shows_a_crash_and_leaves_out_the_cache():
    def tried(case, *starts, **fields):
        crash = {"outcome": Outcome.CRASHED, "stage": "run", "times": {"export": 1.0}}
        attempts = [Attempt(started=s, seconds=3, worker="gw0", **crash) for s in starts]
        return replace(result("crashed", "run", case=case, **fields), attempts=attempts)

    cells = [tried("s::a", 5, 100), tried("s::b", 101), tried("s::c", 5, cached=True)]
    made = assess(record(*cells, started="1970-01-01T00:01:40+00:00"))
    first, second = slices(made, "attempt")
    assert (first["ts"], second["ts"]) == (0, 10**6)
    assert first["tid"] != second["tid"]
    stages = [(s["name"], s["ts"], s["dur"]) for s in slices(made, "stage")[:2]]
    assert stages == [("export", 0, 10**6), ("run", 10**6, 2 * 10**6)]


def test_the_trace_gives_a_cell_the_commands_of_its_own_cause():
    def wrong_in(operator):
        made = result("failed", "compare", "values", case=f"s::{operator}", culprit=operator)
        return replace(made, attempts=[replace(made.attempts[0], started=1)])

    made = assess(record(wrong_in("aten.add"), wrong_in("aten.mul")))
    cases = [each["args"]["commands"][0].split()[2] for each in slices(made, "attempt")]
    assert cases == ["s::aten.add", "s::aten.mul"]


def test_the_published_schema_is_that_of_the_record():
    jsonschema.Draft202012Validator.check_schema(PUBLISHED)
    assert schema() == PUBLISHED, "python -m harness.report.schema > docs/record.schema.json"


def test_the_schema_takes_records_and_refuses_others():
    validator = jsonschema.Draft202012Validator(PUBLISHED)
    good = json.loads(encode(eventful("bump")))
    for document in (good, json.loads(REAL.read_bytes()), {**good, "later": 1}):
        validator.validate(document)
    assert not validator.is_valid({**good, "schema": 2})
    assert not validator.is_valid({**good, "results": [{**good["results"][0], "outcome": "fine"}]})


def test_the_compatibility_table_excuses_nothing():
    made = record(
        result(flow="aten"),
        result("failed", "edge"),
        result("skipped", "build", pin="b", flow="aten"),
        result(pin="b"),
        result("error", pin="b", case="s::d"),
        result("error", pin="c"),
        known_failures=[KnownFailure(case="s::c", signature="edge: Error", reason="why")],
    )
    made = with_pin(made, "c", error="no wheel", loaded={}, definition={"torch": "9.0"})
    assert compatibility.render(assess(made)).splitlines()[2:5] == [
        "| `2.15.0+cpu` | `1.6.0` | ✅ 1/1 | ❌ 0/1 | `edge: Error` (1) |",
        "| `2.15.0+cpu` | `1.6.0` | skipped | ⚠️ 1/2, 1 without a result |  |",
        "| `9.0` | `?` | not set up | not set up |  |",
    ]


def test_report_writes_again_what_the_run_wrote(project):
    def flags(folder):
        return [word for name in names for word in (f"--{name}", f"{folder}/{name}")]

    names = ("markdown", "junit", "html", "trace")
    project.pins(old=("10.0.0", "20.0.0"), new=("10.2.0", "20.0.0"))
    ran = project.harness("run", "-n", "1", *flags("first"), code=1)
    jsonschema.validate(ran.record, PUBLISHED)
    again = project.harness("report", *flags("second"), "--compatibility", "table.md", code=0)
    assert (again.out, again.record) == (ran.out, ran.record)
    for name in names:
        assert project.read(f"first/{name}") == project.read(f"second/{name}")
        assert "SpecViolationError" in project.read(f"first/{name}")
    assert "| `10.0.0` | `20.0.0` | ✅ 3/3 |" in project.read("table.md")


def test_report_finds_a_run_by_file_or_by_part_of_its_id(tmp_path):
    project = Project(tmp_path)
    assert "no run yet" in project.harness("report", code=2).err
    for id in ("night-1", "night-2"):
        Store(tmp_path).save(replace(eventful(), id=id))
    assert project.harness("report", "t-1", "--exit-code", code=1).record["id"] == "night-1"
    assert project.harness("report", REAL, code=0).record["id"] == load(REAL).id
    assert "2 stored runs match" in project.harness("report", "night", code=2).err
    assert "no such file or stored run" in project.harness("report", "day", code=2).err


@pytest.mark.parametrize("form", ["markdown", "junit", "trace"])
def test_waivers_and_budgets_show_in_a_report(form):
    versions = [{"torch": version, "executorch": "1.6.0"} for version in ("2.15.0", "2.16.0", "3")]
    cells = [WaivedCell(case="s::0", flow="portable")]
    waivers = [
        Waiver(signature="budget: delegated", reason="it is agreed", before=a, after=b, cells=cells)
        for a, b in itertools.pairwise(versions)
    ]
    made = bumped(*[(result(delegated=2), result(delegated=0))] * 2, waivers=waivers)
    wanted = ["1 regression waived", "it is agreed", "the delegate takes no operator"]
    wanted += ["waiver 2 of known-failures.toml (budget: delegated) is for another move"]
    text = AS_TEXT[form](made)
    assert [words for words in wanted if words not in text] == []
    assert junit_cells(made) == {
        "harness verdict": "failure",
        "b.s 0": "skipped",
        "b.s 1": "failure",
    }


def test_reports_stay_short_with_many_causes_and_shared_failures():
    long = {"traceback": "a frame\n" * 500, "stderr": "noise\n" * 500}
    shared = [[result("failed", "edge", f"Old{n % 200}", **long)] * 2 for n in range(1000)]
    broken = [(result(), wrong(culprit=f"aten.op{n}.default")) for n in range(60)]
    made = bumped(*shared, *broken, (result(), result()))
    comment = markdown.render(made)
    assert len(re.sub("<details>.*?</details>", "fold", comment, flags=re.S).splitlines()) < 30
    assert "`compare: values at aten.op0.default`" in comment.partition("<details>")[0]
    assert "Already failing: 200 causes, 1,000 cells" in comment
    screen = Console(file=io.StringIO(), width=200)
    screen.print(terminal.summary(made))
    assert len(screen.file.getvalue().splitlines()) < 50
    assert junit.render(made).count(b"<system-err>") == 200


@pytest.mark.parametrize(
    ("sentence", "written"),
    [
        ("as of 2026-11-11, not today's (well-known) 2.16.0.", None),
        ('it fell by -3.5 dB at 12:30, e.g. in "naïve" mode!', None),
        (
            "stopped at --maxfail, in s::f(x) (my_pin).",
            "stopped at `--maxfail`, in `s::f(x)` (`my_pin`).",
        ),
        ("run `harness merge a`, then stop", None),
        ("ask @octocat's team, see GH-12 or #12", "ask `@octocat's` team, see `GH-12` or `#12`"),
    ],
)
def test_markdown_sets_only_names_as_code(sentence, written):
    assert gfm.prose(sentence) == (written or sentence)


@pytest.mark.parametrize("form", ["terminal", *AS_TEXT])
@pytest.mark.parametrize("command", ["run", "bump"])
def test_every_report_shows_the_snr_of_a_users_quantised_cases_only(form, command):
    def cells(case, ratio):
        own = {"case": case, "flow": "xnnpack-int8"}
        return [result(pin=p, metrics={"snr_db": ratio - n}, **own) for n, p in enumerate("ab")]

    # `metadata` is a built-in suite's name too, but this run has only the user's.
    mine = [cell for n in range(8) for cell in cells(f"metadata::net{n}", 26.14 + n)]
    swept = [cell for n in range(300) for cell in cells(f"sweep::op{n}", 13.5)]
    settings = Settings(suites=["suites", "builtin:sweep"])
    made = assess(record(*swept, *mine, command=command, settings=settings))
    screen = Console(file=io.StringIO(), width=200)
    screen.print(terminal.summary(made))
    text = screen.file.getvalue() if form == "terminal" else AS_TEXT[form](made)
    assert made.exit_code == 0 and "snr_db" in text and "13.5" not in text
    for n in range(8):
        assert f"metadata::net{n} (xnnpack-int8): {26 + n}.1 dB on a, {25 + n}.1 dB on b" in text
