import pytest

from pll_jax import InputError
from pll_jax.training.parallel import Devices
from tests.helpers import run_python


def test_four_devices_train_like_one():
    stdout, _ = run_python("-m", "tests.training.on_four_devices", devices=4)
    assert "all checks passed" in stdout


def test_more_devices_than_there_are():
    with pytest.raises(InputError, match="not 1000"):
        Devices.for_batch(256, 1000)
