"""BERT, the text transformer of Devlin et al. (2019), arXiv:1810.04805. MiniLM is a small one."""

from collections.abc import Mapping
from typing import Any, Self

import flax.linen as nn
from jax import Array

from pll_jax.networks import transformer

_PUBLISHED_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "mlp_hidden": "intermediate.dense",
    "mlp_output": "output.dense",
    "mlp_norm": "output.LayerNorm",
}


class Bert(nn.Module):
    """Token ids ``[n, length]`` to tokens ``[n, length, width]``. `is_token` masks padding."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    vocabulary: int
    most_tokens: int
    epsilon: float

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """The network of a published ``config.json``."""
        return cls(
            width=config["hidden_size"],
            depth=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            mlp_width=config["intermediate_size"],
            vocabulary=config["vocab_size"],
            most_tokens=config["max_position_embeddings"],
            epsilon=config["layer_norm_eps"],
        )

    @nn.nowrap
    def read_params(self, tensors: transformer.Tensors) -> dict[str, Any]:
        """The parameters, from the tensors of a published ``model.safetensors``."""
        # A lone text is all of the first segment, whose embedding so adds to every position.
        segment = tensors["embeddings.token_type_embeddings.weight"][0]
        return {
            "words": {"embedding": tensors["embeddings.word_embeddings.weight"]},
            "positions": tensors["embeddings.position_embeddings.weight"] + segment,
            "norm": transformer.read_layer(tensors, "embeddings.LayerNorm"),
            "blocks": transformer.read_blocks(tensors, self.depth, _PUBLISHED_NAMES),
        }

    @nn.compact
    def __call__(self, ids: Array, is_token: Array) -> Array:
        shape = self.most_tokens, self.width
        positions = self.param("positions", nn.initializers.normal(0.02), shape)
        x = nn.Embed(self.vocabulary, self.width, name="words")(ids) + positions[: ids.shape[1]]
        x = transformer.layer_norm(self.epsilon, "norm")(x)
        x, _ = transformer.stacked_blocks(self, norm_first=False)(x, is_token)
        return x
