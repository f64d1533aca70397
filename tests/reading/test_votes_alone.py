"""Votes without features, and the words that may mean no vote."""

import numpy as np
import pandas as pd
import pytest

from pll_jax import InputError
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey

_RNG = np.random.default_rng(0)
IDS, RATERS = _RNG.permutation(900)[:30], ["rater1", "rater2", "rater3"]
CHOICES = np.where(
    _RNG.random((30, 3)) < 0.8, np.arange(30)[:, None] % 3, _RNG.integers(3, size=(30, 3))
)
SIZES = _RNG.random(30).round(3)


def wide(names=(0, 1, 2)):
    return pd.DataFrame(np.array(names)[CHOICES], pd.Index(IDS, name="item"), RATERS)


def long(names=(0, 1, 2)):
    labels = np.array(names)[CHOICES].ravel()
    return pd.DataFrame({"item": IDS.repeat(3), "annotator": [11, 12, 13] * 30, "label": labels})


LONG, WIDE = long(), wide()
UNUSUAL = LONG.set_axis(["q", "who", "label"], axis=1)


@pytest.fixture(params=["file", "frame"])
def read(request, write):
    def read(frame, **layout):
        rows = frame if request.param == "frame" else write("t.csv", frame.to_csv(index=False))
        return read_file(rows, Layout.of(layout), pretrained=True)

    return read


