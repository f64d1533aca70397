import pytest

from pll_jax import InputError
from pll_jax.methods.registry import configure
from pll_jax.training.config import static_part


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 0}, "epochs must be a whole number of at least 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"batch_size": None}, "batch_size must be a whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a finite number"),
        ({"learning_rate": "fast"}, "not 'fast'"),
        ({"input_dropout": 1}, "below 1"),
        ({"decoder_hidden": (4, -1)}, "decoder_hidden"),
        ({"variance_ratio_form": "printed"}, "Choose from: bounded, paper"),
        ({"learnig_rate": 1}, "Did you mean 'learning_rate'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        configure("causalpll", settings)


def test_values_take_the_type_of_their_field():
    config = configure("supervised", {"hidden": 8, "learning_rate": 1})
    assert config.hidden == (8,)
    assert configure("supervised", {"scaling": None}).scaling == "none"
    assert isinstance(config.learning_rate, float)
    assert config == configure("supervised", {"hidden": [8], "learning_rate": 1.0})


def test_only_untraced_settings_shape_the_program():
    default = static_part(configure("supervised", {}))
    assert static_part(configure("supervised", {"learning_rate": 3, "scaling": "none"})) == default
    assert static_part(configure("supervised", {"hidden": 3})) != default
