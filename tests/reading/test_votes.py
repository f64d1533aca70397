"""Votes, from annotators' columns and from a file of their own."""

import numpy as np
import pandas as pd
import pytest

from pll_jax import InputError
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey
from pll_jax.reading.vote_frame import votes_of_columns

TABLE = "id,x\n7,0.5\n8,1.5\n9,2.5\n"
VOTES = "7,ann,cat\n7.0,bob,Dog\n 8 ,ann,dog\n8.000e+00,ann,fox\n8,bob,dog|fox\n9,bob,NA\n"
EXPECTED = [(0, "ann", "cat"), (0, "bob", "dog"), (1, "ann", "dog|fox"), (1, "bob", "dog|fox")]


def votes_in(examples):
    found, names = examples.annotations, np.array(examples.class_names)
    return [
        (row, found.annotators[voter], "|".join(names[vote]))
        for row, voter, vote in zip(found.rows, found.voters, found.votes, strict=True)
    ]


def frame_of(*rows):
    return pd.DataFrame(rows, columns=["task", "worker", "label"])


@pytest.mark.parametrize(
    "header",
    [
        "task,worker,label",
        "id,WorkerId,Answer.kind",
        "example_id,completed_by,choice",
        "item,who,class",
    ],
)
def test_a_file_of_votes(write, header):
    examples = read_file(write("t.csv", TABLE), Layout(votes=write("v.csv", f"{header}\n{VOTES}")))
    assert votes_in(examples) == EXPECTED
    assert examples.candidates.tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 1]]
    assert examples.unlabelled.tolist() == [False, False, True]
    facts = survey(examples)
    assert (facts["num_votes"], facts["num_annotators"], facts["num_features"]) == (4, 2, 1)


def test_a_set_as_label_studio_writes_it(write):
    votes = frame_of((7, 1, '{"choices": ["cat", "dog"]}'), (8, 1, "dog"))
    examples = read_file(write("t.csv", TABLE), Layout(votes=votes))
    assert votes_in(examples) == [(0, "1", "cat|dog"), (1, "1", "dog")]


def test_votes_in_frames_with_ids_of_their_own_and_strays():
    votes = frame_of((7, "a", {"cat", "dog"}), (8.0, "b", "dog"), (5, "c", "elk")).assign(
        id=[8, 7, 9]
    )
    table = pd.DataFrame({"p": [0, 1], "q": [1, 1], "task": [8, 7], "label": ["dog", "cat"]})
    examples = read_file(table, Layout(votes=votes))
    assert votes_in(examples) == [(0, "b", "dog"), (1, "a", "cat|dog")]
    assert (list(examples.features), examples.labels.tolist()) == (["p", "q"], [1, 0])
    assert "Left out 1 vote for items that the data lacks: '5'." in examples.notes


@pytest.mark.parametrize(
    ("table", "votes", "message"),
    [
        (TABLE, "task,worker,label\nq1,a,cat\nq2,a,dog\n7,a,dog\n", "most votes.*'q1', 'q2'"),
        ("x\n.5\n.7\n.9\n", "task,worker,label\n0,a,cat\n1,a,dog\n2,a,cat\n", "row 2.*from 0"),
        (TABLE + "7,3\n", "task,worker,label\n" + VOTES, "'7' fits several rows"),
        (TABLE, "task,label\n7,cat\n", "no column for the annotator"),
        (TABLE, "task,worker,label\n7,,cat\n", "row 2.*annotator is empty"),
        (TABLE, "task,worker,label\n7,a,\n", "No row has a label"),
    ],
)
def test_votes_that_cannot_be_joined(write, table, votes, message):
    with pytest.raises(InputError, match=message):
        read_file(write("t.csv", table), Layout(votes=write("v.csv", votes)))


def test_votes_replace_candidates_and_keep_their_classes(write):
    table = write("t.csv", "x,cand_fox,cand_cat,true_label\n.5,1,1,elk\n.7,0,1,cat\n.9,1,0,fox\n")
    examples = read_file(
        table, Layout(votes=frame_of((1, "a", "CAT"), (2, "a", "fox"), (3, "a", "dog")))
    )
    assert votes_in(examples) == [(0, "a", "cat"), (1, "a", "fox"), (2, "a", "dog")]
    dataset = examples.dataset()
    assert (dataset.class_names, dataset.labels.tolist()) == (
        ("fox", "cat", "dog", "elk"),
        [3, 1, 0],
    )
    assert dataset.annotations.votes.shape == (3, 4)


@pytest.mark.parametrize("own", [{}, {"candidates": np.array([[1, 1], [0, 1], [1, 0]], bool)}])
@pytest.mark.parametrize(("fox", "cat"), [("fox", "cat"), (0, 1), (1, 2)])
def test_votes_on_arrays(tmp_path, own, fox, cat):
    x, path = np.arange(12.0).reshape(3, 4), tmp_path / "d.npz"
    np.savez(path, x=x, y=[0, -1, 1], test_x=x, test_y=[1, 1, 0], class_names=["fox", "cat"], **own)
    examples = read_file(path, Layout(votes=frame_of((1, "a", fox), (2, "a", cat))))
    assert votes_in(examples) == [(0, "a", "fox"), (1, "a", "cat")]
    assert (examples.labels.tolist(), examples.test.labels.tolist()) == ([0, -1, 1], [1, 1, 0])
    assert examples.unlabelled.tolist() == [False, False, not own]


