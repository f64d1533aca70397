"""A user's Flax module or optax optimiser as the value of a setting. Files hold no code, so they
get a description of it."""

import re
from typing import Any, Self

import flax.linen as nn
import numpy as np
import optax

from pll_jax._base.errors import InputError
from pll_jax._base.identity import digest
from pll_jax.networks.own import is_nnx, weights_of

# How a description begins, and what messages call the object.
KINDS: dict[type, tuple[str, str]] = {
    nn.Module: ("module:", "a Flax module's instance"),
    optax.GradientTransformation: ("optax:", "an optax optimiser"),
}


class UserObject(str):
    """The description, which carries the object."""

    value: Any
    _key: tuple[int, str]

    def __new__(cls, value: Any) -> Self:
        text = "optax:own"  # An optimiser is a nest of closures, whose `repr` says nothing.
        if isinstance(value, nn.Module):
            text = "module:" + " ".join(re.sub(r" at 0x\w+|# attributes", "", repr(value)).split())
        elif is_nnx(value):  # Its `repr` has the weights.
            text = f"module:{type(value).__name__} (NNX)"
        self = super().__new__(cls, text)
        # An NNX module changes in place, and a compiled program holds the weights that it saw.
        weights = digest(*map(np.asarray, weights_of(value))) if is_nnx(value) else ""
        self.value, self._key = value, (id(value), weights)
        return self

    # Two objects may read alike and still compute otherwise, so they share no compiled program.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserObject) and other._key == self._key

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserObject, (self.value,)


def described(value: Any) -> Any:
    return UserObject(value) if isinstance(value, tuple(KINDS)) or is_nnx(value) else value


def user_object(setting: str) -> Any:
    """The object that a setting holds; None if it names a built-in one."""
    if not isinstance(setting, UserObject) and ":" in setting:
        raise InputError(f"{setting:.200} only describes an object of yours. Pass that object.")
    return getattr(setting, "value", None)
