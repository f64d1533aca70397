"""One of two processes. test_hosts.py starts it."""

import signal
import sys
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest

import pll_jax
from pll_jax.cli.runtime import join_hosts
from pll_jax.training.job_data import JobData
from tests.training.probe import TWO_PHASES, job, run

SETTINGS = {"epochs": 4, "batch_size": 20, "backbone": "bn_mlp", "backbone_widths": 8}
SETTINGS |= {"hidden": (), "optimizer": "sgd", "hidden_dropout": 0.1}


def fit(data, folder, on_epoch=None, **changes):
    settings = SETTINGS | changes
    return pll_jax.fit(data, "proden", settings=settings, output_dir=folder, on_epoch=on_epoch)


def check_shares(data, folder):
    with mock.patch.object(JobData, "read", autospec=True, side_effect=JobData.read) as read:
        run(job(range(48), epochs=1))
    assert len(read.call_args.args[1]) == 24

    jobs = [job(range(start, start + 20), seed=start) for start in (0, 5, 30)]
    for dealt, alone in zip(
        *(run(*jobs, method=TWO_PHASES, devices=n) for n in (2, 1)), strict=True
    ):
        jax.tree.map(np.testing.assert_allclose, dealt.rows, alone.rows)

    with pytest.raises(pll_jax.InputError, match="Process 1 has other data"):
        run(job(seed=jax.process_index()))
    with pytest.raises(pll_jax.InputError, match="Process 1 has other data"):
        run(job(precision=["float32", "mixed"][jax.process_index()]))
    with pytest.raises(pll_jax.InputError, match="Process 1 has other data"):
        fit(data, folder, epochs=4 + jax.process_index())
    with pytest.raises(pll_jax.InputError, match="epochs is 4 there and 1 here"):
        fit(data, folder, epochs=1)


if __name__ == "__main__":
    data, folder, result, address, number = sys.argv[1:]
    join_hosts(address, 2, int(number))
    assert jax.device_count() == 2

    def end_the_follower(epoch):
        if (epoch.number, number) == (2, "1"):
            signal.raise_signal(signal.SIGTERM)

    data = pll_jax.load_dataset(data)
    fit(data, folder, end_the_follower).save(Path(result))
    check_shares(data, folder)
