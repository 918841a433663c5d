"""The types of a run's JSON record. Fields may be added, with defaults; none may change."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from harness.probe import sketch
from harness.probe.measures import PERCENTAGE
from harness.results.names import CaseId

SCHEMA = 1
WHOLE_SUITE = "<import>"
"""Stands in a case's id for all the cases of a suite that no pin could list."""
PROJECT = "project"
"""Stands among the names of packages, in a bump's moves and blame, for the user's own code."""


class Outcome(StrEnum):
    """How a cell, or one attempt at it, ended."""

    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    FLAKY = "flaky"
    SKIPPED = "skipped"
    ERROR = "error"
    LOWERED = "lowered"

    @property
    def succeeded(self) -> bool:
        """Whether all went well that this host can try: a pass, or a program that it cannot run."""
        return self in (Outcome.PASSED, Outcome.LOWERED)


class Verdict(StrEnum):
    """How a cell compares with the same case and flow on the baseline."""

    SAME = "same"
    REGRESSED = "regressed"
    FIXED = "fixed"
    CHANGED = "changed"
    NEW = "new"
    FLAKY = "flaky"
    UNKNOWN = "unknown"


class Status(StrEnum):
    """What a cause means for the reader, most pressing first."""

    REGRESSED = "regressed"
    FAILING = "failing"
    FLAKY = "flaky"
    ERROR = "error"
    WAIVED = "waived"
    ALREADY_FAILING = "already failing"
    KNOWN = "known"
    OLDER_RUNTIME = "older runtime"


Blame = str
"""A package's name, "both" or "unknown"."""
Side = Literal["lowering", "runtime", "both", "unknown"]
Promise = Literal["within", "beyond", "none", "older"]
FAILURES = (Outcome.FAILED, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FLAKY)


class Origin(Struct, frozen=True):
    """The frame that raised a failure's root exception. `package` is "suite" for user code."""

    package: str
    file: str
    line: int
    function: str


class NumericError(Struct, frozen=True):
    """A cell's largest differences from eager, and the widest tolerances that applied."""

    max_abs: float
    max_rel: float
    atol: float
    rtol: float
    non_finite: int = 0  # Elements that are NaN or infinite on one side, and differ on the other.
    wrong_values: int = 0  # The outputs, inputs and buffers that are wrong, over all calls.
    lost: float = 0.0  # The sum of their lost shares: 1 for each that is zeros, NaN or missing.
    relative: float = 0.0  # The largest error in any of them, over that value's largest element.


class Answer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A summary of one value that eager left behind: an output, or a written input or buffer.

    `type` is a tensor's dtype, or else a Python type. `numbers` are a sketch of the elements, and
    values that must be exact have a `digest`. Within `atol` and `rtol`, one element can move a sum
    of the sketch by `one_error`, and all of them by `all_errors`.
    """

    name: str
    type: str
    shape: list[int] | None = None
    numbers: Annotated[str, Meta(pattern=sketch.PATTERN)] = ""
    digest: str = ""
    non_finite: int = 0
    atol: float = 0.0
    rtol: float = 0.0
    one_error: float = 0.0
    all_errors: float = 0.0


class Drawn(Struct, frozen=True):
    """A summary of the random numbers that one part of a case drew.

    `state` is where the generators ended, `figure` is computed from their numbers, and `made` is a
    hash of what was made of them.
    """

    state: str
    figure: float
    made: str


class Luck(Struct, frozen=True, kw_only=True):
    """How a case depends on random numbers, while it is built and while it is called.

    `model` is a hash of the parts that were not drawn, and `sample` of the shapes of drawn inputs.
    """

    build: Drawn | None = None
    calls: Drawn | None = None
    model: str = ""
    sample: str = ""


class Answers(Struct, frozen=True, omit_defaults=True):
    """Summaries of the values that eager gave in one cell, to be compared between pins.

    Where pins differ, the case is `examined` for rounding and for random numbers (`luck`).
    """

    values: list[Answer]
    luck: Luck | None = None
    examined: bool = False
    unsteady: list[str] = []  # The values that differ from one attempt to the next.
    scattered: list[str] = []  # Those of them that were another in each of three attempts.


class Drift(Struct, frozen=True):
    """One difference between eager's value `name` on this pin and on the baseline.

    `non_finite` counts only the NaN or infinite elements that are new.
    """

    kind: str
    name: str
    message: str
    error: float = 0.0
    non_finite: int = 0
    gross: bool = False  # The error is about as large as the values.


class Passes(Struct, frozen=True, kw_only=True):
    """The result of lowering a failed cell again while watching its `count` compiler passes.

    `name` is the pass that `raised`, after which the graph is `wrong`, before which it went wrong
    `outside` any pass, or from which on it is `unknown`. `lines` show what changed in the graph.
    """

    finding: Literal[
        "wrong", "raised", "outside", "right", "unknown", "out of time", "not repeated"
    ]
    count: int = 0
    name: str | None = None
    file: str | None = None
    lines: list[str] = []


class Attempt(Struct, frozen=True, kw_only=True):
    """One attempt at a cell, in one child process. `started` is in seconds since the epoch."""

    outcome: Outcome
    stage: str | None = None
    signature: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    times: dict[str, float] = {}
    worker: str = ""
    hash_seed: int = 0
    error: NumericError | None = None  # Of a wrong answer, where the cell had several attempts.


class Timing(Struct, frozen=True):
    """The seconds of each round in which the baseline and a cell's own pin were timed in turn."""

    baseline: list[float]
    own: list[float]


