import hashlib
import pickle
import tarfile
import zipfile

import numpy as np
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax.data.sources import cifar

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.integers(256, size=(24, 32, 32, 3), dtype="u1"), RNG.integers(10, size=24)
VOTES = dict(zip(cifar.VOTERS, RNG.integers(10, size=(3, 20)), strict=True))


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "data" / "cifar-10-batches-bin").mkdir(parents=True)
    records = np.c_[LABELS.astype("u1"), IMAGES.transpose(0, 3, 1, 2).reshape(24, -1)]
    for name, batch in zip(cifar.BATCHES, np.split(records, 6), strict=True):
        (folder / name).write_bytes(batch.tobytes())
    return folder


def save_votes(folder, content):
    with zipfile.ZipFile(folder / cifar.VOTES_FILE, "w") as archive:  # As torch.save does.
        archive.writestr("archive/data.pkl", pickle.dumps(content, protocol=2))


def assert_is_the_data(dataset):
    np.testing.assert_array_equal(np.r_[dataset.features, dataset.test.features], IMAGES)
    np.testing.assert_array_equal(np.r_[dataset.labels, dataset.test.labels], LABELS)
    assert (len(dataset), dataset.class_names[3]) == (20, "cat")


def test_unpacked_batches_and_a_downloaded_archive_are_the_same(folder, mirror, monkeypatch):
    assert_is_the_data(pll_jax.load_dataset("cifar10", data_dir=folder.parent))
    (mirror / "cifar10").mkdir()
    with tarfile.open(served := mirror / "cifar10" / cifar.ARCHIVE, "w:gz") as archive:
        archive.add(folder, folder.name)
    monkeypatch.setattr(cifar, "SHA256", hashlib.sha256(served.read_bytes()).hexdigest())
    assert_is_the_data(pll_jax.load_dataset("cifar10", data_dir=mirror.parent / "empty"))
    served.write_bytes(served.read_bytes()[:-5000])
    with pytest.raises(InputError, match="cut off or damaged"):
        pll_jax.load_dataset("cifar10", data_dir=mirror)


def test_a_cut_off_batch_is_named(folder):
    (folder / "test_batch.bin").write_bytes(bytes(3073))
    with pytest.raises(InputError, match="is cut off"):
        pll_jax.load_dataset("cifar10", data_dir=folder)


def test_the_votes_make_the_candidates_and_the_pickle_is_not_loaded(folder, capsys):
    class Noisy:
        def __reduce__(self):
            return print, ("loaded",)

    save_votes(folder, {"clean_label": LABELS[:20], "worse_label": Noisy(), **VOTES})
    dataset = pll_jax.load_dataset("cifar10n", data_dir=folder)
    assert_is_the_data(dataset)
    for row, votes in enumerate(zip(*VOTES.values(), strict=True)):
        assert set(np.flatnonzero(dataset.candidates[row])) == set(votes)
        assert tuple(dataset.take([row]).annotations.votes.argmax(axis=1)) == votes
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cifar-10-100n .CC BY-NC"),
        ({"clean_label": LABELS[:20]}, "does not hold CIFAR-10N's labels"),
        ({"clean_label": LABELS[:19], **VOTES}, "does not hold CIFAR-10N's labels"),
        ({"clean_label": LABELS[:20][::-1].copy(), **VOTES}, "not in the order"),
    ],
)
def test_absent_or_other_votes_are_named(folder, content, message):
    if content:
        save_votes(folder, content)
    with pytest.raises(InputError, match=message):
        pll_jax.load_dataset("cifar10n", data_dir=folder)
