"""No train step may need a CPU: each is lowered for CUDA and TPU, which takes neither."""

import flax.linen as nn
import jax
import jax.export
import numpy as np
import pytest

from pll_jax import methods
from pll_jax.methods import Task
from pll_jax.methods.registry import build_method, configure
from pll_jax.training.config import Config
from pll_jax.training.feed import _compile_shuffle, epochs_of_segments
from pll_jax.training.job_data import load_job, stack
from pll_jax.training.parallel import Devices
from pll_jax.training.programs import compile_init, compile_next_phase, compile_steps
from pll_jax.training.schedule import Schedule
from tests.methods.plain import tiny
from tests.training.probe import whole_job

TASK, IMAGES = Task(input_shape=(6, 6), num_classes=3, pixels=True), np.zeros((8, 6, 6), "u1")
# Between them they have every operation that a step uses. The other methods recombine those.
CASES = [
    *((name, {}) for name in ("causalpll", "mgpll", "valen", "mixture_vae", "alim", "plsvm")),
    ("pico", {"distortions": 1}),
    (
        "proden",
        {"backbone": "conv", "backbone_widths": 2, "precision": "mixed", "optimizer": "sgd"},
    ),
]


def lowered(function, *arguments):
    exported = jax.export.export(function, platforms=("cuda", "tpu"))(*arguments)
    assert exported.platforms == ("cuda", "tpu")
    return exported.mlir_module()


def program_and_inputs(name, settings):
    config = configure(name, tiny(getattr(methods, name)) | settings, pixels=True)
    job = whole_job(config, np.ones((8, 3), bool))
    method, one = build_method(name, config, TASK), load_job(job, TASK, IMAGES, length=8)
    carry = compile_init(method).eval_shape(one.inputs, one.summary)
    carry = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), carry)
    segment = next(next(epochs_of_segments([one], Schedule.plan(config, 8), Devices(1), done=0)))
    return method, carry, (stack([carry]), stack([one.inputs]), segment)


@pytest.mark.parametrize(("name", "settings"), CASES, ids=str)
def test_a_train_step_lowers_for_accelerators(name, settings):
    method, carry, inputs = program_and_inputs(name, settings)
    if method.next_phase:
        lowered(compile_next_phase(method), carry, IMAGES, np.ones(8, bool))
    is_conv = "backbone" in settings
    phase = int(method.next_phase is not None)
    program = lowered(compile_steps(method, TASK, 10, Devices(1), phase), *inputs)
    assert ("stablehlo.convolution" in program) == is_conv
    assert ("bf16" in program) == ("precision" in settings)


def test_the_shuffle_lowers_for_accelerators():
    shuffle = _compile_shuffle(Schedule.plan(Config(batch_size=3), 8), Devices(1))
    assert "sort" in lowered(shuffle, np.int32([0]), np.uint32([0]), np.int32([7]), IMAGES[None])


class OwnNetwork(nn.Module):
    @nn.compact
    def __call__(self, images):
        return nn.Conv(2, (3, 3))(images[..., None])


def test_a_users_convolution_becomes_a_product_on_the_cpu_alone():
    method, _, inputs = program_and_inputs("cc", {"backbone": OwnNetwork()})
    steps = compile_steps(method, TASK, 10, Devices(1))
    assert "stablehlo.convolution" in lowered(steps, *inputs)
    on_cpu = jax.export.export(steps, platforms=["cpu"])(*inputs).mlir_module()
    assert "stablehlo.convolution" not in on_cpu
