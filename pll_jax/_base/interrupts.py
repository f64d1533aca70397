"""Ctrl-C, and a scheduler's request to end."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def kept_interrupts() -> Iterator[None]:
    """Python drops a KeyboardInterrupt that lands in a callback of the garbage collector. JAX has
    one, which runs all the time while modules load. This raises the interrupt again."""
    earlier_hook = sys.unraisablehook

    def hook(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()  # At once, it would land here.
        else:
            earlier_hook(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = earlier_hook


@contextmanager
def postponed_termination(wanted: bool) -> Iterator[threading.Event]:
    """SIGTERM sets the event, and the process ends when the block is left with the event set.

    A program that handles the signal itself keeps its handler.
    """
    request = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if is_ours := wanted and is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda *_: request.set())
    try:
        yield request
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if request.is_set():
            signal.raise_signal(signal.SIGTERM)
            sys.exit(128 + signal.SIGTERM)  # A container's first process does not get it.
