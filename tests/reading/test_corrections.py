"""The edited labels.csv of an earlier fit."""

import pandas as pd
import pytest

from pll_jax import InputError
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout

DATA = "name,x,rater1,rater2\n007,.5,cat,dog\n=b,.6,cat,+ve\nc,.7,,\nd,.8,dog,cat\n"
HEADER = "name,label,confidence,runner_up,review_order,model_label,checked\n"


@pytest.fixture
def correct(write):
    return lambda text: read_file(
        write("t.csv", DATA), Layout(corrections=write("labels.csv", text))
    )


def test_changed_and_checked_rows_are_certain(correct):
    rows = "d,Dog,.5,,1,dog,no\nc,CAT,.5,,2,dog,\n'=b,'+ve,.5,,3,'+ve,ok\n7,,.5,,4,cat,\n"
    examples = correct(HEADER + rows)
    assert examples.candidates.tolist() == [[0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 1, 1]]
    assert examples.annotations.is_certain.tolist() == [False, True, True, False]
    assert (len(examples.annotations.rows), examples.unlabelled.any()) == (6, False)
    assert "Took 2 corrections from labels.csv as certain." in examples.notes


def test_ids_and_labels_alone(correct):
    assert correct("id,label\n7,dog\nd,\n").annotations.is_certain.tolist() == [1, 0, 0, 0]


def test_by_row_number_without_votes():
    data = pd.DataFrame({"x": [0.5, 0.7], "candidates": ["a|b", "a"]})
    examples = read_file(data, Layout(corrections=pd.DataFrame({"id": [2], "label": ["b"]})))
    assert examples.candidates.tolist() == [[1, 1], [0, 1]]
    assert (examples.annotations.annotators, examples.annotations.is_certain.tolist()) == (
        (),
        [0, 1],
    )


def test_an_unchanged_file_is_pointed_out(correct):
    assert "No correction was taken" in correct(HEADER + "d,dog,.5,,1,dog,FALSE\n").notes[-1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\nc,cat\nd,dgo\nd,dogg\n", r"row 3.*no label 'dgo'. Did you mean 'dog'"),
        ("id,label\ndd,cat\n", r"row 2.*no id 'dd'. Did you mean 'd'"),
        ("id,label\nd,cat\nd,dog\n", "row 3.*another label"),
        ("id,label,confidence\nd,cat,.5\n", "Add a column named checked"),
    ],
)
def test_mistakes_are_named(correct, text, message):
    with pytest.raises(InputError, match=message):
        correct(text)


def test_labels_given_as_the_data(write):
    with pytest.raises(InputError, match="--corrections"):
        read_file(write("labels.csv", HEADER + "d,dog,.5,,1,dog,\n"), Layout())
