"""From a fit's folder to the rows that a person should label, as a table and a page."""

import json
import math
import numbers
import shlex
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from pll_jax._base.errors import DamagedError, InputError
from pll_jax._base.files import (
    FORMAT_VERSION,
    PathLike,
    atomic_write,
    require_format,
    write_new_text,
    write_text,
)
from pll_jax._base.mapped import blocks
from pll_jax._base.text import counted, squeezed
from pll_jax._base.validation import as_seed
from pll_jax.features.scaling import are_pixels
from pll_jax.labels import draw_review
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.formats.images import read_image, white_of
from pll_jax.report.formats import csv_text
from pll_jax.report.review_page import NEW_CLASS, PHOTO_SIDE, Card, embedded, review_html

KEPT_FILE, TABLE_FILE, PAGE_FILE = "review_rows.parquet", "review.csv", "review.html"

_LABEL_COLUMNS = ["label", "confidence", "runner_up", "runner_up_confidence", "candidates"]
_LABEL_COLUMNS += ["review_order", "outside_candidates", "model_label", "checked", "audit"]
_LABEL_COLUMNS += ["votes", "row_key"]
_SHOWN = "shown:"  # Keeps the names of a user's columns apart from those above.
_MOST_CELLS, _LONGEST_CELL = 40, 2000
_PIXEL_BYTES, _LEAST_SIDE = 2**25, 32


def review(
    folder: PathLike, *, audit: int = 100, doubtful: int = 50, seed: int = 0
) -> pd.DataFrame:
    """Does what ``pll-jax review`` does: writes ``review.csv`` and ``review.html`` into `folder`.

    Args:
        folder: The output folder of a fit.
        audit: How many rows to draw at random. They measure the share of right labels.
        doubtful: How many of the least confident rows to add.
        seed: Another one draws other random rows.

    Returns:
        The rows of ``review.csv``. Those that earlier corrections settled come last, filled in.
    """
    for name, count in {"audit": audit, "doubtful": doubtful}.items():
        if not isinstance(count, numbers.Integral) or count < 0:
            raise InputError(f"{name} must be a number of rows, 0 or more, not {count!r}.")
    folder = Path(folder).expanduser()
    kept, description = _kept_rows(folder)
    rows = _drawn(kept, audit, doubtful, as_seed(seed))
    table, asked = _table(rows, description["classes"]), rows[rows["checked"] == ""]
    text = csv_text(cells := [list(table), *table.to_numpy().tolist()])
    if (path := folder / TABLE_FILE).exists() and path.read_bytes() != text.encode():
        raise InputError(
            f"{path} holds answers or another draw, so it is left as it is. Give it to pll-jax "
            "fit with --corrections and review that fit, or move it away to draw anew."
        )
    cards = [_card(row, description) for row in asked.to_dict("records")]
    page = review_html(f"Review of {folder.resolve().name}", description["classes"], cards, cells)
    write_new_text(path, text)
    write_text(folder / PAGE_FILE, page)
    print(_next_steps(folder, rows, description["data"]))
    return table


