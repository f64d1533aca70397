"""Independent work on several cores. XLA keeps only one of them busy with a small model."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item, Result = TypeVar("Item"), TypeVar("Result")

_NAME = "pll-jax-side"


def count_cores() -> int:
    """Those that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1


def side_by_side(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    *,
    threads: int,
    needs: Callable[[Item, Item], bool] = lambda item, earlier: False,
) -> Iterator[tuple[Item, Result]]:
    """Each item with its result, as they finish. An item waits for the earlier ones it `needs`.

    After an error or an interrupt, the running ones finish and no other starts.
    """
    if min(threads, len(items)) < 2 or threading.current_thread().name.startswith(_NAME):
        yield from ((item, function(item)) for item in items)
        return
    unfinished, running = dict(enumerate(items)), dict[Future[Result], int]()
    with ThreadPoolExecutor(threads, _NAME) as pool:
        while unfinished:
            for at, item in unfinished.items():
                if len(running) < threads and at not in running.values():
                    earlier = (other for before, other in unfinished.items() if before < at)
                    if not any(needs(item, other) for other in earlier):
                        running[pool.submit(function, item)] = at
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield unfinished.pop(running.pop(future)), future.result()
