import threading
import time

import pytest

from pll_jax._base.threads import side_by_side


def test_items_overlap_unless_one_needs_the_other():
    both, done = threading.Barrier(2, timeout=60), set()

    def work(item):
        both.wait()  # It would time out if the letters took turns.
        seen = sorted(other for other in set(done) if other[0] == item[0])
        done.add(item)
        return seen

    results = side_by_side(
        work, ["a1", "a2", "b1", "b2"], threads=2, needs=lambda item, other: item[0] == other[0]
    )
    assert dict(results) == {"a1": [], "a2": ["a1"], "b1": [], "b2": ["b1"]}


def test_after_an_error_nothing_else_starts():
    started = []

    def fail(item):
        started.append(item)
        raise ValueError("no")

    with pytest.raises(ValueError, match="no"):
        list(side_by_side(fail, range(9), threads=2))
    assert sorted(started) == [0, 1]


def test_after_an_error_the_running_work_is_abandoned():
    begun, finished = threading.Event(), []

    def work(item):
        if item == "fails":
            begun.wait(60)
            raise ValueError("no")
        begun.set()
        list(side_by_side(time.sleep, [0.01] * 6000, threads=2))
        finished.append(item)

    with pytest.raises(ValueError, match="no"):
        list(side_by_side(work, ["fails", "goes on"], threads=2))
    assert not finished


def test_work_within_work_stays_in_its_thread():
    def threads_of(_):
        inner = side_by_side(lambda _: threading.get_ident(), range(3), threads=3)
        return {thread for _, thread in inner} - {threading.get_ident()}

    assert dict(side_by_side(threads_of, range(2), threads=2)) == {0: set(), 1: set()}