def keep_rows(folder: Path, examples: TrainingExamples, labels: pd.DataFrame) -> None:
    """Keeps all that a review needs, since the user may edit or move every other file."""
    features, kinds = examples.features, examples.raw_columns
    columns = dict(labels.iloc[:, 1:].filter(_LABEL_COLUMNS).items())
    shown: dict[str, Any] = {}
    pixel_shape = None
    if isinstance(features, pd.DataFrame):
        shown = {name: features[name] for name in [*kinds, *features.columns[:_MOST_CELLS]]}
    elif photos := _original_photos(examples):
        shown, kinds = {examples.id_name: photos}, {examples.id_name: "images"}
    elif features.shape[3:] in ((), (1,), (3,)) and are_pixels(features):
        pixels = _small_pixels(features)
        columns["pixels"] = pa.array(map(np.ndarray.tobytes, pixels), pa.binary())
        pixel_shape = pixels.shape[1:]
    else:
        first = np.concatenate([b.reshape(len(b), -1)[:, :_MOST_CELLS] for b in blocks(features)])
        shown = {f"x{at + 1}": values for at, values in enumerate(first.T.astype(np.float32))}
    description = {
        "format_version": FORMAT_VERSION,
        "classes": (examples.uncorrected or examples).class_names,
        "kinds": kinds,
        "pixel_shape": pixel_shape,
        "data": [str(path.resolve()) for path in examples.tables],
    }
    columns |= {"id": labels.iloc[:, 0]} | {f"{_SHOWN}{name}": shown[name] for name in shown}
    table = pa.table(columns, metadata={"pll_jax": json.dumps(description)})
    with atomic_write(folder / KEPT_FILE) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _original_photos(examples: TrainingExamples) -> list[str]:
    """Of images that were shrunk for the fit, if the ids are their paths."""
    if examples.id_name != examples.source.get("images"):
        return []
    home = examples.path.parent.resolve()
    paths = [home / name for name in examples.row_ids]
    return list(map(str, paths)) if all(map(Path.is_file, paths)) else []


