"""The edited labels.csv or review.csv of an earlier fit."""

import numpy as np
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
        ("id,label,confidence\nd,cat,.5\n", "no model_label"),
    ],
)
def test_mistakes_are_named(correct, text, message):
    with pytest.raises(InputError, match=message):
        correct(text)


def test_labels_given_as_the_data(write):
    with pytest.raises(InputError, match="--corrections"):
        read_file(write("labels.csv", HEADER + "d,dog,.5,,1,dog,\n"), Layout())


def certain(examples):
    names = np.array(examples.class_names)
    rows = np.flatnonzero(examples.annotations.is_certain)
    return {examples.row_ids[row]: "|".join(names[examples.candidates[row]]) for row in rows}


def audited(examples):
    return np.array(examples.row_ids)[examples.annotations.is_audited].tolist()


def test_every_answer_of_a_review_is_certain(correct):
    rows = "007,cat,x,cat,.5\nc,,x,dog,.5\nd,dog,,dog,.5\n"
    examples = correct("id,label,audit,model_label,confidence\n" + rows)
    assert (certain(examples), audited(examples)) == ({"007": "cat", "d": "dog"}, ["007"])
    assert any("no answer in 1 of its 2 rows" in note for note in examples.notes)


def test_labels_carry_an_audit_forward(correct):
    rows = "007,cat,cat,x,x\nc,dog,dog,,\nd,cat,dog,,\n"
    examples = correct("name,label,model_label,checked,audit\n" + rows)
    assert (certain(examples), audited(examples)) == ({"007": "cat", "d": "cat"}, ["007"])


def test_labels_without_checked_are_no_review(correct):
    examples = correct("name,label,model_label,audit\nc,dog,dog,\nd,cat,dog,\n")
    assert certain(examples) == {"d": "cat"}


@pytest.mark.parametrize(("word", "rows"), [("FAUX", 1), ("FALSO", 1), ("VRAI", 2), ("done", 2)])
def test_checked_in_other_words(correct, word, rows):
    assert len(certain(correct(HEADER + f"c,cat,.5,,1,cat,x\nd,dog,.5,,2,dog,{word}\n"))) == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "d,dog,.5,,1,dog,todo\n", "row 2, column 'checked': 'todo' is neither"),
        (HEADER + "d,dog,.5,,1,dog,unsure\n", "'unsure' is neither"),
        ("id,label,checked\nc,cat,x\nd,dog,\n", "no model_label"),
        ("id,label\nd,unsure\n", "Give one label"),
        ("id,label\nd,cat|dog\n", "Give one label"),
        ("id,label\nd,2\n", "unlike the others"),
        ("id,label\nd,x\n", "unlike the others"),
        ("id,label\nc,wolf\nd,wolff\n", "Did you mean 'wolf'.*new:wolff"),
    ],
)
def test_what_is_no_answer_is_refused(correct, text, message):
    with pytest.raises(InputError, match=message):
        correct(text)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("id,label\nd,wolf\n", "wolf"),
        ("id,label\nd,new: bat\n", "bat"),
        (HEADER + "d,bat,1,,1,bat,x\n", "bat"),
    ],
)
def test_a_new_class(correct, text, name):
    examples = correct(text)
    assert (examples.class_names, certain(examples)) == (["+ve", "cat", "dog", name], {"d": name})
    assert examples.candidates[:, 3].tolist() == [False, False, True, True]
    assert examples.annotations.votes.sum(axis=0).tolist() == [1, 3, 2, 0]


def test_true_labels_follow_a_new_class():
    data = pd.DataFrame({"x": np.arange(5) / 2, "candidates": "a|b"})
    data["true_label"] = ["elk", "owl", "a", "b", "a"]
    examples = read_file(data, Layout(corrections=pd.DataFrame({"id": [2], "label": ["owl"]})))
    assert (examples.class_names, examples.only_true) == (["a", "b", "owl"], ["elk"])
    assert examples.labels.tolist() == [3, 2, 0, 1, 0]


TABLE = pd.DataFrame({"x": np.arange(20) / 3, "rater1": ["a", "b"] * 10, "rater2": "b"})
SORTED = TABLE.sort_values("x", ascending=False)


def review_of(data, answers):
    examples = read_file(data, Layout())
    labels = [answers.get(row, "") for row in range(len(data))]
    columns = {"id": examples.row_ids, "label": labels, "audit": "", "row_key": examples.row_keys}
    return pd.DataFrame(columns)


