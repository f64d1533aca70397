"""Tiny inputs for the pure functions, and the layers of their networks in NumPy."""

import jax
import numpy as np

from pll_jax.methods import Batch, Context, DataSummary, Task

KEY = jax.random.key(0)
TABLE = Task(input_shape=(6,), num_classes=4)
IMAGES = Task(input_shape=(2, 3), num_classes=4, pixels=True)
# From one label to all, which is an unlabelled row.
MASK = np.array([[1, 0, 0, 0], [0, 1, 1, 0], [1, 0, 0, 1], [0, 1, 1, 1], [1, 1, 1, 1]], bool)
X = np.random.default_rng(0).random((5, 6), np.float32)

_TINY = {
    **dict.fromkeys(["hidden", "predictor_hidden", "encoder_hidden", "decoder_hidden"], ()),
    **dict.fromkeys(["encoder_1_hidden", "encoder_2_hidden", "transition_hidden"], ()),
    **{"z1_size": 2, "z2_size": 3, "num_components": 3, "latent_size": 2, "width": 4},
    **{"restarts": 1, "content_size": 3, "style_size": 2, "embedding_size": 3, "queue_size": 7},
}


def tiny(method):
    """The settings of the smallest networks, which compile fastest."""
    return {name: value for name, value in _TINY.items() if hasattr(method.Config, name)}


def context_of(method, task=TABLE, **settings):
    return Context(config=method.Config(**tiny(method) | settings), task=task, total_steps=100)


def summary_of(context):
    return DataSummary.of(X.reshape(-1, *context.task.input_shape), MASK)


def batch_of(method, context):
    rows = method.init_rows(MASK, context) if "init_rows" in method.__all__ else None
    return Batch.of(np.arange(5), X.reshape(-1, *context.task.input_shape), MASK, rows)


def random_state(method, context):
    """It saves compiling `init`, and no bias is zero. Equal sizes get equal values."""

    def fill(path, leaf):
        name = jax.tree_util.keystr(path)
        values = np.random.default_rng(leaf.size).normal(0, 0.5, leaf.shape).astype(leaf.dtype)
        return (
            np.abs(values)
            if any(part in name for part in ("'data'", "'var'", "second_moment"))
            else values
        )

    shapes = jax.eval_shape(method.init, KEY, summary_of(context), context)
    return jax.tree_util.tree_map_with_path(fill, shapes)


def mlp(params, *inputs):
    x = np.concatenate(inputs, axis=-1, dtype=float)
    for layer in range(sum(name.startswith("hidden") for name in params)):
        x = x @ params[f"hidden_{layer}"]["kernel"] + params[f"hidden_{layer}"].get("bias", 0)
        if norm := params.get(f"norm_{layer}"):
            x = (x - x.mean(axis=0)) / np.sqrt(x.var(axis=0) + 1e-5) * norm["scale"] + norm["bias"]
        x = np.maximum(x, 0.01 * x)
    return x @ params["output"]["kernel"] + params["output"]["bias"]


def assert_trees_close(first, second):
    assert jax.tree.leaves(first)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-6), first, second)
