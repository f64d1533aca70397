"""Figures that are drawn without a screen and saved atomically."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pll_jax._base.files import atomic_write, write_text
from pll_jax.report.formats import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Class names are plain text, whatever dollar signs they hold. Journals ask for TrueType fonts.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 9, "pdf.fonttype": 42}
_STYLE["svg.hashsalt"] = "pll-jax"  # With no dates either, the same figure gives the same bytes.
_UNDATED: Any = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def saved_figure(
    path: Path, *, width: float, height: float, numbers: Iterable[Sequence[Any]] | None = None
) -> Iterator["Figure"]:
    """It is saved as PNG, PDF and SVG, and the `numbers` that it shows as CSV."""
    import matplotlib.figure  # It is slow to import, and many a fit's page has no figure.

    with matplotlib.rc_context(_STYLE):
        figure = matplotlib.figure.Figure(figsize=(width, height), layout="constrained")
        yield figure
        for kind in ("png", "pdf", "svg"):
            with atomic_write(path.with_suffix(f".{kind}")) as file:
                figure.savefig(file, format=kind, dpi=120, metadata=_UNDATED.get(kind))
            figure.set_layout_engine("none")  # It is laid out now, which is the slow part.
    if numbers is not None:
        write_text(path.with_suffix(".csv"), csv_text(numbers))