def test_keys_follow_the_rows_through_sorting_saving_and_corrections(write):
    review = review_of(TABLE, {3: "wolf"})
    saved = write("t.csv", SORTED.iloc[:, ::-1].to_csv(index=False, sep=";", float_format="%.15g"))
    assert read_file(saved, Layout(corrections=review)).row_keys == review.row_key.tolist()[::-1]
    assert review.row_key.is_unique
    assert review.row_key.str.fullmatch("r[0-9a-z]{15}").all()


@pytest.mark.parametrize(
    ("now", "row"),
    [
        (SORTED, "17"),
        (SORTED.assign(rater3="a"), "17"),
        (TABLE.iloc[1:], "3"),
        (TABLE.assign(y=0.5), "4"),
    ],
    ids=["sorted", "sorted with new votes", "cut", "a new column"],
)
def test_a_table_without_ids_that_has_changed(now, row):
    assert certain(read_file(now, Layout(corrections=review_of(TABLE, {3: "a"})))) == {row: "a"}


def test_a_row_that_cannot_be_known_again_is_refused():
    with pytest.raises(InputError, match=r"row 4.*none of its rows is now as this one was"):
        read_file(SORTED.assign(y=0.5), Layout(corrections=review_of(TABLE, {3: "a"})))


def test_rows_with_equal_features_and_votes_take_one_correction_each():
    votes = TABLE.assign(x=TABLE["rater1"].factorize()[0] + 0.5)
    now = votes.sort_values("rater1").reset_index(drop=True)
    found = certain(read_file(now, Layout(corrections=review_of(votes, {1: "a", 3: "b"}))))
    assert sorted(found.values()) == ["a", "b"]
    assert min(map(int, found)) > 10


def test_row_numbers_without_keys_are_pointed_out():
    review = review_of(TABLE, {3: "a"}).drop(columns="row_key")
    assert any("as row numbers" in n for n in read_file(TABLE, Layout(corrections=review)).notes)


def test_ids_that_were_counted_anew_are_refused():
    review = review_of(TABLE.assign(id=range(20)), {3: "a"})
    with pytest.raises(InputError, match="has another now"):
        read_file(SORTED.assign(id=range(20)), Layout(corrections=review))


def test_sound_ids_need_no_equal_keys():
    data = TABLE.assign(id=range(20))
    now = data.assign(y=0.5, rater3="a").iloc[::-1]
    assert certain(read_file(now, Layout(corrections=review_of(data, {3: "a"})))) == {"3": "a"}


@pytest.mark.parametrize(
    ("other", "meant", "saved"),
    [
        ("1.1", "1.10", "1.1"),
        ("1.1", "1.10", '"1,1"'),
        ("7", "007", "7"),
        ("1234567890123450", "1234567890123456", "1234567890123450"),
        ("1234567890123460", "1234567890123456", "1234567890123460"),
        ("100000000000", "100000000001", "1E+11"),
        ("100000", "1E5", "1.00E+05"),
        ("3-5", "3-4", "04-Mar"),
    ],
)
def test_ids_that_a_spreadsheet_changed(write, other, meant, saved):
    data = pd.DataFrame({"id": [other, meant], "x": [0.5, 0.7], "candidates": "a|b"})
    key = read_file(data, Layout()).row_keys[1]
    keyed = Layout(corrections=write("k.csv", f"id,label,row_key\n{saved},a,{key}\n"))
    assert certain(read_file(data, keyed)) == {meant: "a"}
    assert certain(read_file(data.assign(y=0.1), keyed)) == {meant: "a"}
    with pytest.raises(InputError, match=r"row 2.*spreadsheet"):
        read_file(data, Layout(corrections=write("c.csv", f"id,label\n{saved},a\n")))


@pytest.mark.parametrize(
    ("rows", "meant"), [("'1.1,a\n", "1.1"), ("1.1,a\n1.10,\n", "1.1"), ("2.5,a\n", "2.50")]
)
def test_numeric_ids_that_leave_no_doubt(write, rows, meant):
    data = pd.DataFrame({"id": ["1.1", "1.10", "2.50"], "x": 0.5, "candidates": "a|b"})
    layout = Layout(corrections=write("c.csv", "id,label\n" + rows))
    assert certain(read_file(data, layout)) == {meant: "a"}


def test_an_id_and_a_key_of_different_rows_are_refused():
    data = TABLE.assign(id=range(20))
    with pytest.raises(InputError, match="row_key is that of '3'"):
        read_file(data, Layout(corrections=review_of(data, {3: "a"}).replace({"id": {"3": "5"}})))