class CellId(Struct, frozen=True, order=True):
    """The name of a cell: one case in one flow on one pin."""

    pin: str
    case: str
    flow: str

    @property
    def suite(self) -> str:
        return CaseId.parse(self.case).suite

    @property
    def name(self) -> str:
        """The case's name within its suite."""
        return CaseId.parse(self.case).name

    def __str__(self) -> str:
        return f"{self.case} ({self.flow}, {self.pin})"


class Result(Struct, frozen=True, kw_only=True):
    """The result of one cell, with the details of its most harmful attempt. Dicts are by stage."""

    pin: str
    case: str
    flow: str
    outcome: Outcome
    stage: str | None = None
    signature: str | None = None
    message: str | None = None
    verdict: Verdict | None = None
    known: str | None = None  # The reason given in known-failures.toml.
    waived: str | None = None  # The reason given by the waiver that lets this regression through.
    regression: str | None = None  # Why it regressed, where its outcome alone does not say.
    over_budget: list[str] = []  # The measures that moved too far, in a cell that passed.
    answers: Answers | None = None
    drift: list[Drift] = []  # One for each kind of drift that is a regression.
    only_drift: bool = False  # But for its drift, the cell has not regressed.
    cached: bool = False
    reused: bool = False  # It is the baseline's result: the cell reads nothing that has changed.
    packed: bool = False  # The pass came from a pack.
    kept: str | None = None  # The name of its file in the result cache, for a replay.
    older_runtime: bool = False  # A replay that did not pass, on a runtime older than its file.
    side: Side | None = None  # What the two pins showed by running each other's file.
    expected_to_fail: bool = False  # A skip that stands for a failure, as pytest's xfail does.
    unsuited: bool = False  # A skip because the case's options or own flows rule this flow out.
    missing_backends: list[str] = []  # Those that its program needs, and the pin's runtime lacks.
    deterministic: bool | None = None  # None unless it was run under several hash seeds.
    varies: list[str] = []  # Of outcome, graph, program and outputs.
    attempts: list[Attempt] = []
    exception: str | None = None
    origin: Origin | None = None
    traceback: str | None = None
    stdout: str = ""
    stderr: str = ""
    times: dict[str, float] = {}
    error: NumericError | None = None
    metrics: dict[str, float] = {}  # A flow's own figures, such as a signal-to-noise ratio.
    timings: dict[str, Timing] = {}  # Of latency and lowering_time, where they have a budget.
    culprit: str | None = None  # The first operator or submodule that went wrong.
    culprit_pass: str | None = None  # The first pass that raised, or that made the graph wrong.
    passes_watched: Passes | None = None  # Only in the one cell of a cause that was watched.
    excluded: str | None = None  # How a repository's own configuration leaves this test out.
    asserts: dict[str, int] = {}
    ops: dict[str, int] = {}
    operators: dict[str, dict[str, int]] = {}
    delegated: int | None = None
    delegated_operators: list[str] = []  # The operators that backends took, by name.
    program_size: int | None = None
    warnings: list[str] = []
    graphs: dict[str, str] = {}
    digests: dict[str, str] = {}  # Of "program" and "outputs".
    snapshot_diff: str | None = None

    @property
    def id(self) -> CellId:
        return CellId(self.pin, self.case, self.flow)

    @property
    def suite(self) -> str:
        return self.id.suite

    @property
    def failing(self) -> bool:
        return self.outcome in FAILURES

    @property
    def succeeded(self) -> bool:
        return self.outcome.succeeded

    @property
    def passes(self) -> int:
        return sum(attempt.outcome.succeeded for attempt in self.attempts)


