"""The default encoders against transformers, from files or strings to features."""

import functools
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from pll_jax.features.encoder_folders import ImageRecipe
from pll_jax.features.encoders import choose_encoder
from pll_jax.features.image_encoding import to_square
from pll_jax.features.published_encoders import DEFAULTS, PUBLISHED, Kind, fetch
from pll_jax.training.parallel import split_cpu

KINDS: dict[str, Kind] = {"encode_images": "images", "encode_text": "text"}
COUNTS = {"images": 64, "text": 2000}

_BATCH_SIZES = {"images": 8, "text": 64}


def run_ours(kind: Kind, seed: int) -> dict[str, float]:
    """It includes reading the weights and filling an empty cache of features."""
    split_cpu()
    encoder = choose_encoder("auto", kind)
    assert encoder is not None
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PLL_JAX_CACHE"], items = folder, _items(kind, seed, Path(folder))
        started = time.perf_counter()
        encoder.encode(items, progress=False)
        return {"seconds": time.perf_counter() - started}


def run_transformers(kind: Kind, seed: int) -> dict[str, float]:
    """With the model in memory, fused attention, and texts of like length together."""
    import torch

    model, tokenizer = _load(kind)
    with tempfile.TemporaryDirectory() as folder, torch.inference_mode():
        items = _items(kind, seed, Path(folder))
        started = time.perf_counter()
        if kind == "images":
            for paths in _batches(items, kind):
                pixels = torch.tensor(
                    np.array([to_square(Image.open(path), ImageRecipe()) for path in paths])
                )
                model(pixels.permute(0, 3, 1, 2) / 255).last_hidden_state.mean(1)
        else:
            for ids in _batches(sorted(tokenizer(items)["input_ids"], key=len), kind):
                inputs = tokenizer.pad({"input_ids": ids}, return_tensors="pt")
                (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        return {"seconds": time.perf_counter() - started}


@functools.cache
def _load(kind: Kind) -> tuple[Any, Any]:
    import transformers

    transformers.logging.set_verbosity_error()
    folder = fetch(DEFAULTS[kind], PUBLISHED[DEFAULTS[kind]].commit)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder) if kind == "text" else None
    return transformers.AutoModel.from_pretrained(folder, use_kernels=False), tokenizer


def _batches(items: list[Any], kind: Kind) -> Iterator[list[Any]]:
    size = _BATCH_SIZES[kind]
    return (items[at : at + size] for at in range(0, len(items), size))


def _items(kind: Kind, seed: int, folder: Path) -> list[Any]:
    """Synthetic sentences of 4 to 24 words, or JPEG files of 320 x 256 pixels."""
    rng = np.random.default_rng(seed)
    if kind == "text":
        words = [word for word in load_digits().DESCR.split() if word.isalpha()]
        return [" ".join(rng.choice(words, rng.integers(4, 25))) for _ in range(COUNTS[kind])]
    photo = load_sample_images().images[0]
    paths = [folder / f"{number}.jpg" for number in range(COUNTS[kind])]
    for left, path in enumerate(paths):
        Image.fromarray(photo[seed : seed + 256, left : left + 320]).save(path)
    return paths
