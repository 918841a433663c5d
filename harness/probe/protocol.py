"""Everything that the controller and the probe say to each other.

A child reads one pickled `Order`, since the controller chooses its code anyway. It answers with
replies, one line of JSON each, as soon as they are known, so that a crash loses none of them.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Literal

Search = Literal["never", "wrong answers", "always"]
"""For which failures an attempt lowers parts of the graph again, to find the culprit."""


class Request:
    """A job that the controller asks of a child.

    `function` names what does it, which takes the request and a channel. The request has passed
    when that returns.
    """

    function: ClassVar[str]


@dataclass(frozen=True)
class Order:
    """The one message that a child reads: its request, and the folder to work in.

    `warm_up` is for a child that was not forked from a server, and takes those steps itself.
    The child writes to `ran_file` what it runs of a change, but for the `skipped` points.
    """

    request: Request
    workdir: str
    warm_up: tuple[str, ...] = ()
    ran_file: str | None = None
    skipped: int = 0


@dataclass(frozen=True)
class DescribePin(Request):
    """Asks which Python and which packages a pin really loads."""

    function = "inventory:describe_pin"


@dataclass(frozen=True)
class LoadRuntime(Request):
    """Asks to lower a tiny module and load its file, to check executorch's runtime."""

    function = "inventory:load_runtime"


@dataclass(frozen=True)
class ListCases(Request):
    """Asks for the cases of a suite. `root` is the folder whose shared code it may import."""

    function = "inventory:list_cases"
    suite: str
    root: str
    seed: int


@dataclass(frozen=True)
class ListOperators(Request):
    """Asks which ATen operators each of these cases runs."""

    function = "operators:list_operators"
    suite: str
    root: str
    seed: int
    cases: tuple[str, ...]


@dataclass(frozen=True)
class ListSupported(Request):
    """Asks which ATen operators the backend of each of these built-in flows supports."""

    function = "operators:list_supported"
    flows: tuple[str, ...]


@dataclass(frozen=True)
class RunCase(Request):
    """Asks for one attempt at one cell: a case, taken through a flow and compared with eager.

    `flow` is the name of a built-in flow, or the path of a flow's file.

    `keep` is a folder in which to keep the program's file, for a replay.
    """

    function = "cell:run_case"
    suite: str
    root: str
    seed: int
    case: str
    flow: str
    search: Search = "never"
    keep: str | None = None


@dataclass(frozen=True)
class RunPack(Request):
    """Asks to lower several cases as one program. They share their suite, flow and seed."""

    function = "pack:run_pack"
    members: tuple[RunCase, ...]


@dataclass(frozen=True)
class TimeCase(Request):
    """Asks to measure a case's `lowering_time`, and its `latency` if that is set."""

    function = "timing:time_case"
    case: RunCase
    latency: bool


@dataclass(frozen=True)
class ExamineCase(Request):
    """Asks to run a case in eager only, and measure what rounding and random draws do to it."""

    function = "examine:examine"
    case: RunCase


@dataclass(frozen=True)
class ReplayFile(Request):
    """Asks to run a program `file` that another pin made, and compare it with the kept outputs.

    If it is `packed`, then `cases` are those of its members to answer for.
    """

    function = "replay.run:replay"
    cases: tuple[RunCase, ...]
    file: str
    packed: bool = False


@dataclass(frozen=True)
class RunShipped(Request):
    """Asks to run a `Shipped` case: a program file that the user supplies."""

    function = "replay.shipped:run_shipped"
    case: RunCase


@dataclass(frozen=True)
class Pytest:
    """The settings for pytest on the checkout at `root`, which is the user's own if `in_place`."""

    root: str
    in_place: bool
    config: str | None
    args: tuple[str, ...]
    seed: int


@dataclass(frozen=True)
class FindFiles(Request):
    """Asks which test files pytest would collect under these paths of a repository."""

    function = "repo_tests.jobs:find_files"
    pytest: Pytest
    paths: tuple[str, ...]


@dataclass(frozen=True)
class ListFile(Request):
    """Asks for the tests of one pytest file."""

    function = "repo_tests.jobs:list_file"
    pytest: Pytest
    file: str


@dataclass(frozen=True)
class RunTest(Request):
    """Asks to run one pytest test of a repository.

    `unlisted` means that `case` is a file which pytest could not collect.
    """

    function = "repo_tests.jobs:run_test"
    pytest: Pytest
    case: str
    excluded: str | None
    unlisted: bool
    foreground: bool = False
    pdb: bool = False