class OverlayRecord(Struct, frozen=True):
    """An overlay that ran: a commit's or work tree's Python over the wheel `binaries`."""

    binaries: str
    commit: str | None = None
    patches: list[str] = []
    path: str | None = None
    built: bool = False  # The commit was compiled, and `binaries` is its own wheel's version.
    head: str | None = None  # The commit that a work tree had checked out.
    dirty: bool = False  # The work tree differed from that commit.
    content: str | None = None  # A hash of the patches, or of the work tree's files that ran.


class ProjectRecord(Struct, frozen=True, kw_only=True):
    """The user's own code in a pin: a commit's files, or a work tree that is on that commit."""

    commit: str | None = None
    dirty: bool = False  # The work tree differed from that commit.
    content: str  # A hash of its files.
    code: str  # The same without the files that list its packages.


class PinRecord(Struct, frozen=True, kw_only=True):
    """What a pin had installed in a run, and how stable its cells were.

    `definition` is the pin's table in pins.toml, and `frozen` what pins.lock would hold.
    """

    loaded: dict[str, str] = {}
    stability: float | None = None
    pass_rate: float | None = None
    pass_rate_low: float | None = None  # With 95% confidence.
    error: str | None = None
    python: str | None = None
    paths: dict[str, str] = {}
    wheel_commits: dict[str, str] = {}
    wheel_hashes: dict[str, str] = {}  # Of the wheels that the pin gives as a file or a URL.
    overlays: dict[str, OverlayRecord] = {}
    project: ProjectRecord | None = None
    packages: dict[str, str] = {}
    # For each flow with an environment of its own, the packages that are new or differ there.
    flow_packages: dict[str, dict[str, str]] = {}
    package_changes: dict[str, tuple[str | None, str | None]] = {}  # From the baseline's to this.
    definition: dict[str, Any] = {}
    frozen: dict[str, Any] | None = None
    cases: list[str] = []  # All that the suites define on this pin, selected or not.
    core_operators: list[str] = []  # The core ATen operators of its torch, e.g. aten.add.Tensor.
    unlisted: list[str] = []  # The suites that do not import on this pin.
    runtimes: dict[str, str] = {}  # For each flow that stores a file, the package that loads it.
    notes: list[str] = []

    def describe(self, package: str) -> str:
        """Say what ran of a package: a version, or what was laid over which wheel."""
        if package == PROJECT and self.project:
            own = self.project
            return f"{(own.commit or 'a folder')[:10]}{' (dirty work tree)' if own.dirty else ''}"
        laid = self.overlays.get(package)
        if laid is None:
            return self.loaded.get(package, self.packages.get(package, "?"))
        if laid.head:
            state = "dirty" if laid.dirty else "clean"
            return f"{laid.head[:10]} ({state} work tree) over {laid.binaries}"
        source = " + ".join([laid.commit[:10] if laid.commit else str(laid.path), *laid.patches])
        return f"{source} built" if laid.built else f"{source} over {laid.binaries}"


