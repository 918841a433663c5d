"""How a child ended, and the result that this makes of its attempt."""

import re
import signal
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from harness.credentials import redact, shorten_paths
from harness.engine.jobs import Attempted, Job
from harness.probe import protocol
from harness.probe.protocol import Failed, Passed, Reply, Skipped
from harness.probe.stages import DELEGATE_CALL, GUARD
from harness.results.attempts import lost
from harness.results.record import Attempt, Outcome, Result
from harness.results.signature import signature

R = TypeVar("R", bound=Reply)
_TEXTS = ("message", "traceback", "stdout", "stderr")
_KEPT_OUTPUT = 8_000
_FATAL = re.compile(
    r"abort|assert|check fail|corrupt|error|fail|fatal|free\(\)|invalid|panic|terminate|what\(\)"
    r"|^SystemExit",
    re.IGNORECASE,
)
# Python's warnings with their line of source, and the milder levels of torch's and glog's logs.
_WARNING = re.compile(
    r"^.*Warning: .*\n?(?:  .*)?|^(?:\[?[IW][\d ]|\W*WARN|\W*INFO).*", re.MULTILINE
)
_INNERMOST = re.compile(r'most recent call first\):\n  File "(.+)", line (\d+) in (.+)')
_LINE = msgspec.json.Decoder(tuple[str, str | None, msgspec.Raw])


@dataclass
class Ending:
    """All that a child said, and how it ended.

    `members` has the replies about each case of a pack, and `replies` all others.
    `exit_code` is negative for a signal. It is None if the child was `stopped`, or its server lost.
    """

    replies: list[Reply] = field(default_factory=list)
    members: dict[str, list[Reply]] = field(default_factory=lambda: defaultdict(list))
    stdout: str = ""
    stderr: str = ""
    started: float = 0.0
    seconds: float = 0.0
    exit_code: int | None = None
    stopped: Literal["timeout", "memory"] | None = None

    def read(self, lines: bytes) -> None:
        for line in lines.split(b"\n")[:-1]:  # A crash may cut the last one short.
            kind, member, fields = _LINE.decode(line)
            reply = msgspec.json.decode(fields, type=protocol.REPLIES[kind])
            (self.replies if member is None else self.members[member]).append(reply)

    def last(self, kind: type[R]) -> R | None:
        return next((reply for reply in reversed(self.replies) if isinstance(reply, kind)), None)

    @property
    def answered(self) -> bool:
        return any(isinstance(reply, Passed | Skipped | Failed) for reply in self.replies)


def to_attempted(job: Job, ending: Ending, worker: str = "") -> Attempted:
    reads = {name for r in ending.replies if isinstance(r, protocol.Read) for name in r.sets}
    ran = [reply for reply in ending.replies if isinstance(reply, protocol.Ran)]
    return Attempted(to_result(job, ending, worker), sorted(reads), ran=ran)


def to_result(job: Job, ending: Ending, worker: str = "") -> Result:
    fields = _fields(ending.replies)
    if not fields.get("outcome", Outcome.ERROR).succeeded:
        streams = {"stdout": ending.stdout, "stderr": ending.stderr}
        fields |= {name: redact(text)[-_KEPT_OUTPUT:] for name, text in streams.items()}
    if not ending.answered:
        fields |= _unfinished(job, ending)
    if fields["outcome"] is Outcome.ERROR:
        return lost(job.cell, fields["message"])
    if fields["outcome"].succeeded:
        fields |= {"stage": None}

    def public(text: str) -> str:
        return shorten_paths(redact(text), job.project)

    fields |= {name: public(fields[name]) for name in _TEXTS if fields.get(name)}
    fields["warnings"] = list(map(public, fields.get("warnings", ())))
    result = msgspec.convert({**fields, **msgspec.structs.asdict(job.cell)}, Result)

    named = None
    if result.outcome is Outcome.SKIPPED:
        named = signature(str(result.stage), "skipped")
    elif result.stage:
        # The words of a mismatch or a crash are our own, and name no operator.
        message = str(result.message) if result.traceback else ""
        stderr = "" if ending.stopped and not ending.answered else result.stderr
        named = signature(result.stage, str(result.exception), message, stderr, result.origin)
    attempt = Attempt(
        outcome=result.outcome,
        stage=result.stage,
        signature=named,
        started=round(ending.started, 4),
        seconds=ending.seconds,
        times=result.times,
        worker=worker,
        hash_seed=job.server.hash_seed,
    )
    culprit = result.culprit or only_operator(result)
    return msgspec.structs.replace(result, signature=named, attempts=[attempt], culprit=culprit)


