""".mat and .npz files."""

import struct

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from pll_jax import InputError, load_dataset
from pll_jax.reading.files import read_file
from pll_jax.reading.formats import npz
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey
from tests.helpers import blobs

DATA = blobs(30)
X, S, Y = DATA.features, DATA.candidates * 1.0, np.eye(4)[DATA.labels]
FOLDS = np.eye(4)[np.arange(30) // 8]
NAMES = ["wren", "tit", "crow", "jay"]


def save_version_7_3(path, variables):
    def put(group, name, value):
        if isinstance(value, dict):
            item = group.create_group(name)
            for field in value:
                put(item, field, value[field])
        elif scipy.sparse.issparse(value):
            item = group.create_group(name)
            item.update(
                data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8")
            )
            item.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
        elif isinstance(value, str):
            item = group.create_dataset(name, data=np.array([[ord(c)] for c in value], "u2"))
            item.attrs["MATLAB_class"] = np.bytes_("char")
        elif value.dtype == object:
            refs = group.file.require_group("#refs#")
            cells = [[put(refs, f"{name}{at}", cell).ref] for at, cell in enumerate(value)]
            item = group.create_dataset(name, data=cells, dtype=h5py.ref_dtype)
            item.attrs["MATLAB_class"] = np.bytes_("cell")
        else:
            item = group.create_dataset(name, data=np.atleast_2d(value).T)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            put(file, name, value)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")


LAYOUTS = {
    "other keys": {"features": X, "p_labels": S, "logitlabels": Y},
    "unknown names": {"c": Y.T, "b": S.T, "a": X},
    "columns first": {"X": X.T, "Y_P": S.T, "Y": Y.T},
    "plus and minus one": {"data": X, "partial_target": 2 * S.T - 1, "target": 2 * Y.T - 1},
    "labels from 1": {"X": X, "S": S, "k": DATA.labels + 1.0},
    "labels from 0": {"X": X, "S": S, "y": DATA.labels},
    "dense folds": {"a": X, "b": S, "te_idx": FOLDS, "tr_idx": 1 - FOLDS, "c": Y},
    "sparse in a struct": {
        "set": {"data": X, "p_target": scipy.sparse.csc_array(S.T), "target": Y}
    },
}


@pytest.mark.parametrize("save", [scipy.io.savemat, save_version_7_3])
@pytest.mark.parametrize("variables", LAYOUTS.values(), ids=LAYOUTS)
def test_variables_are_known_by_name_shape_and_content(tmp_path, save, variables):
    save(tmp_path / "data.mat", variables)
    dataset = load_dataset(tmp_path / "data.mat")
    for field in ("features", "candidates", "labels"):
        np.testing.assert_array_equal(getattr(dataset, field), getattr(DATA, field))


@pytest.mark.parametrize("save", [scipy.io.savemat, save_version_7_3])
def test_splits_unlabelled_rows_and_class_names(tmp_path, save):
    variables = {"train_p_data": X, "train_p_target": S.T, "train_u_data": X[:7]}
    variables |= {"testData": X[:9], "testTarget": Y[:9].T, "class_names": np.array(NAMES, object)}
    save(tmp_path / "data.mat", variables)
    examples = read_file(tmp_path / "data.mat", Layout())
    assert (examples.class_names, examples.dataset().labels) == (NAMES, None)
    assert examples.unlabelled.tolist() == [False] * 30 + [True] * 7
    assert examples.candidates[30:].all()
    np.testing.assert_array_equal(examples.test.labels, DATA.labels[:9])


def test_variables_of_other_kinds_are_passed_over(tmp_path):
    others = {"options": {}, "folds": np.array([np.arange(3), np.arange(4)], object)}
    scipy.io.savemat(tmp_path / "data.mat", {"X": X, "S": S} | others)
    assert read_file(tmp_path / "data.mat", Layout()).notes == [
        "Variables not used: options, folds."
    ]


def test_an_npz_file_with_images_and_text(tmp_path):
    images = np.arange(48, dtype=np.uint8).reshape(3, 4, 4)
    np.savez(tmp_path / "data.npz", images=images, candidates=["b|a", "a", ""], ids=[7, 8, 9])
    examples = read_file(tmp_path / "data.npz", Layout())
    np.testing.assert_array_equal(examples.dataset().features, images, strict=True)
    assert (examples.class_names, examples.row_ids) == (["a", "b"], ["7", "8", "9"])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"a": X, "b": X + 1, "c": S}, "features could be any of a, b.*--feature_columns"),
        ({"a": X, "b": S, "c": S[::-1]}, "candidates could be any of b, c"),
        ({"X": X, "S": np.array([{1}] * 30), "y": Y}, r"S \(objects, which are not read\)"),
        ({"X": X, "S": S, "y": DATA.labels + 5}, "y holds values that are none of the 4 classes"),
    ],
)
def test_doubt_is_an_error(tmp_path, variables, message):
    np.savez(tmp_path / "data.npz", **variables)
    with pytest.raises(InputError, match=rf"data\.npz.*{message}"):
        load_dataset(tmp_path / "data.npz")


