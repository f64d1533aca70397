"""From a fit's folder to the rows that a person should label, as a table and a page."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from pll_jax._base.files import FORMAT_VERSION, atomic_write
from pll_jax._base.mapped import blocks
from pll_jax.features.scaling import are_pixels

if TYPE_CHECKING:  # It brings JAX.
    from pll_jax.reading.examples import TrainingExamples

KEPT_FILE = "review_rows.parquet"

_LABEL_COLUMNS = ["label", "confidence", "runner_up", "runner_up_confidence", "candidates"]
_LABEL_COLUMNS += ["review_order", "outside_candidates", "model_label", "checked", "audit"]
_LABEL_COLUMNS += ["votes", "row_key"]
_SHOWN = "shown:"  # Keeps the names of a user's columns apart from those above.
_MOST_CELLS = 40
_PIXEL_BYTES, _LEAST_SIDE = 2**25, 32


def keep_rows(folder: Path, examples: "TrainingExamples", labels: pd.DataFrame) -> None:
    """Keeps all that a review needs, since the user may edit or move every other file."""
    features, kinds = examples.features, examples.raw_columns
    columns = dict(labels.iloc[:, 1:].items())
    shown = {name: columns.pop(name) for name in list(columns) if name not in _LABEL_COLUMNS}
    pixel_shape = None
    if isinstance(features, pd.DataFrame):
        # The table of labels may abridge a text or a path, or give it another name.
        shown = {name: features[name] for name in kinds} or shown
        shown |= dict(features.iloc[:, :_MOST_CELLS].items())
    elif features.shape[3:] in ((), (1,), (3,)) and are_pixels(features):
        pixels = _small_pixels(features)
        columns["pixels"] = pa.array(map(np.ndarray.tobytes, pixels), pa.binary())
        pixel_shape = pixels.shape[1:]
    else:
        first = np.concatenate([b.reshape(len(b), -1)[:, :_MOST_CELLS] for b in blocks(features)])
        shown |= {f"x{at + 1}": values for at, values in enumerate(first.T.astype(np.float32))}
    description = {
        "format_version": FORMAT_VERSION,
        "classes": examples.class_names,
        "kinds": kinds,
        "pixel_shape": pixel_shape,
        "data": str(examples.path.resolve()) if examples.path.exists() else None,
    }
    columns |= {"id": labels.iloc[:, 0]} | {f"{_SHOWN}{name}": shown[name] for name in shown}
    table = pa.table(columns, metadata={"pll_jax": json.dumps(description)})
    with atomic_write(folder / KEPT_FILE) as file:
        pq.write_table(table, file, compression="zstd", write_page_checksum=True)


def _small_pixels(images: np.ndarray) -> np.ndarray:
    """uint8. Many large images lose pixels, though never so many that they cannot be judged."""
    sparsest = max(min(images.shape[1:3]) // _LEAST_SIDE, 1)
    step = min(math.ceil(math.sqrt(math.prod(images.shape) / _PIXEL_BYTES)), sparsest)
    scale = 1 if images.dtype == np.uint8 else 255
    small = [(block[:, ::step, ::step] * scale).astype(np.uint8) for block in blocks(images)]
    return np.concatenate(small)