def _fields(replies: list[Reply]) -> dict[str, Any]:
    """Give the fields of a `Result` that these replies fill in."""
    fields: dict[str, Any] = defaultdict(dict, stage="build")
    for reply in replies:
        match reply:
            case protocol.Began(stage):
                fields["stage"] = stage
            case protocol.Timed(stage, seconds):
                fields["times"][stage] = seconds
            case protocol.GraphMade(stage, operators, delegated, text):
                fields["operators"][stage], fields["ops"][stage] = (
                    operators,
                    sum(operators.values()),
                )
                fields["asserts"][stage] = operators.get(GUARD, 0)
                fields["graphs"] |= {} if text is None else {stage: text}
                if delegated is not None:
                    outside = sum(n for name, n in operators.items() if name != DELEGATE_CALL)
                    fields["metrics"]["undelegated"] = outside
                    fields["delegated"] = sum(delegated.values())
                    fields["delegated_operators"] = sorted(delegated)
            case protocol.FileMade(size, digest):
                fields["program_size"], fields["digests"]["program"] = size, digest
            case protocol.FileKept(name, problem):
                fields |= {"kept": name, "message": problem}
            case protocol.Measured(name, value):
                fields["metrics"][name] = value
            case protocol.Answered(values, luck):
                fields["answers"] = {"values": values, "luck": luck}
            case protocol.OutputsCompared(error, digest):
                fields["error"] = error
                fields["digests"] |= {"outputs": digest} if digest else {}
            case protocol.Warned(warnings):
                fields["warnings"] = warnings
            case protocol.Excluded(rule):
                fields["excluded"] = rule
            case protocol.Culprit(name):
                fields["culprit"] = name
            case protocol.NotRun(backends):
                fields["missing_backends"] = backends
            case Passed():
                ran = "missing_backends" not in fields
                fields["outcome"] = Outcome.PASSED if ran else Outcome.LOWERED
            case Skipped(reason, expected, unsuited):
                fields |= {"outcome": Outcome.SKIPPED, "message": reason}
                fields |= {"expected_to_fail": expected, "unsuited": unsuited}
            case Failed():
                fields |= asdict(reply)
                fields["outcome"] = Outcome.ERROR if reply.by_machine else Outcome.FAILED
    return fields


def only_operator(result: Result) -> str | None:
    """Name the culprit of a program that has one operator, and goes wrong once it has loaded."""
    operators = {n: count for n, count in result.operators.get("export", {}).items() if n != GUARD}
    ran = result.failing and result.stage in ("run", "compare")
    return min(operators) if ran and sum(operators.values()) == 1 else None


def _unfinished(job: Job, ending: Ending) -> dict[str, Any]:
    """Give the outcome and message of a child that ended without sending an outcome."""
    if ending.stopped == "timeout":
        message = f"still running after {job.timeout:g} s"
        return {"outcome": Outcome.TIMEOUT, "exception": "timeout", "message": message}
    if ending.stopped == "memory":
        message = f"stopped on passing --memory ({(job.memory or 0) / 2**20:,.0f} MiB)"
        return {"outcome": Outcome.CRASHED, "exception": "out of memory", "message": message}
    if ending.exit_code is None:
        return {"outcome": Outcome.ERROR, "message": "the pin's server ended during the attempt"}
    if ending.exit_code >= 0:
        kind, what = f"exit {ending.exit_code}", f"exited with status {ending.exit_code}"
    else:
        names = {-number.value: number.name for number in signal.Signals}
        kind = names.get(ending.exit_code, f"signal {-ending.exit_code}")
        what = f"was ended by {kind}"
    message = f"the process {what}{_last_words(redact(ending.stderr), kind)}"
    return {"outcome": Outcome.CRASHED, "exception": kind, "message": message}


def _last_words(stderr: str, kind: str) -> str:
    """Quote the reason that a crashing process printed, or else say where it was.

    Only an abort or an exit is announced. Any other line before a crash is about something else.
    """
    printed, _, stack = stderr.partition("Fatal Python error")
    lines = _WARNING.sub("", printed).strip().splitlines()
    if lines and kind.startswith(("SIGABRT", "exit")) and _FATAL.search(lines[-1]):
        return f": {lines[-1].strip()[-500:]}"
    place = _INNERMOST.search(stack.partition("Current thread")[2])
    return f" in {place[3]} ({place[1]}:{place[2]})" if place else ""
