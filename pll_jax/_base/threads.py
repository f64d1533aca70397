"""Independent work on several cores. XLA keeps only one of them busy with a small model."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_helper = threading.local()  # In a helper thread, `stop` says that its work is no longer wanted.


def count_cores() -> int:
    """Those that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def end_if_abandoned() -> None:
    """Long work calls this now and then, since Ctrl-C reaches only the main thread."""
    if hasattr(_helper, "stop") and _helper.stop.is_set():
        raise CancelledError


def side_by_side(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    threads: int,
    needs: Callable[[Item, Item], bool] = lambda item, earlier: False,
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish. An item waits for the earlier ones it `needs`.

    After an error or an interrupt, no other starts, and the running ones are abandoned.
    """
    if min(threads, len(items)) < 2 or hasattr(_helper, "stop"):
        for item in items:
            end_if_abandoned()
            yield item, function(item)
        return
    unfinished, running = dict(enumerate(items)), dict[Future[Result], int]()
    stop = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(_helper, "stop", stop))
    try:
        while unfinished:
            for at, item in unfinished.items():
                if len(running) < threads and at not in running.values():
                    earlier = (other for before, other in unfinished.items() if before < at)
                    if not any(needs(item, other) for other in earlier):
                        running[pool.submit(function, item)] = at
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield unfinished.pop(running.pop(future)), future.result()
    finally:
        stop.set()
        pool.shutdown()
