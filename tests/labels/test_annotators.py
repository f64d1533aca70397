"""Agreement, against published worked examples."""

import numpy as np
import pytest

from pll_jax.labels import agreement
from tests.labels.synthetic import votes_of


def test_krippendorffs_example_with_missing_values():
    """Example C of "Computing Krippendorff's Alpha-Reliability" (2011); 0 is no vote."""
    observers = ["123321412000", "123322412503", "033323422510", "123324412510"]
    found = agreement(votes_of([[int(c) - 1 for c in one] for one in observers]), "abcde")
    assert found["krippendorff_alpha"] == pytest.approx(0.743, abs=5e-4)
    assert found["fleiss_kappa"] is None
    # The diagonal of his coincidence matrix, over its margins.
    assert list(found["by_class"].values()) == pytest.approx([7 / 9, 10 / 13, 8 / 10, 4 / 5, 1])


def test_the_example_of_fleiss_kappa_in_wikipedia():
    counts = [[0, 0, 0, 0, 14], [0, 2, 6, 4, 2], [0, 0, 3, 5, 6], [0, 3, 9, 2, 0], [2, 2, 8, 1, 1]]
    counts += [[7, 7, 0, 0, 0], [3, 2, 6, 3, 0], [2, 5, 3, 2, 2], [6, 5, 2, 1, 0], [0, 2, 2, 3, 7]]
    votes = votes_of(np.transpose([np.repeat(range(5), row) for row in counts]))
    assert agreement(votes, "abcde")["fleiss_kappa"] == pytest.approx(0.210, abs=5e-4)


def test_lone_votes_have_no_agreement():
    found = agreement(votes_of([[0, 1]], 2), "ab")
    assert list(found.values()) == [None, None, {"a": None, "b": None}]