@dataclass(frozen=True)
class ListModules(Request):
    """Asks for the cases of `builtin:imports`, which are the files of the installed executorch."""

    function = "imports.jobs:list_modules"


@dataclass(frozen=True)
class ImportModule(Request):
    """Asks to import one module of executorch."""

    function = "imports.jobs:import_module"
    case: str


@dataclass(frozen=True)
class ImportPack(Request):
    """Asks to import several modules of executorch, each in a fork of its own."""

    function = "imports.jobs:import_pack"
    cases: tuple[str, ...]


@dataclass(frozen=True)
class WatchCase(Request):
    """Asks to run a case for `repro`: keep what each stage makes, and open pdb where asked."""

    function = "repro.watch:watch_case"
    case: RunCase
    pdb: bool = False
    stop_before: str | None = None


@dataclass(frozen=True)
class FindPass(Request):
    """Asks to run a failed case again and check its graph after each pass, to find the culprit."""

    function = "passes.search:find_pass"
    case: RunCase


@dataclass(frozen=True)
class TraceCase(Request):
    """Asks for a case's graph, and saves the tensors that flow through it to the file `values`."""

    function = "repro.trace:trace"
    case: RunCase
    values: str


@dataclass(frozen=True)
class SpellValues(Request):
    """Asks for the tensors `keys` of the file `values`, written as Python literals."""

    function = "repro.trace:spell"
    values: str
    keys: tuple[str, ...]


@dataclass(frozen=True)
class RunCut(Request):
    """Asks to take `code`, the start of a script, through the flow in place of the case."""

    function = "repro.watch:run_cut"
    case: RunCase
    values: str
    code: str
    traits: Traits


@dataclass(frozen=True)
class RunScript(Request):
    """Asks to run a repro script. `stages` says, by line, which stage a statement belongs to."""

    function = "repro.proof:run_script"
    script: str
    stages: dict[int, str]


class Reply:
    """A message from a child to the controller."""

    def line(self: Any, member: str | None) -> bytes:
        """Encode the reply as a line of JSON. `member` is the case of a pack that it is about."""
        text = json.dumps([type(self).__name__, member, asdict(self)], ensure_ascii=False)
        return text.encode(errors="replace") + b"\n"


@dataclass(frozen=True)
class Began(Reply):
    stage: str


@dataclass(frozen=True)
class Glimpsed(Reply):
    """Reports the stage in which a case's own `lower` was just seen. It is only for display."""

    stage: str


@dataclass(frozen=True)
class Timed(Reply):
    stage: str
    seconds: float


@dataclass(frozen=True)
class GraphMade(Reply):
    """Reports a stage's graph: its operators and those that backends have taken, with counts."""

    stage: str
    operators: dict[str, int]
    delegated: dict[str, int] | None = None
    text: str | None = None


@dataclass(frozen=True)
class FileMade(Reply):
    size: int
    digest: str


@dataclass(frozen=True)
class FileKept(Reply):
    """Reports the `name` under which a program's file was kept, or the `problem` if it was not."""

    name: str | None
    problem: str | None = None


@dataclass(frozen=True)
class Measured(Reply):
    name: str
    value: float


@dataclass(frozen=True)
class Answered(Reply):
    """Reports a summary of what eager gave, as the fields of the record's `Answers`."""

    values: list[dict[str, Any]]
    luck: dict[str, Any] | None = None


@dataclass(frozen=True)
class OutputsCompared(Reply):
    """Reports a comparison: `error` has `NumericError`'s fields, and `digest` hashes outputs."""

    error: dict[str, Any] | None
    digest: str | None


@dataclass(frozen=True)
class Warned(Reply):
    warnings: list[str]


@dataclass(frozen=True)
class Read(Reply):
    """Reports the files that a child and its servers have read, as sets in the scratch folder."""

    sets: list[str]


@dataclass(frozen=True)
class Ran(Reply):
    """Reports the points of a `change` that an attempt ran, and those that it did not watch for.

    In a pack, any of the cases that are its `members` may have run them.
    """

    change: str
    ran: str
    unwatched: str
    members: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Excluded(Reply):
    rule: str


@dataclass(frozen=True)
class Culprit(Reply):
    name: str