@pytest.mark.parametrize("name", ["annotator_{}", "rater{}", "worker {}", "label_coder_{}"])
@pytest.mark.parametrize("numbers", [True, False])
def test_annotator_columns_are_found(write, name, numbers):
    a, b, c, d = (name.format(at) for at in ("1234" if numbers else "ABCD"))
    text = f"x,{a},{b},{c},{d},worker_age\n.5,cat,cat|dog,,,31\n.7,NA,dog,elk,,45\n.9,,,,,31\n"
    examples = read_file(write("t.csv", text), Layout())
    assert votes_in(examples) == [(0, a, "cat"), (0, b, "cat|dog"), (1, b, "dog"), (1, c, "elk")]
    assert (list(examples.features), examples.labels) == (["x", "worker_age"], None)
    assert examples.unlabelled.tolist() == [False, False, True]


def test_named_candidates_come_before_annotators(write):
    path = write("t.csv", "x,rater1,rater2,candidates\n.5,a,b,a|b\n.7,b,b,b\n")
    examples = read_file(path, Layout())
    assert (examples.annotations, examples.labels, list(examples.features)) == (None, None, ["x"])
    named = read_file(path, Layout(annotator_columns="rater1"))
    assert (votes_in(named), list(named.features)) == (
        [(0, "rater1", "a"), (1, "rater1", "b")],
        ["x"],
    )
    assert named.dataset().labels is None


def test_scores_beside_labels_stay_features(write):
    examples = read_file(write("t.csv", "judge1,judge2,label\n4,5,won\n5,4,lost\n"), Layout())
    assert list(examples.features) == ["judge1", "judge2"]


def test_new_rows_use_the_votes_that_are_present(write):
    examples = read_file(
        write("t.csv", "x,p,q,r\n.5,a,b,\n.7,c,,b\n"), Layout(annotator_columns="p,q,r")
    )
    model = {
        "source": examples.source,
        "columns": ColumnEncoder.fit(examples.features),
        "shape": (1,),
    }
    path = write("n.csv", "x,r,p\n.1,c,a\n.2,,\n")
    new = read_examples(path, Layout(), class_names=["a", "b", "c"], **model)
    assert new.candidates.tolist() == [[1, 0, 1], [1, 1, 1]]
    new = read_examples(
        path, Layout(votes=frame_of((2, "p", "b"))), class_names=["a", "b"], **model
    )
    assert new.candidates.tolist() == [[1, 1], [0, 1]]


def test_true_labels_for_some_rows(write):
    text = "x,candidates,true_label\n.5,a|b,b\n.6,a,\n.7,a,z\n.8,b,NA\n.9,a,a\n"
    examples = read_file(write("t.csv", text), Layout())
    assert (examples.labels.tolist(), examples.only_true) == ([1, -1, 2, -1, 0], ["z"])
    facts = survey(examples)
    assert facts["num_true_labels"] == 3
    assert "The true label is not a candidate in 1 row." in facts["warnings"]
    assert (examples.dataset().labels, examples.dataset().num_classes) == (None, 2)


def test_votes_of_python_labels():
    frame = pd.DataFrame({"p": [10, np.nan, np.nan], "q": [{2, 10}, [0, 2], None]}, index=[5, 3, 1])
    classes, mask, found = votes_of_columns(frame, None)
    np.testing.assert_array_equal(classes, [0, 2, 10], strict=True)
    assert mask.tolist() == [[0, 1, 1], [1, 1, 0], [1, 1, 1]]
    assert (found.rows.tolist(), found.voters.tolist()) == ([0, 0, 1], [0, 1, 1])
    assert votes_of_columns(frame, [10, 2, 0])[2].votes[0].tolist() == [1, 0, 0]
    with pytest.raises(InputError, match=r"label 0 in row 1.*column 'q'"):
        votes_of_columns(frame, [2, 10])


@pytest.mark.parametrize(
    ("data", "votes", "expected"),
    [
        ("labelme/train.csv", None, (1000, 1, 8, 1.37, 59, 0)),
        ("music/train.csv", "music/votes.csv", (700, 124, 10, 2.41, 44, 0)),
        ("cifar10n/first_12000.npz", "cifar10n/votes.csv", (10000, 3072, 10, 1.47, 3, 2000)),
        ("banking77/train.csv", None, (10003, 1, 77, 3.5, 0, 0)),
        ("cases/annotators_wide.csv", None, (60, 2, 3, 1.6, 2, 0)),
    ],
)
def test_published_votes(real_data, data, votes, expected):
    layout = Layout(votes=votes and real_data / votes)
    facts = survey(read_file(real_data / data, layout, pretrained=True))
    keys = ["num_examples", "num_features", "num_classes", "mean_candidates", "num_annotators"]
    found = [facts[key] for key in (*keys, "num_test_examples")]
    assert found == pytest.approx(expected, abs=0.0051)


def test_the_votes_on_cifar_give_its_candidates(real_data):
    path = real_data / "cifar10n" / "first_12000.npz"
    own, voted = (read_file(path, Layout(votes=v)) for v in (None, path.with_name("votes.csv")))
    assert own.class_names == voted.class_names
    np.testing.assert_array_equal(own.candidates, voted.candidates)
    np.testing.assert_array_equal(own.labels, voted.labels)
