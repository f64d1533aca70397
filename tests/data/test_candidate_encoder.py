import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from pll_jax import CandidateEncoder, InputError

MASK = np.array([[1, 0, 1], [0, 1, 1], [1, 1, 0]], bool)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (MASK, [0, 1, 2]),
        (MASK.astype(int).tolist(), [0, 1, 2]),
        (scipy.sparse.csr_array(MASK * 1.0), [0, 1, 2]),
        (pd.DataFrame(MASK * 1, columns=list("zyx")), list("zyx")),
        (pd.DataFrame(np.where(MASK, 1, np.nan), columns=list("abc")), list("abc")),
        ([[0, 2], [2, 1], [0, 1]], [0, 1, 2]),
        (np.array([[3, 7], [7, 5], [3, 5]]), [3, 5, 7]),
        (np.array([["a", "c"], ["c", "b"], ["a", "b"]]), list("abc")),
        (pd.Series([{"a", "c"}, ("b", "c"), ["a", "b", None]]), list("abc")),
        ([{1, (2, 3)}, {"a", (2, 3)}, {1, "a"}], [1, "a", (2, 3)]),
    ],
)
def test_every_form_gives_the_same_mask(y, classes):
    encoder = CandidateEncoder()
    np.testing.assert_array_equal(encoder.fit_transform(y), MASK, strict=True)
    assert encoder.classes_.tolist() == classes
    np.testing.assert_array_equal(encoder.transform(encoder.inverse_transform(MASK)), MASK)


def test_ordinary_labels_and_unlabelled_rows():
    encoder = CandidateEncoder(["b", "a"])
    assert encoder.fit_transform(["a", None, "b", set()]).tolist() == [
        [0, 1],
        [1, 1],
        [1, 0],
        [1, 1],
    ]
    assert encoder.transform(pd.DataFrame({"A": [True], "b": [False]})).tolist() == [[0, 1]]
    with pytest.raises(InputError, match="has the columns a, c, not the classes b, a"):
        encoder.transform(pd.DataFrame({"a": [True], "c": [False]}))
    with pytest.raises(InputError, match=r"'c' in row 1 .* none of the classes"):
        encoder.transform(["a", "c"])


def test_an_array_that_could_be_either_is_not_read_silently():
    with pytest.warns(UserWarning, match="read as a mask"):
        assert CandidateEncoder().fit_transform([[0, 1], [1, 0]]).tolist() == [[0, 1], [1, 0]]
    assert CandidateEncoder([0, 1, 2]).fit_transform([[0, 1]]).tolist() == [[1, 1, 0]]
    with pytest.warns(UserWarning, match=r"'a\|b' is read as one label"):
        CandidateEncoder().fit(["a|b", "a"])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[1, 0, 0], [0, 2, 0]], "no mask.*repeats in rows 0, 1"),
        ([[1, 0, 0], [0, 0, 0]], "no candidate in row 1"),
        ([[0.2, 0.8], [0.6, 0.4]], "continuous"),
        ("ab", "an entry a row"),
    ],
)
def test_what_is_neither_is_an_error(y, message):
    with pytest.raises(InputError, match=message):
        CandidateEncoder().fit(y)
