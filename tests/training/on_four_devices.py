"""Checks that need four devices. test_parallel.py runs them in a process of their own."""

import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

import pll_jax
from pll_jax.methods import Task
from pll_jax.methods.registry import build_method, configure
from pll_jax.training import feed
from pll_jax.training.feed import epochs_of_segments
from pll_jax.training.job_data import load_job, stack
from pll_jax.training.parallel import Devices
from pll_jax.training.programs import compile_init, compile_steps
from pll_jax.training.schedule import Schedule
from tests.helpers import blobs
from tests.training.probe import TWO_PHASES, job, run, run_until_interrupted, whole_job


def assert_close(first, second):
    def compare(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max() + 1e-8)

    jax.tree.map(compare, first, second)


def first_step(name, settings, devices):
    """Returns the state after one step on each of the devices, with the devices first."""
    dataset, task = blobs(32), Task(input_shape=(6,), num_classes=4, pixels=False)
    config = configure(name, settings | {"epochs": 1, "batch_size": 32})
    method, placement = build_method(name, config, task), Devices(devices)
    one = load_job(whole_job(config, dataset.candidates), task, dataset.features, length=32)
    carry = stack([compile_init(method)(one.inputs, one.summary)])
    segment = next(next(epochs_of_segments([one], Schedule.plan(config, 32), placement, done=0)))
    arguments = *placement.put_jobs((carry, stack([one.inputs]))), segment
    phase = int(method.next_phase is not None)
    carry, _ = compile_steps(method, task, 1, placement, phase)(*arguments)
    return jax.tree.map(lambda x: np.array(x if devices > 1 else x[None]), carry["state"])


def check_gradient_and_replicas(name, settings):
    # After one step, an optimiser's moments are a multiple of the gradient or of its square.
    one, four = first_step(name, settings, 1), first_step(name, settings, 4)
    assert all(len(leaf) == 4 and (leaf == leaf[0]).all() for leaf in jax.tree.leaves(four))
    for part in one.keys() & {"optimizer", "training_only"}:
        assert_close(jax.tree.map(lambda x: x[:1], four[part]), one[part])


def check_rows_and_checkpoints():
    jobs = [job(range(21)), job(range(30, 50), seed=1)]
    with tempfile.TemporaryDirectory() as folder:
        run_until_interrupted(*jobs, method=TWO_PHASES, checkpoint_dir=Path(folder))
        resumed = run(*jobs, method=TWO_PHASES, checkpoint_dir=Path(folder), devices=2)
    one, four = (run(*jobs, method=TWO_PHASES, devices=count) for count in (1, 4))
    for results in zip(one, four, resumed, strict=True):
        for result in results[1:]:
            assert_close((result.state, result.rows), (results[0].state, results[0].rows))
    assert [Devices.plan(jobs=1, batch_size=n, limit=None).count for n in (8, 6, 7)] == [4, 3, 1]
    plans = [Devices.plan(jobs=n, batch_size=8, limit=None) for n in (2, 3, 10)]
    assert plans == [Devices(4), Devices(3, 3), Devices(4, 10)]


def check_data_on_the_devices():
    for jobs in [job()], [job(range(start, 50), seed=start) for start in (0, 9, 30)]:
        with mock.patch.object(feed, "accelerator_bytes", return_value=10**9):
            resident = run(*jobs)
        for own, streamed in zip(resident, run(*jobs), strict=True):
            assert_close((own.state, own.rows), (streamed.state, streamed.rows))


def check_demo_learns():
    digits = pll_jax.load_dataset("digits")
    mask = pll_jax.data.uniform_candidates(digits.labels, 10, q=0.3)
    model = pll_jax.fit(digits.with_candidates(mask), "causalpll", settings={"epochs": 30})
    assert np.mean(model.predict(digits.test.features) == digits.test.labels) > 0.93


if __name__ == "__main__":
    assert jax.local_device_count() == 4
    check_gradient_and_replicas("causalpll", {"encoder_1_hidden": 16, "consistency_ramp": 0})
    check_gradient_and_replicas("mgpll", {"input_noise": 0.5})
    check_gradient_and_replicas(
        "valen", {"hidden": 8, "graph_weight": 1e4, "backbone": "bn_mlp", "backbone_widths": 8}
    )
    check_gradient_and_replicas("pico", {"hidden": 8, "queue_size": 40})
    check_gradient_and_replicas("able", {"hidden": 8})
    check_gradient_and_replicas("alim", {"hidden": 8})
    check_rows_and_checkpoints()
    check_data_on_the_devices()
    check_demo_learns()
    print("all checks passed")