@dataclass(frozen=True)
class PassesWatched(Reply):
    """Reports the search for a guilty pass, as the fields of the record's `Passes`."""

    finding: Literal["wrong", "raised", "outside", "right", "unknown"]
    count: int
    name: str | None = None
    file: str | None = None
    lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Suspected(Reply):
    """Reports that the failure of a pack points at this member."""


@dataclass(frozen=True)
class NotPackable(Reply):
    """Reports that this member of a pack has to run alone."""


@dataclass(frozen=True)
class Tainted(Reply):
    """Reports that a member has changed the pack's process, so the others need a new one."""


@dataclass(frozen=True)
class NotRun(Reply):
    """Reports that this host cannot run the finished program, so `Passed` will mean `lowered`."""

    missing_backends: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Passed(Reply):
    pass


@dataclass(frozen=True)
class Skipped(Reply):
    """Ends an attempt as skipped. The two flags become the record's fields of the same names."""

    reason: str
    expected_to_fail: bool = False
    unsuited: bool = False


@dataclass(frozen=True)
class Frame:
    package: str
    file: str
    line: int
    function: str


@dataclass(frozen=True)
class Failed(Reply):
    """Ends an attempt as failed, with the exception or mismatch that caused it.

    A wrong answer has no `traceback`. `by_machine` is for a full disk or a missing compiler.
    """

    exception: str
    message: str
    traceback: str | None = None
    origin: Frame | None = None
    by_machine: bool = False


@dataclass(frozen=True)
class PinDescribed(Reply):
    """Answers `DescribePin`, with fields of the record's `PinRecord`."""

    python: str
    loaded: dict[str, str]
    paths: dict[str, str]
    wheel_commits: dict[str, str]
    packages: dict[str, str]
    core_operators: list[str]


@dataclass(frozen=True)
class RuntimeLoaded(Reply):
    """Answers `LoadRuntime`: executorch's runtime has loaded a program."""


@dataclass(frozen=True)
class CasesListed(Reply):
    """Lists the cases of a suite or a test file. `flows` has those that run in some flows only.

    A file of tests also has `exclusions` by test, and the seconds of its `imports`. `preload` has,
    by case, the modules that its server may hold.
    """

    cases: list[str]
    exclusions: dict[str, str] = field(default_factory=dict)
    imports: dict[str, float] = field(default_factory=dict)
    flows: dict[str, list[str]] = field(default_factory=dict)
    preload: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class OperatorsListed(Reply):
    """Lists ATen operators by case or by flow. `problems` say why a flow has none."""

    operators: dict[str, list[str]]
    problems: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FilesFound(Reply):
    files: list[str]
    exclusions: dict[str, str]
    config: str | None


@dataclass(frozen=True)
class Source(Reply):
    """Reports a case's source code as its suite wrote it, for a repro script.

    Unless `inlined`, its options are in the dict `options`.
    """

    imports: list[str]
    body: str
    inlined: bool
    option_imports: list[str] = field(default_factory=list)
    option_body: str = ""  # What the lowering options need, for a script made from the graph.


@dataclass(frozen=True)
class Traits(Reply):
    """What a script of a cell is written from: facts about its case, and its flow's statements.

    `given` names the further fields that the case sets, such as kwargs and more_args. `lines`
    are the statements that the flow quoted, each after its stage. They define `call`, which runs
    the program, and `method`, which runs its method `name`. These must agree with `reference`, and
    if `flat` they take a list of inputs and return a list of outputs.
    """

    given: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    strict: bool | None = None
    atol: float | None = None
    rtol: float | None = None
    min_snr_db: float | None = None
    check_values: bool = True
    forward: bool = True  # Whether the module has one.
    flat_inputs: bool = True
    outputs: Literal["one", "flat", "tree"] = "tree"
    nan: bool = False
    mutates_inputs: bool = False
    mutates_state: bool = False
    returned_inputs: list[int] = field(default_factory=list)
    on_meta: bool = False
    lines: list[tuple[str, str]] = field(default_factory=list)
    call: str = "module"
    method: str = "getattr(module, name)"
    flat: bool = False
    reference: str = "model"


@dataclass(frozen=True)
class GraphTraced(Reply):
    """Answers `TraceCase` with a graph. Each node has the fields of `diagnose.repro.cut.Node`."""

    nodes: list[dict[str, Any]]
    outputs: list[str]
    calls: int


@dataclass(frozen=True)
class ValuesSpelt(Reply):
    literals: dict[str, str]


REPLIES = {kind.__name__: kind for kind in Reply.__subclasses__()}
