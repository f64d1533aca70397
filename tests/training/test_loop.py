import dataclasses
import resource

import jax.numpy as jnp
import pytest

from pll_jax import DivergenceError, InputError
from pll_jax.cli.command import reporting
from pll_jax.training import checkpoints, loop
from pll_jax.training.schedule import Schedule
from tests.helpers import assert_trees_equal, contents
from tests.training.probe import PROBE, TWO_PHASES, job, run, run_until_interrupted


@pytest.fixture
def checkpoint_every_epoch(monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)


def test_an_epoch_visits_every_row_of_a_job_and_no_other():
    rows = [range(10, 31), range(25, 45)]
    for own, trained in zip(rows, run(*(job(own, epochs=1) for own in rows)), strict=True):
        visits = trained.rows["visits"]
        assert set(visits[: len(own)]) == {1, 2}
        assert visits.sum() == visits[: len(own)].sum() == 24
        assert trained.rows["seen"][: len(own)].tolist() == list(own)


def test_jobs_train_as_they_would_alone():
    jobs = [job(range(20), seed=1), job(range(30, 50), seed=2, scaling="standard")]
    for one, together in zip(jobs, run(*jobs), strict=True):
        (alone,) = run(one)
        assert together.state["total"] == pytest.approx(alone.state["total"], rel=1e-5)


def test_the_seed_decides_the_result():
    first, again, other = (run(job(seed=seed))[0].state["total"] for seed in (1, 1, 2))
    assert first == again != other


def test_default_length_follows_the_size_of_the_data():
    config = job(epochs=None, min_epochs=5, min_steps=100).config
    assert Schedule.plan(config, 8000).epochs == 5
    assert Schedule.plan(config, 20) == Schedule(
        length=20, batch_size=8, steps_per_epoch=3, epochs=34
    )
    assert Schedule.plan(config, 3).batch_size == 3


def test_a_resumed_run_equals_an_unbroken_one(tmp_path, capsys):
    run_until_interrupted(job(), checkpoint_dir=tmp_path)
    (resumed,), (unbroken,) = run(job(), checkpoint_dir=tmp_path, title="probe"), run(job())
    for part in ("state", "rows", "history"):
        assert_trees_equal(getattr(resumed, part), getattr(unbroken, part))
    log = capsys.readouterr().err
    assert log.startswith("probe: resuming after epoch 1\nprobe: epoch 3/3")
    assert "\r" not in log


def test_a_folder_with_brackets_in_its_name_resumes(tmp_path, capsys):
    folder, sibling = tmp_path / "run[1]", tmp_path / "run1"  # As a pattern, one matches the other.
    run_until_interrupted(job(seed=1), checkpoint_dir=sibling)
    others = contents(sibling)
    run_until_interrupted(job(), checkpoint_dir=folder)
    (resumed,), (unbroken,) = run(job(), checkpoint_dir=folder, title="probe"), run(job())
    assert "resuming after epoch 1" in capsys.readouterr().err
    assert_trees_equal((resumed.state, resumed.rows), (unbroken.state, unbroken.rows))
    assert contents(sibling) == others


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    run(job(), title="probe")
    assert "\rprobe: 100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"bad_term_at": 16}, "stopped: fragile became non-finite in step 3 of epoch 3"),
        ({"bad_weight_at": 20}, "stopped: the weights became non-finite in epoch 3"),
    ],
)
def test_divergence_is_named_and_keeps_the_last_good_checkpoint(
    tmp_path, checkpoint_every_epoch, fault, message
):
    with pytest.raises(DivergenceError, match=f"{message}.*of epoch 2, is kept"):
        run(job(**fault), checkpoint_dir=tmp_path)
    (mended,) = run(job(), checkpoint_dir=tmp_path)
    assert_trees_equal(mended.state, run(job())[0].state)


def test_a_failed_write_is_one_message_and_keeps_the_last_checkpoint(tmp_path, capsys, caplog):
    run_until_interrupted(job(), checkpoint_dir=tmp_path)
    run(job())  # It compiles all, which may write to JAX's cache.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(SystemExit, match="2"), reporting([], interrupted=""):
            run(job(), checkpoint_dir=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capsys.readouterr().err == (
        f"error: Cannot write the checkpoint {tmp_path / '3'}: File too large. "
        f"The last good checkpoint, of epoch 1, is kept in {tmp_path}.\n"
    )
    assert not caplog.text
    (resumed,) = run(job(), checkpoint_dir=tmp_path, title="probe")
    assert "resuming after epoch 1" in capsys.readouterr().err
    assert_trees_equal(resumed.state, run(job())[0].state)
    assert [path.name for path in tmp_path.iterdir()] == ["3"]


def test_training_state_is_checkpointed_in_its_type_and_left_out_of_the_result(tmp_path):
    def init(key, summary):
        count = {"count": jnp.zeros((), jnp.bfloat16)}
        return {"total": jnp.zeros(()), "optimizer": count, "training_only": count}

    def step(key, state, batch, context):
        kept = {part: {"count": state[part]["count"] + 1} for part in state.keys() - {"total"}}
        return kept | {"total": sum(one["count"] for one in kept.values())}, {}, {"loss": 0.0}

    method = dataclasses.replace(PROBE, init=init, step=step, init_rows=None)
    run_until_interrupted(job(), method=method, checkpoint_dir=tmp_path)
    assert run(job(), method=method, checkpoint_dir=tmp_path)[0].state == {"total": 2 * 21}


def test_a_damaged_checkpoint_is_named(tmp_path):
    run(job(), checkpoint_dir=tmp_path)
    path = tmp_path / "3" / "default" / "arrays.npz"
    path.write_bytes(path.read_bytes().replace(b"NUMPY", b"NUMPI"))
    with pytest.raises(InputError, match="3 is damaged"):
        run(job(), checkpoint_dir=tmp_path)


def test_a_checkpoint_of_another_model_is_refused(tmp_path):
    run(job(), checkpoint_dir=tmp_path)
    with pytest.raises(InputError, match="other arrays"):
        run(job(range(20)), checkpoint_dir=tmp_path)


def test_a_checkpoint_from_a_later_release_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 3)
        run(job(), checkpoint_dir=tmp_path)
    with pytest.raises(InputError, match="format version 3"):
        run(job(), checkpoint_dir=tmp_path)


def test_the_next_phase_sees_a_jobs_own_rows_once_even_when_resumed(tmp_path):
    jobs = job(range(16)), job(range(30, 38))
    run_until_interrupted(*jobs, method=TWO_PHASES, checkpoint_dir=tmp_path)
    for options in ({}, {"checkpoint_dir": tmp_path}):
        large, small = run(*jobs, method=TWO_PHASES, **options)
        # One epoch before the turn and two after it. The small job's rows come twice in each.
        assert set(large.rows["visits"]) == {1 + 1000 * sum(range(16)) + 2 * 101}
        assert set(small.rows["visits"][:8]) == {2 + 1000 * sum(range(30, 38)) + 4 * 101}
