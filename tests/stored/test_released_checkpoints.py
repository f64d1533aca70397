"""Checkpoints of format 1, with all that they kept under "optimizer", end as unbroken runs do."""

import json
import shutil
import zipfile

import numpy as np
import pytest

from pll_jax import InputError
from pll_jax.features.task import task_of
from pll_jax.methods.registry import build_method, configure
from pll_jax.models import migrations
from pll_jax.training.learner import Job, Run
from tests.stored.test_released_runs import RESUMING, assert_as_released, assert_close
from tests.stored.write_checkpoints import ARCHIVE, DATA, FITS, MASK, SEED, fit


@pytest.fixture
def folder(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path / "runs[1]")
    return tmp_path / "runs[1]"


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.mark.parametrize("method", ["pico", "dirk", "mixture_vae", "tandem"])
def test_a_stopped_fit_goes_on(method, folder, expected, capsys):
    model = fit(method, output_dir=folder / method)
    log = capsys.readouterr().err
    assert RESUMING in log
    assert "kernel" not in log
    assert_as_released(model, DATA, expected[method])


def resume_with_own_optimizer(folder):
    task, config = task_of(DATA), configure("cc", FITS["cc"], pixels=True)
    run = Run(
        task=task,
        features=DATA.features,
        checkpoint_dir=folder / "cc" / "checkpoint",
        migrate_checkpoint=migrations.checkpoint,
        title="cc",
    )
    job = Job(config=config, seed=SEED, row_ids=np.arange(24), evidence=np.where(MASK, 0, -np.inf))
    learner = build_method("cc", config, task)
    (fitted,) = learner.learn(run, [job])
    return learner.logits(fitted.state, DATA.features / 255)


@pytest.mark.parametrize("is_merged", [True, False], ids=["whole", "as written among brackets"])
def test_a_users_optimizer_goes_on(folder, expected, capsys, is_merged):
    if not is_merged:
        (folder / "cc/checkpoint/3/default/manifest.ocdbt").unlink()
        shutil.rmtree(folder / "cc/checkpoint/3/default/d")
    assert_close(resume_with_own_optimizer(folder), expected["cc"]["logits"])
    assert RESUMING in capsys.readouterr().err


def test_a_damaged_one_is_named(folder):
    (folder / "cc/checkpoint/3/default/_METADATA").write_text("{")
    with pytest.raises(InputError, match="3 is damaged"):
        resume_with_own_optimizer(folder)
