"""The page on which a person labels rows one at a time. It needs no other file and no network."""

import base64
import io
from collections.abc import Sequence
from typing import TypedDict

import jinja2
from PIL import Image

from pll_jax._base.identity import digest
from pll_jax.report.formats import spreadsheet_text

NEW_CLASS = "new:"  # In corrections, it stands before a label that the data lacks.
PHOTO_SIDE = 512
_LARGEST_LOSSLESS = 64


class Card(TypedDict):
    """One row to label."""

    id: str
    is_audit: bool
    images: list[str]  # From `embedded`.
    texts: list[tuple[str, str]]  # Each with the name of its column.
    cells: list[tuple[str, str]]
    guesses: list[tuple[str, float]]  # The model's likeliest labels, with their confidences.
    evidence: str  # The votes or the candidates, in words.


def review_html(
    title: str, classes: Sequence[str], cards: Sequence[Card], table: Sequence[Sequence[str]]
) -> str:
    """`table` is review.csv with its header. Its first rows are those of the cards."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pll_jax.report", "."), autoescape=True
    )
    content = {
        "draw": digest(classes, table),
        "newMark": NEW_CLASS,
        "classes": classes,
        "cards": cards,
        "table": [list(map(spreadsheet_text, row)) for row in table],
    }
    return templates.get_template("review.html").render(title=title, content=content)


def embedded(image: Image.Image) -> str:
    """A thumbnail, as a data URL."""
    image.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    kind = "png" if max(image.size) <= _LARGEST_LOSSLESS else "jpeg"
    image.save(content := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