def test_options_settle_it(tmp_path):
    np.savez(tmp_path / "data.npz", a=X + 1, b=X, c=S[::-1], d=S)
    dataset = load_dataset(tmp_path / "data.npz", feature_columns="b", candidates_column="d")
    np.testing.assert_array_equal(dataset.features, X)
    np.testing.assert_array_equal(dataset.candidates, S)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("other_keys_rows_first.mat", (1122, 108, 16, 2.232, 0, 0)),
        ("short_keys.mat", (4998, 38, 13, 2.175, 0, 0)),
        ("with_fold_masks.mat", (1122, 108, 16, 2.232, 0, 0)),
        ("uint8_features.mat", (3142, 1079, 19, 2.0, 0, 0)),
        ("train test split.mat", (1000, 38, 13, 2.213, 499, 0)),
        ("split_rows_first.mat", (561, 108, 16, 2.216, 561, 0)),
        ("split_sparse_tiny.mat", (107, 9, 6, 3.0, 107, 0)),
        ("with_unlabelled.mat", (303, 108, 16, 2.257, 112, 707)),
        ("no_candidates.mat", (846, 18, 4, 1.0, 0, 0)),
        ("not_a_dataset.mat", "It holds: indices"),
        ("interrupted-images-idx3-ubyte.gz", "cut off, as by an interrupted download"),
    ],
)
def test_published_files(real_data, name, expected):
    if not (path := real_data / "layouts" / name).exists():
        pytest.skip(f"{path} is absent")
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read_file(path, Layout())
        return
    facts = survey(read_file(path, Layout()))
    keys = ["num_examples", "num_features", "num_classes", "mean_candidates"]
    found = [round(facts[key], 3) for key in (*keys, "num_test_examples", "num_unlabelled")]
    assert tuple(found) == expected


@pytest.mark.parametrize("save", [scipy.io.savemat, save_version_7_3])
@pytest.mark.parametrize("labels", [np.arange(1.0, 5), np.array(sorted(NAMES), object)])
def test_candidates_may_be_a_cell_array(tmp_path, save, labels):
    cells = np.fromiter((labels[row] for row in DATA.candidates), object)
    if labels.dtype == object and save is save_version_7_3:
        cells = np.array(["|".join(cell) for cell in cells], object)
    save(tmp_path / "data.mat", {"data": X, "candidates": cells, "target": labels[DATA.labels]})
    dataset = load_dataset(tmp_path / "data.mat")
    np.testing.assert_array_equal(dataset.candidates, DATA.candidates)
    np.testing.assert_array_equal(dataset.labels, DATA.labels)


def test_a_matlab_object_beside_the_data_is_passed_over(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def matrix(matlab_class, *parts):
        return element(14, element(6, struct.pack("<II", matlab_class, 0)) + b"".join(parts))

    handle = matrix(
        13, element(5, struct.pack("<ii", 6, 1)), element(1, b""), element(6, bytes(24))
    )
    string = matrix(17, *(element(1, word) for word in (b"title", b"MCOS", b"string")), handle)
    scipy.io.savemat(path := tmp_path / "data.mat", {"data": X, "partial_target": S.T})
    path.write_bytes(path.read_bytes() + string)
    np.testing.assert_array_equal(load_dataset(path).candidates, DATA.candidates)


def test_probabilities_are_candidates_where_they_are_above_zero(tmp_path):
    np.savez(tmp_path / "data.npz", X=X, candidates=S / S.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(load_dataset(tmp_path / "data.npz").candidates, DATA.candidates)


@pytest.mark.parametrize(("save", "name"), [(np.save, "x.npy"), (np.savez, "x.npz")])
def test_an_array_past_the_limit_is_refused(tmp_path, monkeypatch, save, name):
    monkeypatch.setattr(npz, "MOST_VALUES", 999)
    save(tmp_path / name, np.zeros((100, 10), np.uint8))
    with pytest.raises(InputError, match="too large: it has 1,000 values"):
        read_file(tmp_path / name, Layout())
