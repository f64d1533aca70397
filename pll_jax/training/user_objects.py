"""A user's Flax module or optax optimiser as the value of a setting. Files hold no code, so they
get a description of it."""

import re
from typing import Any, Self

import flax.linen as nn
import optax

from pll_jax._base.errors import InputError
from pll_jax.networks.own import is_nnx

# How a description begins, and what messages call the object.
KINDS: dict[type, tuple[str, str]] = {
    nn.Module: ("module:", "a Flax module's instance"),
    optax.GradientTransformation: ("optax:", "an optax optimiser"),
}


class UserObject(str):
    """The description, which carries the object."""

    value: Any

    def __new__(cls, value: Any) -> Self:
        text = "optax:own"  # An optimiser is a nest of closures, whose `repr` says nothing.
        if isinstance(value, nn.Module):
            text = "module:" + " ".join(re.sub(r" at 0x\w+|# attributes", "", repr(value)).split())
        elif is_nnx(value):  # Its `repr` has the weights.
            text = f"module:{type(value).__name__} (NNX)"
        self = super().__new__(cls, text)
        self.value = value
        return self

    # Two objects may read alike and still compute otherwise, so they share no compiled program.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserObject) and other.value is self.value

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return id(self.value)

    def __reduce__(self) -> tuple[Any, ...]:
        return UserObject, (self.value,)


def described(value: Any) -> Any:
    return UserObject(value) if isinstance(value, tuple(KINDS)) or is_nnx(value) else value


def user_object(setting: str) -> Any:
    """The object that a setting holds; None if it names a built-in one."""
    if not isinstance(setting, UserObject) and ":" in setting:
        raise InputError(f"{setting:.200} only describes an object of yours. Pass that object.")
    return getattr(setting, "value", None)
