"""A run as a Chrome trace for Perfetto, with a track for each worker and a slice for each stage."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from harness.history.store import started_at
from harness.report.summary import Summary
from harness.report.terminal import plain_summary
from harness.report.text import first_line, printable
from harness.results.record import Attempt, Record, Result

Event = dict[str, Any]


def render(record: Record) -> bytes:
    results = [*record.results, *(record.bump.crossed_results if record.bump else [])]
    began = moment.timestamp() if (moment := started_at(record)) else 0.0
    made = [(attempt, result) for result in results for attempt in _made_now(result, began)]
    made.sort(key=lambda pair: pair[0].started)
    zero = min([attempt.started for attempt, _ in made[:1]] + ([began] if began else []), default=0)
    cards = Summary(record).card_of

    tracks = _Tracks()
    events, last = [], _micro(record.seconds)
    for attempt, result in made:
        start, length = _micro(attempt.started - zero), _micro(attempt.seconds)
        track = tracks.place(attempt.worker or "worker", start, start + length)
        facts: dict[str, object] = {"pin": result.pin, "flow": result.flow}
        facts |= {"outcome": attempt.outcome, "hash seed": attempt.hash_seed}
        if attempt.signature:
            facts["signature"] = attempt.signature
        if attempt.signature and attempt.signature == result.signature:
            facts["message"] = first_line(result.message)
            facts["commands"] = cards[result.id].commands if result.id in cards else []
        events.append(_slice(str(result.id), "attempt", track, start, length, facts))
        events += _stages(attempt, track, start, start + length)
        last = max(last, start + length)

    whole = _slice(record.headline, "run", 1, 0, last, {"summary": plain_summary(record)})
    names = [
        {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for track, name in enumerate(tracks.names, 1)
    ]
    process = {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "harness"}}
    document = {"traceEvents": [process, *names, whole, *events], "displayTimeUnit": "ms"}
    return msgspec.json.encode(document) + b"\n"


def _made_now(result: Result, began: float) -> list[Attempt]:
    """Give the attempts that this run made. A retried cell also holds those from the cache."""
    timed = [] if result.cached else [attempt for attempt in result.attempts if attempt.started]
    # If all are from before the run, they were timed on a host whose clock is behind.
    return [attempt for attempt in timed if attempt.started >= began] or timed


class _Tracks:
    """The trace's tracks: one for each worker, and more where a worker's slices overlap.

    Workers of two shards may share a name.
    """

    def __init__(self) -> None:
        self.names = ["run"]
        self._busy_until: dict[str, dict[int, int]] = defaultdict(dict)

    def place(self, worker: str, start: int, end: int) -> int:
        own = self._busy_until[worker]
        track = next((track for track, until in own.items() if until <= start), None)
        if track is None:
            self.names.append(printable(f"{worker} ({len(own) + 1})" if own else worker))
            track = len(self.names)
        own[track] = end
        return track


def _stages(attempt: Attempt, track: int, start: int, end: int) -> Iterator[Event]:
    """Lay an attempt's stages end to end, since a record holds their lengths and no starts."""
    lengths = {stage: _micro(seconds) for stage, seconds in attempt.times.items()}
    if attempt.stage:  # A stage that crashed or hung never reported its time.
        lengths.setdefault(attempt.stage, end - start)
    for stage, length in lengths.items():
        length = min(length, end - start)
        yield _slice(stage, "stage", track, start, length, {})
        start += length


def _slice(
    name: str, kind: str, track: int, start: int, length: int, facts: dict[str, object]
) -> Event:
    place = {"pid": 1, "tid": track, "ts": start, "dur": length}
    return {"ph": "X", "name": printable(name), "cat": kind, **place, "args": facts}


def _micro(seconds: float) -> int:
    return max(0, round(seconds * 1e6))
