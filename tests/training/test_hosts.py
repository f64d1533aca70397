import contextlib
import shutil
import signal
import socket
import time
from unittest import mock

import jax
import numpy as np
import pytest

import pll_jax
from pll_jax.cli.runtime import join_hosts
from tests.helpers import blobs, start_python
from tests.training.on_two_hosts import fit

SCRIPT = ["-m", "tests.training.on_two_hosts"]


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def two_processes(arguments):
    address = free_address()
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(start_python(*arguments(address, n))) for n in (0, 1)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


def finish(processes):
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    return outputs


def kill_after_first_checkpoint(follower, leader, folder):
    while not any(folder.glob("cells/*/checkpoint/seeds-0-1/1")):
        assert leader.poll() is None, leader.stderr.read()
        time.sleep(0.002)
    follower.kill()


@pytest.fixture
def data(tmp_path):
    dataset = blobs(100)
    for name in ("features", "candidates", "labels"):
        np.save(tmp_path / f"{name}.npy", getattr(dataset, name))
    return tmp_path


def test_two_processes_save_when_asked_to_end_and_equal_one_alone(data):
    def arguments(address, number):  # No disk in common: each is told of another folder.
        return *SCRIPT, data, data / f"host-{number}", data / f"{number}.npz", address, number

    with two_processes(arguments) as (leader, follower):
        _, log = leader.communicate(timeout=200)
        assert follower.wait(timeout=200) == leader.returncode == -signal.SIGTERM
    assert "Asked to end. The last good checkpoint, of epoch 2," in log
    assert not (data / "host-0" / "model.npz").exists()
    shutil.copytree(data / "host-0", data / "moved")

    with two_processes(arguments) as processes:
        (_, log), _ = finish(processes)
    assert "resuming after epoch 2\n" in log
    assert not (data / "host-1").exists()

    elsewhere = fit(pll_jax.load_dataset(data), data / "moved")
    unbroken = fit(pll_jax.load_dataset(data), None)
    assert unbroken._state["statistics"]
    for model in (*(pll_jax.load_model(data / name) for name in ("host-0", "1.npz")), elsewhere):
        jax.tree.map(
            lambda own, expected: np.testing.assert_allclose(own, expected, atol=1e-4),
            (model._state, model.history),
            (unbroken._state, unbroken.history),
        )


def test_a_command_on_two_hosts_deals_out_the_seeds_and_resumes(data):
    def arguments(address, number):
        return (
            *("-m", "experiments.compare", "--dataset=digits", "--q=0.3", "--methods=cc"),
            *("--seeds=2", "--epochs=40", "--set=hidden=32", f"--output_dir={data / 'run'}"),
            *(f"--coordinator={address}", "--num_processes=2", f"--process_id={number}"),
        )

    with two_processes(arguments) as (leader, follower):
        kill_after_first_checkpoint(follower, leader, data / "run")
        assert leader.wait(timeout=200) != 0
    assert not (data / "run" / "metrics.json").exists()
    with two_processes(arguments) as processes:
        (_, log), _ = finish(processes)
    assert "cc, 2 seeds: resuming" in log
    folder = data / "run" / "methods" / "cc" / "seed-1"
    digits = pll_jax.load_dataset("digits").with_candidates(np.load(folder / "candidates.npy"))
    alone = pll_jax.fit(digits, "cc", settings={"epochs": 40, "hidden": 32}, seed=1, progress=False)
    shared = pll_jax.load_model(folder)
    np.testing.assert_allclose(shared.history["loss"], alone.history["loss"], rtol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((None, 2, 0), "go together"),
        (("127.0.0.1:1", 2, None), "go together"),
        (("127.0.0.1", 2, 0), "HOST:PORT"),
        (("127.0.0.1:1", 2, 2), "from 0 to 1, not 2"),
    ],
)
def test_faulty_flags_are_refused_before_any_connection(monkeypatch, flags, message):
    monkeypatch.delattr(jax.distributed, "initialize")
    with pytest.raises(pll_jax.InputError, match=message):
        join_hosts(*flags)


def test_under_slurm_a_process_with_its_own_flags_keeps_all_its_gpus(monkeypatch):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(signal, "signal", mock.Mock())
    join_hosts("127.0.0.1:1", 1, 0)
    assert initialize.call_args.kwargs["cluster_detection_method"] == "deactivate"