def _small_pixels(images: np.ndarray) -> np.ndarray:
    """uint8. Many large images lose pixels, though never so many that they cannot be judged."""
    sparsest = max(min(images.shape[1:3]) // _LEAST_SIDE, 1)
    step = min(math.ceil(math.sqrt(math.prod(images.shape) / _PIXEL_BYTES)), sparsest)
    scale = 1 if images.dtype == np.uint8 else 255
    small = [(block[:, ::step, ::step] * scale).astype(np.uint8) for block in blocks(images)]
    pixels = np.concatenate(small)
    return pixels[..., 0] if pixels.shape[3:] == (1,) else pixels


def _kept_rows(folder: Path) -> tuple[pa.Table, dict[str, Any]]:
    if not (path := folder / KEPT_FILE).is_file():
        cure = "Give the output folder of pll-jax fit."
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a model has no rows to review. {cure}")
        if (folder / "labels.csv").exists():
            raise InputError(
                f"{folder} lacks {KEPT_FILE}, as the fits of earlier releases do. Run the same "
                "pll-jax fit command again, which adds it."
            )
        problem = "holds no finished fit of a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. {cure}")
    try:
        kept = pq.ParquetFile(path, page_checksum_verification=True).read()
        description = json.loads(kept.schema.metadata[b"pll_jax"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged. Run the same pll-jax fit command again.") from error
    require_format(path, description.get("format_version"), FORMAT_VERSION)
    return kept, description


def _drawn(kept: pa.Table, audit: int, doubtful: int, seed: int) -> pd.DataFrame:
    """The random rows, the doubtful ones, and then all that are settled."""
    is_certain, is_audited = (kept[name].to_numpy() == "x" for name in ("checked", "audit"))
    audit_rows, doubtful_rows = draw_review(
        kept["confidence"].to_numpy()[:, None],  # Of a posterior, only the largest value counts.
        audit=audit,
        doubtful=doubtful,
        seed=seed,
        is_certain=is_certain,
        is_audited=is_audited,
    )
    if not len(audit_rows) + len(doubtful_rows):
        cause = "every row is settled" if is_certain.all() else "audit and doubtful ask for none"
        raise InputError(f"There are no rows to review: {cause}.")
    was_audited, is_audited = is_audited, is_audited | np.isin(range(len(kept)), audit_rows)
    marks = {"audit": is_audited, "drawn_again": is_audited & is_certain & ~was_audited}
    order = np.r_[audit_rows[~is_certain[audit_rows]], doubtful_rows, np.flatnonzero(is_certain)]
    return (
        kept.take(order)
        .to_pandas()
        .assign(**{k: np.where(marks[k][order], "x", "") for k in marks})
    )


def _table(rows: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    is_settled, is_blind = rows["checked"] == "x", rows["audit"] == "x"
    # Unmarked, a class that the data lacks could be refused as a slip of the pen.
    answers = rows["label"].where(rows["label"].isin(classes), NEW_CLASS + rows["label"])
    columns = {"id": rows["id"], "label": answers.where(is_settled, ""), "audit": rows["audit"]}
    hints = {"suggestion": rows["label"], **rows.filter(["votes"])}
    taken = set(map(squeezed, ["id", "drawn_again", *hints, *_LABEL_COLUMNS]))
    for name, cells in _shown(dict(rows.items())).items():
        # A spreadsheet limits a cell, and the page has the whole text.
        lines = [" ".join(_as_text(cell).splitlines())[:_LONGEST_CELL] for cell in cells]
        columns[f"{name} (data)" if squeezed(name) in taken else name] = pd.Series(lines)
    columns |= {name: cells.mask(is_settled | is_blind, "") for name, cells in hints.items()}
    if rows["drawn_again"].eq("x").any():
        columns["drawn_again"] = rows["drawn_again"]
    return pd.DataFrame(columns | {"row_key": rows["row_key"]}).fillna("")


def _card(row: dict[str, Any], description: dict[str, Any]) -> Card:
    shown = {name: _as_text(cell) for name, cell in _shown(row).items()}
    kinds = {name: description["kinds"].get(name) for name in shown}
    images = [_photo(Path(shown[name])) for name in shown if kinds[name] == "images"]
    if shape := description["pixel_shape"]:
        images.append(Image.fromarray(np.frombuffer(row["pixels"], np.uint8).reshape(shape)))
    guesses = [(row["label"], row["confidence"]), (row["runner_up"], row["runner_up_confidence"])]
    votes, candidates = _as_text(row.get("votes")), row["candidates"].replace("|", ", ")
    return Card(
        id=row["id"],
        is_audit=row["audit"] == "x",
        images=list(map(embedded, images)),
        texts=[(name, shown[name]) for name in shown if kinds[name] == "text"],
        cells=[(name, shown[name]) for name in shown if not kinds[name]],
        guesses=[(name, confidence) for name, confidence in guesses if pd.notna(name)],
        evidence=f"Votes: {votes}." if votes else candidates and f"Candidates: {candidates}.",
    )


def _shown(columns: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(_SHOWN): columns[name] for name in columns if name.startswith(_SHOWN)}


def _as_text(cell: Any) -> str:
    if pd.isna(cell):
        return ""
    return (
        np.format_float_positional(np.float32(cell), trim="-") if isinstance(cell, float) else cell
    )


def _photo(path: Path) -> Image.Image:
    try:
        return read_image(path, "RGB", PHOTO_SIDE // 2, white_of([path], lambda _: ""))
    except InputError as error:
        raise InputError(f"{error} Put it back, or fit again where the photos are now.") from error


def _next_steps(folder: Path, rows: pd.DataFrame, data: list[str]) -> str:
    asked, table = rows[rows["checked"] == ""], folder / TABLE_FILE
    random, settled = int((asked["audit"] == "x").sum()), len(rows) - len(asked)
    carried = f" It carries forward {counted(settled, 'earlier answer')}." if settled else ""
    output = f"{folder.resolve()}-reviewed"
    command = (
        shlex.join(["pll-jax", "fit", *data, f"--corrections={table}", f"--output_dir={output}"])
        if data
        else f"pll_jax.fit_file(frame, corrections={str(table)!r}, output_dir={output!r})"
    )
    return (
        f"The review has {random:,} random and {len(asked) - random:,} doubtful rows.{carried}\n\n"
        f"1. Open {folder / PAGE_FILE} in a browser, label the rows, and save.\n"
        f"   Put the saved file in the place of {table}.\n"
        "   Or fill in that file's column label in a spreadsheet.\n"
        f"2. Fit again, with any other files and options that the first fit had:\n\n   {command}"
    )
