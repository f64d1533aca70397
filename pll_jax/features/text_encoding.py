"""Texts to features, with a BERT model pooled as in sentence-transformers."""

import functools
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.errors import InputError, name_rows
from pll_jax.features.encoder_folders import Folder, TextRecipe
from pll_jax.networks.bert import Bert

PADDING = -1  # In the place of a token's id.
# A batch is padded to one of these lengths, each of which is compiled once.
_LENGTHS = (12, 16, 24, 32, 48, 64, 128, 256)
_TOKENS_IN_A_BATCH = 1024


class Texts:
    unit = "text"

    def __init__(self, items: Iterable[str]) -> None:
        texts = list(items)
        if others := [row for row, text in enumerate(texts) if not isinstance(text, str)]:
            raise InputError(
                f"Texts must be strings, but other values stand in {name_rows(others)}."
            )
        self._utf8 = [text.strip().encode(errors="replace") for text in texts]

    def __len__(self) -> int:
        return len(self._utf8)

    def tokens(self, rows: Iterable[int], folder: Folder, most: float = inf) -> dict[int, Any]:
        tokenizer, recipe = folder.tokenizer(most), folder.text_recipe()
        case = str.lower if recipe.lower_case else str
        texts = {row: case(recipe.prompt + self._utf8[row].decode()) for row in rows}
        return {row: np.array(tokenizer.encode(text).ids, np.int32) for row, text in texts.items()}

    def digests(self, *, progress: bool) -> list[bytes]:
        return [hashlib.sha256(text).digest() for text in self._utf8]

    def encode(self, rows: Sequence[int], folder: Folder) -> Iterator[tuple[list[int], np.ndarray]]:
        """Some of the rows at a time, with their features. Texts of like length go together."""
        network, params, recipe = folder.network(), folder.params(), folder.text_recipe()
        assert isinstance(network, Bert)
        tokens = self.tokens(rows, folder)
        waiting = sorted(rows, key=lambda row: len(tokens[row]))
        while waiting:
            fitting = [length for length in _LENGTHS if length >= len(tokens[waiting[-1]])]
            length = min([*fitting, network.most_tokens])
            ids = np.full((max(_TOKENS_IN_A_BATCH // length, 1), length), PADDING, np.int32)
            batch = waiting[-len(ids) :]
            del waiting[-len(ids) :]
            for position, row in enumerate(batch):
                ids[position, : len(tokens[row])] = tokens[row]
            yield batch, np.asarray(_features(network, recipe, params, ids))[: len(batch)]


def text_features(network: Callable[[Array, Array], Any], recipe: TextRecipe, ids: Array) -> Array:
    is_token = ids != PADDING
    tokens, counts = network(jnp.maximum(ids, 0), is_token), is_token.sum(axis=1, keepdims=True)
    total, counts = jnp.sum(tokens, axis=1, where=is_token[..., None]), jnp.maximum(counts, 1)
    pooled = {
        "mean": total / counts,
        "mean_sqrt_len": total / jnp.sqrt(counts),
        "cls": tokens[:, 0],
        "max": jnp.max(tokens, axis=1, where=is_token[..., None], initial=-1e9),
    }[recipe.pooling]
    length = jnp.maximum(jnp.linalg.norm(pooled, axis=-1, keepdims=True), 1e-12)
    return pooled / length if recipe.normalize else pooled


@functools.partial(jax.jit, static_argnums=(0, 1))
@jax.default_matmul_precision("highest")  # So that a GPU gives the features that a CPU does.
def _features(network: Bert, recipe: TextRecipe, params: Any, ids: Array) -> Array:
    return text_features(network.bind({"params": params}), recipe, ids)