def assert_the_votes(examples):
    assert (examples.has_features, examples.features.shape) == (False, (30, 0))
    assert examples.ids == list(map(str, IDS))
    found = examples.annotations
    assert (found.rows.tolist(), found.voters.tolist()) == ([*np.arange(90) // 3], [0, 1, 2] * 30)
    np.testing.assert_array_equal(found.votes, np.eye(3)[CHOICES.ravel()])


FORMS = {
    "long": (LONG, {}),
    "crowd-kit": (LONG.set_axis(["task", "worker", "label"], axis=1), {}),
    "other names": (LONG.set_axis(["tweet_id", "rater_id", "answer"], axis=1).iloc[:, ::-1], {}),
    "bookkeeping": (LONG.assign(id=range(90), seconds=np.arange(90) / 7, status="ok"), {}),
    "a batch": (LONG.assign(batch_id=np.arange(90) // 30), {"ignore_columns": "batch_id"}),
    "by flags": (
        UNUSUAL.rename(columns={"label": "said"}),
        {"id_column": "q", "worker_column": "who", "candidates_column": "said"},
    ),
    "a remark on each vote": (
        UNUSUAL.assign(mood=np.arange(90) % 2 / 8),
        {"id_column": "q", "worker_column": "who"},
    ),
    "wide": (WIDE.reset_index(), {}),
    "wide with remarks": (WIDE.reset_index().assign(notes=["dark", "blurred"] * 15, batch=1), {}),
    "wide by flags": (
        WIDE.set_axis([*"abc"], axis=1).reset_index(names="q"),
        {"annotator_columns": "a,b,c", "id_column": "q"},
    ),
    "ids and a file": (pd.DataFrame({"item": IDS}), {"votes": LONG}),
    "a file's worker": (
        pd.DataFrame({"item": IDS}),
        {"votes": LONG.rename(columns={"annotator": "who"}).assign(user=1), "worker_column": "who"},
    ),
}


@pytest.mark.parametrize(("frame", "layout"), FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_votes(read, frame, layout):
    assert_the_votes(examples := read(frame, **layout))
    facts = survey(examples)
    assert (facts["num_features"], facts["num_votes"], facts["warnings"]) == (0, 90, [])


def test_the_index_names_the_items():
    assert_the_votes(read_file(WIDE, Layout()))
    assert_the_votes(read_file(WIDE.rename_axis(None), Layout()))
    pivot = LONG.pivot(index="item", columns="annotator", values="label").loc[IDS]
    assert_the_votes(read_file(pivot, Layout()))
    assert read_file(WIDE.reset_index(drop=True), Layout()).row_ids[0] == "1"


def test_votes_without_voters_are_counted(read):
    votes = read(LONG.drop(columns="annotator")).annotations
    assert (votes.annotators, len(votes.votes)) == (("everyone",), 90)
    np.testing.assert_array_equal(votes.votes.argmax(axis=1), np.sort(CHOICES).ravel())


def test_one_vote_an_item(read):
    examples = read(LONG.iloc[::4])
    assert (examples.has_features, examples.annotations.annotators) == (False, ("11", "12", "13"))


def test_photos_that_are_elsewhere_only_name_the_items(read):
    examples = read(LONG.assign(item=[f"photos/{item}.jpg" for item in LONG.item]))
    assert (examples.has_features, examples.ids[0]) == (False, f"photos/{IDS[0]}.jpg")


def test_spellings_of_a_number_are_one_item(read):
    frame = pd.DataFrame(
        {"item": ["7", "7.0", "\uff17", "8"], "worker": [*"abca"], "label": [*"ppqq"]}
    )
    assert read(frame).annotations.rows.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("ids", [IDS / 10, [IDS[1], *IDS[1:]]], ids=["fractions", "one twice"])
def test_odd_ids_are_no_features(read, ids):
    assert not read(WIDE.assign(item=ids).reset_index(drop=True)).has_features


def test_the_item_is_no_feature_beside_real_ones(read):
    for frame in (LONG.assign(size=SIZES.repeat(3)), WIDE.reset_index().assign(size=SIZES)):
        assert list(read(frame).features) == ["size"]


def test_votes_alone_are_no_data_set():
    with pytest.raises(InputError, match="votes but no features"):
        read_file(LONG, Layout()).dataset()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (UNUSUAL, "--id_column=q --worker_column=who --candidates_column=label"),
        (LONG.rename(columns={"annotator": "who"}), "--id_column=item --worker_column=who"),
        (LONG.rename(columns={"item": "q"}), "--id_column=q --worker_column=annotator"),
        (LONG.assign(score=np.arange(90) / 7), "differ in score.*--ignore_columns"),
        (
            LONG.rename(columns={"annotator": "participant"}).assign(time=np.arange(90) / 7),
            "differ in time.*--feature_columns",
        ),
        (
            LONG.assign(item=np.arange(90) // 9, query_id=np.arange(90) // 3 % 3),
            "name an item together",
        ),
        (LONG.assign(item=LONG.item.where(LONG.annotator == 11)), "the item is missing"),
        (LONG.assign(item=["#N/A", *LONG.item[1:]]), "the item is missing"),
        (WIDE.reset_index(names="q"), "q may be the item's id.*--id_column"),
        (WIDE.rename(columns={"rater3": "gpt"}), "gpt may hold votes too.*--annotator_columns"),
    ],
)
def test_doubts_name_the_flags(read, frame, message):
    with pytest.raises(InputError, match=message):
        read(frame)


def test_new_rows_keep_their_votes():
    table = WIDE.reset_index().assign(size=SIZES)
    trained = read_file(table, Layout(abstain="skip"))
    model = {
        "source": trained.source,
        "columns": ColumnEncoder.fit(trained.features),
        "shape": (1,),
    }
    new = pd.DataFrame({"item": [1, 2], "size": 0.5, "rater1": ["0", "skip"], "rater3": ["0", "2"]})
    votes = new.melt("item", ["rater1", "rater3"], "worker", "label")
    for rows, layout in ((new, Layout()), (new[["item", "size"]], Layout(votes=votes))):
        found = read_examples(rows, layout, class_names=["2", "1", "0"], **model).annotations
        assert (found.annotators, found.rows.tolist()) == (("rater1", "rater3"), [0, 0, 1])
        assert (found.voters.tolist(), found.votes.argmax(axis=1).tolist()) == (
            [0, 1, 1],
            [2, 2, 0],
        )


def candidates(names):
    return pd.DataFrame({"size": SIZES, "candidates": np.array(names)[CHOICES[:, 0]]})


def guesses(names):
    return wide(names).set_axis(["guess1", "guess2", "guess3"], axis=1).assign(size=SIZES)


@pytest.mark.parametrize("form", [long, wide, candidates, guesses])
@pytest.mark.parametrize("names", [("-", "+", "++"), ("NA", "AS", "EU"), (-1, 1, 2)])
def test_a_word_like_the_other_classes_is_asked_about(read, form, names):
    with pytest.raises(InputError, match=f"'{names[0]}' often means no label.*--abstain"):
        read(form(names))
    assert {*read(form(names), abstain="").class_names} == {*map(str, names)}
    assert read(form(names), abstain=names[0]).class_names == [*map(str, names[1:])]


@pytest.mark.parametrize("form", [long, wide])
def test_a_word_that_annotators_agree_on_is_asked_about(read, form):
    with pytest.raises(InputError, match="agree on it as they do on a class"):
        read(form(("n/a", "cat", "dog")))


@pytest.mark.parametrize("gap", ["", "NA", "?", "-1"])
def test_gaps_among_ordinary_names_are_no_votes(read, gap):
    is_gap = np.random.default_rng(1).random((30, 3)) < 0.4
    examples = read(wide(("cat", "dog", "fox")).mask(is_gap, gap))
    assert (len(examples.class_names), len(examples.annotations.rows)) == (3, (~is_gap).sum())


def test_any_label_can_abstain_also_in_a_file_of_votes(read):
    examples = read(pd.DataFrame({"item": IDS}), votes=long((0, -1, 1)), abstain=0)
    assert examples.class_names == ["-1", "1"]
    assert len(examples.annotations.rows) == (CHOICES > 0).sum()


def test_agreement_on_several_labels_is_pointed_out(read):
    votes = long(("a|b", "c|d", "a|e"))
    for frame in (votes, votes.assign(label=votes.label.str.split("|")).explode("label")):
        with pytest.raises(InputError, match=r"looks multi-label.*--single_label"):
            read(frame)
        assert read(frame, single_label=True).annotations.votes.sum() == 180


def test_sets_that_overlap_by_chance_are_not_multi_label(read):
    sets = (np.random.default_rng(2).random((90, 10)) < 0.4) | np.eye(10, dtype=bool)[
        IDS.repeat(3) % 10
    ]
    examples = read(LONG.assign(label=["|".join(np.array([*"abcdefghij"])[row]) for row in sets]))
    np.testing.assert_array_equal(examples.annotations.votes, sets)


def test_a_text_of_several_lines_with_commas_is_one_cell(write):
    items = write(
        "items.csv", 'item,text\n1,"Dear all,\nit broke again,\nsaid Bo"\n2,It works for me\n'
    )
    votes = pd.DataFrame({"item": [1, 2], "worker": "a", "label": ["bad", "good"]})
    assert read_file(items, Layout(votes=votes), pretrained=True).ids == ["1", "2"]


def test_published_votes(real_data):
    paths = sorted(real_data.glob("votes/*/votes.csv"))
    assert paths
    for path in paths:
        votes, examples = pd.read_csv(path, dtype=str), read_file(path, Layout())
        assert (examples.has_features, examples.ids) == (False, votes.item.unique().tolist())
        assert {*examples.class_names} == {*votes.label}
        assert len(examples.annotations.rows) == len(votes)
        if (items := path.with_name("items.csv")).exists():
            joined = read_file(items, Layout(votes=path), pretrained=True)
            assert (joined.id_name, len(joined.annotations.rows)) == ("item", len(votes))
            assert "text" in joined.raw_columns
