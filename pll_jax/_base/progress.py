"""Progress on standard error: a bar in a terminal or a notebook, a few plain lines in a log."""

import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Self, TypeVar

from tqdm.auto import tqdm

_SECONDS_BETWEEN_LINES = 10.0

Item = TypeVar("Item")


def with_progress(items: Sequence[Item], title: str | None, unit: str) -> Iterator[Item]:
    with Progress(title, done=0, total=len(items), unit=unit) as display:
        for item in items:
            yield item
            display.advance({})


class Progress:
    """Counts epochs, or other units, under a title. With None for a title it shows nothing."""

    def __init__(self, title: str | None, *, done: int, total: int, unit: str = "epoch") -> None:
        self._title = title if done < total else None
        self._done, self._total, self._unit = done, total, unit
        self._started = self._last_line = time.monotonic()
        self._bar = None

    def __enter__(self) -> Self:
        if self._title is None:
            return self
        if self._done:
            tqdm.write(f"{self._title}: resuming after epoch {self._done}", file=sys.stderr)
        if sys.stderr.isatty() or "ipykernel" in sys.modules:
            self._bar = tqdm(
                desc=self._title, initial=self._done, total=self._total, unit=self._unit
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, terms: Mapping[str, float]) -> None:
        self._done += 1
        loss = f"loss {terms['loss']:.4g}" if "loss" in terms else ""
        if self._bar is not None:
            self._bar.set_postfix_str(loss, refresh=False)
            self._bar.update()
            return
        now = time.monotonic()
        is_due = self._done == self._total or now - self._last_line > _SECONDS_BETWEEN_LINES
        if self._title is not None and is_due:
            self._last_line, elapsed = now, now - self._started
            count = f"{self._unit} {self._done}/{self._total}"
            tqdm.write(f"{self._title}: {count}  {elapsed:.0f} s  {loss}".rstrip(), file=sys.stderr)
