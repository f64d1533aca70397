"""The Gaussian kernel, and Nyström's features whose products approximate it."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from pll_jax._base.cpu_tricks import eigh
from pll_jax.networks.mlp import flatten
from pll_jax.training.protocol import PRNGKey, State
from pll_jax.training.schedule import rounded_up

# Where a kernel's landmarks lie: on training rows, or around the means of clusters.
Basis = Literal["rows", "clusters"]

CLUSTER_SIZE = 5
# Around the means, in each column's mean deviation. Means alone span too few directions.
_SCATTER = 0.3
_LEAST_LANDMARKS = 512  # A few rows may have many features.
# Smaller eigenvalues of the landmarks' kernel, relative to the largest, are rounding noise.
_LEAST_EIGENVALUE = 1e-6
_LEAST_RESIDUAL = 3e-4  # The share of a landmark's variance that the others must leave.


def keeps_rows(config: Any) -> bool:
    return config.basis == "rows" and not _is_linear(config)


def fit_kernel(
    key: PRNGKey, features: Array, landmarks: int, given: State | None = None
) -> tuple[State, Array]:
    """A kernel to that many random rows, or to all, whose width is the mean distance to them.

    Returns it, or the `given` one, with its values on `features`.
    """
    if given:
        return given, kernel_values(given, features)
    x = flatten(features)
    center = jnp.mean(x, axis=0)  # The rounding of distances grows away from the origin.
    x -= center
    basis = x if len(x) <= landmarks else x[jax.random.permutation(key, len(x))[:landmarks]]
    squared = _squared_distances(x, basis)
    # Each basis row meets itself once, which is no pair.
    width = jnp.sum(jnp.sqrt(squared)) / max((len(x) - 1) * len(basis), 1)
    width = jnp.where(width > 0, width, 1)
    return {"center": center, "basis": basis, "width": width}, _gaussian(squared, width)


def cluster_kernel(key: PRNGKey, features: Array, config: Any) -> State | None:
    """A kernel whose landmarks are drawn around the means of clusters, if the config asks for it.

    It is made in NumPy, since the number of distinct rows is unknown to a compiled program.
    """
    if config.basis == "rows" or _is_linear(config):
        return None
    x = np.asarray(features).reshape(len(features), -1)
    rng = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    count = min(max(len(x) // 2, _LEAST_LANDMARKS), config.landmarks)
    center = x.mean(axis=0)
    sample = x[rng.permutation(len(x))[: count * (CLUSTER_SIZE + 1)]] - center
    # The mean of a row's copies would be that row.
    means, width = cluster_means(np.stack(list({row.tobytes(): row for row in sample}.values())))
    noise = np.abs(sample).mean(axis=0) * rng.standard_normal((count, len(center)), np.float32)
    basis = np.resize(means, noise.shape) + _SCATTER * noise
    return {"center": center, "basis": basis, "width": width}


def without_spare_landmarks(kernel: State) -> State:
    """Drops landmarks that the others span up to rounding. With few features, that is most."""
    from scipy.linalg.lapack import dpstrf

    basis = kernel["basis"].astype(float)
    norms = np.sum(basis**2, axis=1)
    among = np.exp((2 * basis @ basis.T - norms - norms[:, None]) / (2 * kernel["width"] ** 2))
    _, order, rank, _ = dpstrf(
        among, tol=_LEAST_RESIDUAL
    )  # Cholesky's, with pivots counted from 1.
    return kernel | {"basis": kernel["basis"][np.sort(order[: rounded_up(rank)] - 1)]}


def cluster_means(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means of disjoint clusters of distinct, centred rows, and the rows' mean distance.

    Each of the first rows in turn gathers its `CLUSTER_SIZE` nearest others that are still free.
    A sixth is left over, outliers above all. Too few rows for a cluster give the origin.
    """
    # The centre less the clusters gives the mean of those left over, so they must be as many too.
    clusters = (len(rows) - CLUSTER_SIZE) // (CLUSTER_SIZE + 1)
    seeds, norms = rows[: max(clusters, 1)], np.sum(rows**2, axis=1)
    distances = np.sqrt(np.maximum(norms[: len(seeds), None] + norms - 2 * seeds @ rows.T, 0))
    width = np.asarray(distances.sum() / max(distances.size - len(seeds), 1) or 1, np.float32)
    means, taken = np.zeros_like(seeds), np.zeros_like(norms)
    np.fill_diagonal(distances, np.inf)
    for seed in range(clusters):
        members = np.argpartition(distances[seed] + taken, CLUSTER_SIZE)[:CLUSTER_SIZE]
        means[seed], taken[members] = rows[members].mean(axis=0), np.inf
    return means, width


def kernel_values(kernel: State, features: Array) -> Array:
    squared = _squared_distances(flatten(features) - kernel["center"], kernel["basis"])
    return _gaussian(squared, kernel["width"])


def whitening(kernel: State) -> Array:
    """The matrix that turns kernel values into Nyström's features."""
    among_basis = _gaussian(_squared_distances(kernel["basis"], kernel["basis"]), kernel["width"])
    values, vectors = eigh(among_basis)
    return vectors * jnp.where(values > _LEAST_EIGENVALUE * values[-1], values**-0.5, 0)


def _is_linear(config: Any) -> bool:
    return getattr(config, "kernel", None) == "linear"


def _squared_distances(first: Array, second: Array) -> Array:
    norms = jnp.sum(first**2, axis=1)[:, None] + jnp.sum(second**2, axis=1)
    return jnp.maximum(norms - 2 * jnp.matmul(first, second.T, precision="highest"), 0)


def _gaussian(squared: Array, width: Array) -> Array:
    return jnp.exp(-squared / (2 * width**2))
