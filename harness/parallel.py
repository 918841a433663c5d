"""Do slow work, such as installs and attempts, on several threads."""

import queue
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(
    work: Callable[[T], R], items: Sequence[T], at_once: int, cancelled: threading.Event
) -> list[R]:
    """Apply `work` to each item, starting them in order. An error or Ctrl-C sets `cancelled`.

    The threads are daemons, unlike a `ThreadPoolExecutor`'s, so Ctrl-C need not wait for a build.
    """
    waiting, found = enumerate(items), dict[int, R]()
    ended: queue.Queue[BaseException | None] = queue.Queue()

    def take_items() -> None:
        try:
            for number, item in waiting:
                if cancelled.is_set():
                    raise KeyboardInterrupt
                found[number] = work(item)
            ended.put(None)
        except BaseException as error:
            ended.put(error)

    threads = [threading.Thread(target=take_items, daemon=True) for _ in items[:at_once]]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            if error := ended.get():
                raise error
    except BaseException:
        cancelled.set()
        raise
    return [found[number] for number in range(len(items))]
