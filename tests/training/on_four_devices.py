"""Checks that need four devices. test_parallel.py runs them in a process of their own."""

import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from pll_jax import methods
from pll_jax.methods.registry import build_method
from pll_jax.training import feed
from pll_jax.training.feed import epochs_of_segments
from pll_jax.training.job_data import load_job, stack
from pll_jax.training.parallel import Devices
from pll_jax.training.programs import compile_steps
from pll_jax.training.schedule import Schedule
from tests.helpers import blobs
from tests.methods.plain import TABLE, context_of, random_state
from tests.training.probe import TWO_PHASES, job, run, run_until_interrupted, whole_job


def assert_close(first, second):
    def compare(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5 * np.abs(b).max() + 1e-8)

    jax.tree.map(compare, first, second)


def first_step(name, settings, devices):
    """Returns the state after one step on each of the devices, with the devices first."""
    module, dataset = getattr(methods, name), blobs(32)
    context = context_of(module, epochs=1, batch_size=32, **settings)
    method, placement = build_method(name, context.config, TABLE), Devices(devices)
    job = whole_job(context.config, dataset.candidates)
    one = load_job(job, TABLE, dataset.features, length=32)
    state = random_state(module, context)
    state["optimizer"] = jax.tree.map(np.zeros_like, state["optimizer"])
    rows = method.init_rows(dataset.candidates) if method.init_rows else {}
    segment = next(
        next(epochs_of_segments([one], Schedule.plan(job.config, 32), placement, done=0))
    )
    arguments = placement.put_jobs((stack([{"state": state, "rows": rows}]), stack([one.inputs])))
    phase = int(method.next_phase is not None)
    carry, _ = compile_steps(method, TABLE, 1, placement, phase)(*arguments, segment)
    return jax.tree.map(lambda x: np.array(x)[None if devices == 1 else ...], carry["state"])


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
    for own, alone in zip(resumed, run(*jobs, method=TWO_PHASES, devices=1), strict=True):
        assert_close((own.state, own.rows), (alone.state, alone.rows))
    assert [Devices.plan(jobs=1, batch_size=n, limit=None).count for n in (8, 6, 7)] == [4, 3, 1]
    plans = [Devices.plan(jobs=n, batch_size=8, limit=None) for n in (2, 3, 10)]
    assert plans == [Devices(4), Devices(3, 3), Devices(4, 10)]


def check_data_on_the_devices():
    for jobs in [job()], [job(range(start, 50), seed=start) for start in (0, 9, 30)]:
        with mock.patch.object(feed, "accelerator_bytes", return_value=10**9):
            resident = run(*jobs)
        for own, streamed in zip(resident, run(*jobs), strict=True):
            assert_close((own.state, own.rows), (streamed.state, streamed.rows))


if __name__ == "__main__":
    assert jax.local_device_count() == 4
    check_gradient_and_replicas("causalpll", {"consistency_ramp": 0})
    check_gradient_and_replicas("mgpll", {"input_noise": 0.5})
    check_gradient_and_replicas("valen", {"graph_weight": 1e4})
    check_gradient_and_replicas("pico", {"queue_size": 40})
    check_gradient_and_replicas("able", {})
    check_gradient_and_replicas("alim", {"backbone": "bn_mlp", "backbone_widths": 8})
    check_rows_and_checkpoints()
    check_data_on_the_devices()
    print("all checks passed")
