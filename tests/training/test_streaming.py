import contextlib
import dataclasses
import threading
import tracemalloc

import jax
import numpy as np
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax._base import mapped
from pll_jax._base.identity import digest
from pll_jax.data.dataset import with_test_split
from pll_jax.features import scaling as preprocessing
from pll_jax.features.scaling import Scaler
from pll_jax.training import feed
from pll_jax.training.job_data import JobData
from pll_jax.training.schedule import Purpose, Schedule, _random_ranks, key_for
from tests.helpers import assert_trees_equal, blobs
from tests.training.probe import job, run


def saved(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.mark.parametrize(
    ("length", "generator"),
    [
        *((length, contextlib.nullcontext) for length in (1, 2, 1626)),  # 0 to 2 rounds of sorting.
        (1626, lambda: jax.default_prng_impl("rbg")),
        (1626, lambda: jax.threefry_partitionable(False)),
    ],
    ids=["1", "2", "1626", "rbg", "older threefry"],
)
def test_the_order_of_the_rows_is_jaxs_permutation(length, generator, request):
    # JAX's own cache does not tell the generators apart.
    _random_ranks.clear_cache()
    request.addfinalizer(_random_ranks.clear_cache)
    # At the greatest length, these epochs take two draws.
    schedule = Schedule(length=length, batch_size=length, steps_per_epoch=1, epochs=50)
    with generator():
        for epoch, order in zip(range(3, 50), schedule.batches(5, length, 3), strict=True):
            key = jax.random.fold_in(key_for(5, Purpose.SHUFFLE), epoch)
            assert (order == jax.random.permutation(key, length)).all()


def test_segments_give_what_a_whole_epoch_does(monkeypatch):
    jobs = job(range(49), batch_size=2), job(range(9, 50), seed=1, batch_size=2)
    whole = run(*jobs)
    monkeypatch.setattr(feed, "SEGMENT_BYTES", 7 * 16)
    for own, expected in zip(run(*jobs), whole, strict=True):
        for part in ("state", "rows", "history"):
            assert_trees_equal(getattr(own, part), getattr(expected, part))


def test_a_prime_number_of_steps_still_gives_long_segments():
    assert [feed._segment_steps(*case) for case in [(235, 167), (101, 40), (7, 90)]] == [47, 40, 7]


def test_the_next_segment_is_read_while_this_one_is_in_use():
    is_read = threading.Event()
    results = feed._one_ahead(lambda number: is_read.set() if number else 0, [(0,), (1,)])
    assert next(results) == 0
    assert is_read.wait(60)


def test_a_failed_read_reaches_the_caller(monkeypatch):
    def read(self, positions):
        if len(positions) > 1:
            raise OSError("the disk is gone")
        return self.features[positions]

    monkeypatch.setattr(JobData, "read", read)
    with pytest.raises(OSError, match="the disk is gone"):
        run(job())


@pytest.mark.parametrize("kind", ["table", "images"])
def test_mapped_features_give_the_same_models(tmp_path, kind):
    data = blobs(60)
    features = data.features.astype(float)
    if kind == "images":
        features = (features * 10).astype(np.uint8).reshape(-1, 2, 3)
    streamed = pll_jax.load_dataset(saved(tmp_path, features=features, candidates=data.candidates))
    resident = pll_jax.Dataset(features, data.candidates)
    assert isinstance(with_test_split(streamed).features, mapped.MappedRows)
    assert digest(streamed.features) == digest(resident.features)
    options = {"settings": {"epochs": 2, "hidden": ()}, "grid": {}, "folds": 2, "progress": False}
    first, second = (pll_jax.cross_validate(d, "proden", **options) for d in (streamed, resident))
    np.testing.assert_array_equal(first.logits, second.logits)


def test_a_streamed_fit_never_holds_the_features(tmp_path, monkeypatch):
    features = np.random.default_rng(0).random((20_000, 500))
    saved(tmp_path, features=features, labels=np.arange(20_000) % 2)
    monkeypatch.setattr(mapped, "_BLOCK_VALUES", 2**16)
    monkeypatch.setattr(preprocessing, "_MOST_SORTED_VALUES", 2**16)
    monkeypatch.setattr(feed, "SEGMENT_BYTES", 2**19)

    def fit_and_predict():
        data = with_test_split(pll_jax.load_dataset(tmp_path))
        settings = {"epochs": 1, "hidden": (), "scaling": "standard"}
        pll_jax.fit(data, "supervised", settings=settings, progress=False).predict(data.features)

    fit_and_predict()  # Imports and compiles.
    tracemalloc.start()
    try:
        fit_and_predict()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < features.nbytes / 4  # Half of one float32 copy.


@pytest.mark.parametrize("scaling", ["standard", "minmax", "root"])
def test_a_scaling_fitted_in_blocks_is_that_of_all_rows(monkeypatch, scaling):
    features = np.sort(blobs(101).features, axis=0)
    whole = Scaler.fit(features, scaling)
    monkeypatch.setattr(mapped, "_BLOCK_VALUES", 60)
    np.testing.assert_allclose(Scaler.fit(features, scaling)[:2], whole[:2], rtol=1e-6)


def test_a_folder_has_its_own_test_split(tmp_path):
    data = blobs(12)
    arrays = {"features": data.features, "candidates": data.candidates, "labels": data.labels}
    saved(tmp_path, **arrays, test_features=data.features[:2], test_labels=data.labels[:2])
    loaded = pll_jax.load_dataset(str(tmp_path))
    assert (loaded.name, loaded.test.num_classes) == (tmp_path.name, 4)
    np.testing.assert_array_equal(loaded.test.features, data.features[:2])
    np.testing.assert_array_equal(loaded.take([3, 1]).features[:, 2], data.features[[3, 1], 2])
    assert dataclasses.replace(loaded, name="other").features is loaded.features


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "neither candidates.npy nor labels.npy"),
        ({"labels": [0, 1]}, r"\.npy: labels must have shape \(3,\)"),
        ({"labels": [0, 1, 1], "features": [[1], [np.nan], [1e300]]}, "float32 in rows 1, 2"),
        ({"labels": [0, 1, 1], "features": np.array([[{}]] * 3)}, "not a whole .npy file"),
        ({"labels": [0, 1, 1], "test_features": np.ones((1, 2))}, "nor test_labels.npy"),
    ],
)
def test_a_faulty_folder_is_named(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        pll_jax.load_dataset(saved(tmp_path, **{"features": np.ones((3, 2))} | arrays))


def test_a_cut_off_file_is_named(tmp_path):
    path = saved(tmp_path, features=np.ones((3, 2)), labels=[0, 1, 1]) / "features.npy"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"features\.npy is not a whole"):
        pll_jax.load_dataset(tmp_path)