class Size(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How bad a failure was when it was accepted, as a known failure or in a waiver."""

    max_error: float | None = None
    non_finite: int = 0
    wrong_values: int = 0
    lost: float = 0.0
    any_error: bool = False  # Its outputs vary too widely for a bound, as stray memory does.
    snr_db: float | None = None
    figure: float | None = None  # Of the measure that went over its budget.


# Fields that are not keyword-only come first, so an entry is written with its size last.
class KnownFailure(Size, frozen=True):
    """An entry of known-failures.toml. `torch` and `executorch` are version ranges."""

    case: str
    signature: str
    reason: str
    flow: str | None = None
    pin: str | None = None
    torch: str | None = None
    executorch: str | None = None
    link: str | None = None
    flaky: bool = False
    excepted: list[CellId] = field(default=[], name="except")


class WaivedCell(Size, frozen=True):
    """A cell that a waiver covers, and how bad it was when it was accepted."""

    case: str
    flow: str


class Waiver(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A waiver: it lets one cause regress in `cells`, in a bump between these versions."""

    signature: str
    culprit: str | None = None
    reason: str
    link: str | None = None
    before: dict[str, str] = field(name="from")
    after: dict[str, str] = field(name="to")
    cells: list[WaivedCell]


class StaleWaiver(Struct, frozen=True):
    """A waiver that no longer applies, in whole or in part. `number` counts from 1.

    A `spent` one applies to nothing, and can be removed.
    """

    number: int
    signature: str
    problem: str
    spent: bool = False


class Coverage(Struct, frozen=True):
    """The operators that one flow tested, in the `cells` that passed on every pin.

    `lowered_cells` got as far as a program on every pin, which at least one could not run.
    """

    cells: int
    passed: list[str]  # The operators in the graphs of those cells.
    unreached: list[str]  # The core ATen operators that are in no graph of any cell.
    lowered_cells: int = 0
    lowered: list[str] = []  # The operators in the graphs of those cells.


class BudgetUse(Struct, frozen=True, kw_only=True):
    """Counts of the cells that passed on both pins, by what one budget made of them."""

    judged: int
    over: int  # Of those that were judged.
    unmeasured: int  # They ran in a pack, or were not timed.
    noisy: int  # Their median time is over the budget, but not beyond the noise.


class Stale(Struct, frozen=True):
    """An entry of known-failures.toml that is out of date. `number` counts from 1.

    `cells` are those that it no longer describes. With no cells, it names nothing at all.
    """

    number: int
    entry: KnownFailure
    problem: str
    cells: list[CellId] = []


class Cause(Struct, frozen=True, kw_only=True):
    """The failures that share a signature and a culprit. The details are those of `example`."""

    signature: str
    cells: int
    culprit: str | None = None  # The operator or kind of submodule that its cells share.
    blame: Blame | None = None
    side: Side | None = None  # None for a cause that shows before `load`.
    status: Status
    regressed: int = 0
    pins: list[str]
    stage: str | None = None
    exception: str | None = None
    origin: Origin | None = None
    message: str | None = None
    example: CellId


class Change(Struct, frozen=True):
    """A harmless difference from the baseline, shared by `cells` that pass on both pins."""

    pin: str
    kind: str
    description: str
    cells: int
    example: CellId


class Replay(Struct, frozen=True, kw_only=True):
    """How the baseline's files fared on one pin, and the versions of the package that runs them."""

    pin: str
    package: str
    made_with: str
    run_with: str
    promise: Promise
    files: int
    passed: int
    regressed: int


class Override(Struct, frozen=True):
    """A requirement of `package` at `version` that the `installed` version does not meet."""

    package: str
    version: str
    requirement: str
    installed: str


class ChangedCode(Struct, frozen=True, omit_defaults=True):
    """A function that differs between a bump's pins, and whether the candidate `ran` it.

    `file` is relative to the repository, and `function` is a qualified name or `<module>`. If it
    ran, `unreached_lines` has the first and last line of each changed statement that did not.
    """

    package: str
    file: str
    function: str
    ran: bool
    unreached_lines: list[tuple[int, int]] = []


class FileUse(Struct, frozen=True):
    """A changed file that is not a package's Python, and whether a cell or a test `used` it."""

    package: str
    file: str
    kind: str
    used: bool


class Bump(Struct, frozen=True, kw_only=True):
    """What a bump moved, and what it found besides its cells' results.

    `moves` gives each package's old and new version. `crossed` are the pins in which only one
    package moved.
    """

    candidate: str
    moves: dict[str, tuple[str, str]]
    blame: dict[str, Blame] = {}  # By signature.
    lands_first: list[str] = []
    crossed: dict[str, PinRecord] = {}
    crossed_results: list[Result] = []
    forced: dict[str, list[str]] = {}  # By each package of `moves`, the others that it took along.
    written: bool = False
    overrides: list[Override] = []  # The requirements that the candidate's packages break.
    native_untested: int = 0  # Files of native code that changed, but did not run.
    headers: list[str] = []  # executorch's copies of torch headers that must be refreshed.
    headers_gone: list[str] = []  # Those of them that the candidate's torch no longer has.
    same_code: bool = False  # The candidate's overlay is the very code that the baseline ran.
    changed_code: list[ChangedCode] = []
    changed_files: list[FileUse] = []
    cosmetic: bool = False  # Only comments, documents or CI files changed, so nothing was run.
    syntax_errors: list[str] = []  # Each names its file. With any, nothing was run.
    added_flows: list[str] = []  # These ran, or ran more, because the change is in their folders.
    added_tests: list[str] = []  # The repository's test files that ran because of the change.
    reaching_flows: list[str] = []  # These are meant for changed code that did not run.
    reaching_tests: list[str] = []  # The test files nearest to that code, which did not run.


class Settings(Struct, frozen=True, kw_only=True):
    """The options of a run, and what the project defined besides what was selected."""

    pins_file: str = "pins.toml"
    suites: list[str] = []
    suite_options: list[str] = []  # As given by --suite, so relative to where the command ran.
    flows: list[str] = []
    added_flows: list[str] = []  # Those of `flows` that a bump added, for a part of the sweep.
    select: str | None = None
    repeat: int = 1
    timeout: float | None = None
    memory: int | None = None
    seed: int = 0
    workers: int = 1
    isolation: str = "fork"
    replay: bool = False
    minutes: float | None = None  # The time that a bump was given.
    project_pins: list[str] = []
    other_pins: list[str] = []  # Of other pins files in the folder, which share its stored files.
    project_flows: list[str] = []
    needed_packages: list[str] = []  # The requirements of the suites and flows.
    budgets: dict[str, float | Annotated[str, Meta(pattern=PERCENTAGE)]] = {}
    other_suites: list[str] = []  # These exist, but their cases were not listed.
    suite_hashes: dict[str, str] = {}  # Of each suite's own file, by the suite's name.
    namesakes: list[str] = []  # Given by --suite, with the name of a project's or built-in suite.


class Shard(Struct, frozen=True, kw_only=True):
    """Which part of a split run a record is (`number` from 1), and what `merge` needs.

    `inputs` are hashes, by what they stand for, that all shards of one run agree on. `planned` has
    every case and flow of each pin that this shard set up, whichever shard they fell to.
    """

    number: int
    count: int
    inputs: dict[str, str] = {}
    pins: list[str] = []
    suites: list[str] = []
    generated: list[str] = []
    planned: dict[str, list[tuple[str, str]]] = {}
    uncollected: list[Result] = []  # Why files of a repository's tests did not list.


class Record(Struct, frozen=True, kw_only=True):
    """A whole run: what was measured, and the verdicts and causes that `assess` derived."""

    schema: int = SCHEMA
    id: str
    command: Literal["run", "bump"] = "run"
    started: str = ""
    seconds: float = 0.0
    harness: str = ""
    machine: dict[str, str] = {}
    hosts: dict[str, dict[str, str]] = {}  # The machines that ran the cells, if not this one.
    settings: Settings = Settings()
    baseline: str
    pins: dict[str, PinRecord]
    results: list[Result]
    not_run: list[CellId] = []  # Planned, but left out by --maxfail or --minutes.
    known_failures: list[KnownFailure] = []
    waivers: list[Waiver] = []
    bump: Bump | None = None
    shard: Shard | None = None  # Set in a part of a run, and not in the merged whole.
    notes: list[str] = []
    causes: list[Cause] = []
    changes: list[Change] = []
    stale: list[Stale] = []
    stale_waivers: list[StaleWaiver] = []
    coverage: dict[str, Coverage] = {}  # By flow.
    budgets: dict[str, BudgetUse] = {}  # By measure.
    replays: list[Replay] = []
    rules: int = 1  # The edition of the verdict rules that assessed it.
    exit_code: int = 3
    headline: str = ""  # The verdict, as one short sentence.
    verdict_details: list[str] = []  # What the verdict rests on, and what went untested.

    @property
    def stopped(self) -> bool:
        """Whether a bump stopped at --maxfail. One with --minutes leaves cells out by design."""
        return bool(self.not_run) and self.settings.minutes is None

    def pairs(self) -> list[tuple[Result | None, Result]]:
        """Give each result after the baseline's result that it is compared with, or after None."""
        old = {(r.case, r.flow): r for r in self.results if r.pin == self.baseline}
        return [
            (None if r.pin == self.baseline else old.get((r.case, r.flow)), r) for r in self.results
        ]
