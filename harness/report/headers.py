"""The words for the copies of torch headers that a bump has to refresh."""

from harness.results.record import Record
from harness.results.wording import plural


def lines(record: Record) -> list[str]:
    if record.bump is None:
        return []
    gone = record.bump.headers_gone
    return [path + " (gone from torch)" * (path in gone) for path in record.bump.headers]


def title(listed: list[str]) -> str:
    return f"To do in executorch: refresh {plural(len(listed), 'copied torch header')}"
