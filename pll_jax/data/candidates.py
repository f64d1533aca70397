"""Generators of synthetic candidate sets. The true label is always a candidate.

With a `seed` they check their input and return a NumPy mask. With a JAX `key` they return a JAX
mask, and work under `jit` and `vmap`; only the number of classes must then be static.
"""

import math
import numbers
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.validation import as_labels, as_seed


def temperature_candidates(
    logits: Any, labels: Any, *, tau: float, seed: int = 0, key: Any = None
) -> Any:
    """CausalPLL, Eq. 8: c is a candidate with probability ``exp((z_c - max z) / tau)``.

    Args:
        logits: Scores z of a network trained on clean labels, ``[n, C]``. Their scale sets the
            difficulty as much as `tau` does; `pll_jax.reference_logits` gives the standard ones.
        labels: True class indices, ``[n]``.
        tau: The temperature. Higher values give larger sets.
        seed: Draws the sets.
        key: A JAX key, which draws them in its place.

    Returns:
        A boolean mask, ``[n, C]``.
    """
    draws = _Draws(seed, key, tau=tau)
    logits, is_true = draws.logits_and_truth(logits, labels)
    chances = draws.xp.exp((logits - logits.max(axis=-1, keepdims=True)) / tau)
    return is_true | (draws.uniform(is_true.shape) < chances)


def valen_candidates(logits: Any, labels: Any, *, seed: int = 0, key: Any = None) -> Any:
    """VALEN's generator: c is a candidate with probability ``p_c`` over the largest wrong ``p``.

    The likeliest wrong label is therefore always a candidate. Arguments and result are those of
    `temperature_candidates`.
    """
    draws = _Draws(seed, key)
    logits, is_true = draws.logits_and_truth(logits, labels)
    wrong = draws.xp.where(is_true, logits.min(), logits)
    chances = draws.xp.exp(wrong - wrong.max(axis=-1, keepdims=True))
    return is_true | (draws.uniform(is_true.shape) < chances)


def uniform_candidates(
    labels: Any, num_classes: int, *, q: float, seed: int = 0, key: Any = None
) -> Any:
    """Makes each wrong label a candidate with probability `q`. Returns a mask, ``[n, C]``."""
    draws = _Draws(seed, key, q=q)
    is_true = one_hot(draws.labels(labels, None, num_classes), num_classes)
    return is_true | (draws.uniform(is_true.shape) < q)


def controlled_candidates(
    labels: Any,
    num_classes: int,
    *,
    p: float,
    r: int,
    epsilon: float | None = None,
    partners: Any = None,
    seed: int = 0,
    key: Any = None,
) -> Any:
    """The (p, r, epsilon) generator of MGPLL: a share `p` of the rows gets `r` wrong labels.

    Args:
        labels: True class indices, ``[n]``.
        num_classes: C.
        p: The share of rows that get wrong labels.
        r: How many each of them gets.
        epsilon: The probability that one of them is the true class's partner; the rest are drawn
            evenly from the other classes. With None, all are drawn evenly (settings I to III).
        partners: The partner of each class, ``[C]``; by default the next class, cyclically.
        seed: Draws the sets.
        key: A JAX key, which draws them in its place.

    Returns:
        A boolean mask, ``[n, C]``.
    """
    draws = _Draws(seed, key, p=p, r=r, epsilon=epsilon, partners=partners)
    require_classes(num_classes, **draws.known)
    labels, xp = draws.labels(labels, None, num_classes), draws.xp
    if labels.ndim != 1:
        raise InputError("p is a share of the rows, so give the labels of a whole batch.")
    is_true = one_hot(labels, num_classes)
    # The r labels of lowest rank join the set.
    ranks = xp.where(is_true, np.inf, draws.uniform(is_true.shape))
    if epsilon is not None:
        partner = (labels + 1) % num_classes if partners is None else xp.asarray(partners)[labels]
        is_coupled = draws.uniform((len(labels), 1)) < epsilon
        ranks = xp.where(one_hot(partner, num_classes), xp.where(is_coupled, -1, 2), ranks)
    is_ambiguous = draws.permutation(len(labels)) < xp.round(p * len(labels))
    return is_true | (is_ambiguous[:, None] & (ranks.argsort(axis=1).argsort(axis=1) < r))


def one_hot(labels: np.ndarray, num_classes: int) -> np.ndarray:
    return labels[..., None] == np.arange(num_classes)


def require_parameters(
    *, tau: float = 1.0, r: int = 1, partners: Any = None, **probabilities: float | None
) -> None:
    """Checks those parameters of the generators that do not depend on the data."""
    if not 0 < tau < math.inf:
        raise InputError(f"tau must be a finite number above 0, such as 16, not {tau:g}.")
    if not isinstance(r, numbers.Integral) or r < 1:
        raise InputError(f"r must be a whole number of at least 1, not {r!r}.")
    if partners is not None and probabilities.get("epsilon") is None:
        raise InputError("partners has no effect without epsilon.")
    for name, value in probabilities.items():
        if (name, value) != ("epsilon", None) and (value is None or not 0 <= value <= 1):
            raise InputError(f"{name} is a probability and must lie from 0 to 1, not {value}.")


def require_classes(num_classes: int, *, r: int = 1, partners: Any = None, **_: Any) -> None:
    """Checks those parameters of the generators that depend on the number of classes."""
    if r >= num_classes:
        raise InputError(f"r must be below the number of classes, {num_classes}, not {r}.")
    if partners is None:
        return
    classes = np.arange(num_classes)
    is_map = np.shape(partners) == classes.shape and np.isin(partners, classes).all()
    if not is_map or np.any(classes == partners):
        raise InputError(
            f"partners must give each of the {num_classes} classes the index of another class, "
            f"not {partners}."
        )


class _Draws:
    """Random numbers from NumPy, or from JAX if there is a key. Traced values go unchecked."""

    def __init__(self, seed: int, key: Any, **parameters: Any) -> None:
        self.key, self.known = key, parameters
        self.xp: Any = np
        if key is None:
            self.rng = np.random.default_rng(as_seed(seed))
        else:
            import jax

            self.xp, self.random, self.tracer = jax.numpy, jax.random, jax.core.Tracer
            traced = {name for name in parameters if isinstance(parameters[name], self.tracer)}
            traced |= {"partners"} if "epsilon" in traced else set()
            self.known = {name: parameters[name] for name in parameters.keys() - traced}
        require_parameters(**self.known)

    def uniform(self, shape: tuple[int, ...]) -> Any:
        return (
            self.rng.random(shape) if self.key is None else self.random.uniform(self._next(), shape)
        )

    def permutation(self, size: int) -> Any:
        if self.key is None:
            return self.rng.permutation(size)
        return self.random.permutation(self._next(), size)

    def labels(self, labels: Any, rows: int | None, num_classes: int) -> Any:
        is_traced = self.key is not None and isinstance(labels, self.tracer)
        return labels if is_traced else self.xp.asarray(as_labels(labels, rows, num_classes))

    def logits_and_truth(self, logits: Any, labels: Any) -> tuple[Any, Any]:
        logits = self.xp.asarray(logits, dtype=float)
        if logits.ndim != 2 and (self.key is None or logits.ndim != 1):
            raise InputError(f"logits must have shape (rows, classes), not {logits.shape}.")
        if self.key is None and not np.isfinite(logits).all():
            raise InputError("logits must be finite.")
        classes = logits.shape[-1]
        return logits, one_hot(self.labels(labels, len(logits), classes), classes)

    def _next(self) -> Any:
        self.key, drawn = self.random.split(self.key)
        return drawn
