"""One small data set, in the forms in which other tools export it."""

import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
import xlwt
from PIL import Image

import pll_jax
from pll_jax import InputError
from pll_jax.fitting.search import Search
from pll_jax.methods._shared import ridge
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey

NAMES = ["cat", "dog", "fox"]
_RNG = np.random.default_rng(0)
TRUTH = np.arange(60) % 3
MASK = (_RNG.random((60, 3)) < 0.3) | np.eye(3, dtype=bool)[TRUTH]
SETS = [[NAMES[at] for at in np.flatnonzero(row)] for row in MASK]
ITEMS = pd.DataFrame(_RNG.uniform(1, 5, (60, 2)).round(2), columns=["length", "mass"])
TABLE = ITEMS.assign(id=range(1, 61))[["id", "length", "mass"]]
COUNTS = MASK * _RNG.integers(1, 5, MASK.shape)
SHARES = COUNTS / COUNTS.sum(axis=1, keepdims=True)
LISTS = TABLE.assign(candidates=SETS)
VOTES = (
    TABLE.assign(label=SETS).explode("label").assign(worker=lambda t: t.groupby("id").cumcount())
)


def joined(separator, names=NAMES):
    return [separator.join(np.array(names)[row]) for row in MASK]


def by_class(values, prefix=""):
    return TABLE.join(pd.DataFrame(values, columns=NAMES).add_prefix(prefix))


def choices(labels):
    return {"choices": labels} if len(labels) > 1 else labels[0]


def studio_task(row, labels):
    result = [{"from_name": "animal", "type": "choices", "value": {"choices": labels}}]
    cancelled = {"id": 0, "completed_by": 9, "result": [], "was_cancelled": True}
    annotations = [{"id": 100 + row["id"], "completed_by": 1, "result": result}, cancelled]
    data = {"length": row["length"], "mass": row["mass"]}
    return {"id": row["id"], "data": data, "annotations": annotations, "project": 3}


def saved(write):
    write(output := io.BytesIO())
    return output.getvalue()


def as_xls(output):
    sheet = (book := xlwt.Workbook()).add_sheet("birds")
    table = TABLE.assign(candidates=joined("|"))
    for (row, column), value in np.ndenumerate(np.array([list(table), *table.to_numpy()], object)):
        sheet.write(row, column, value)
    book.save(output)


STUDIO = TABLE.assign(
    annotation_id=range(101, 161),
    annotator=TRUTH + 1,
    created_at="2024-03-01T10:00:11.123456Z",
    lead_time=_RNG.random(60),
)
FORMS = {
    "ideographic comma": TABLE.assign(candidates=joined("、")),
    "full-width comma": TABLE.assign(seen=joined("\uff0c")),
    "full-width semicolon": TABLE.assign(candidates=joined("\uff1b")),
    "counts": by_class(COUNTS),
    "counts with a prefix": by_class(COUNTS, "votes_"),
    "counts with empty cells": by_class(COUNTS).replace(0, None),
    "probabilities": by_class(SHARES.round(2)),
    "probabilities with a prefix": by_class(SHARES, "p_"),
    "percentages": by_class((100 * SHARES).round()),
    "a softmax": by_class(0.997 * SHARES + 0.001),
    "a softmax with one sure row": by_class(
        np.where(np.arange(60)[:, None] == MASK.sum(1).argmin(), SHARES, 0.997 * SHARES + 0.001)
    ),
    "probabilities between features": by_class(SHARES)[["id", "length", *NAMES, "mass"]],
    "kobotoolbox": by_class(1 * MASK, "Seen?/").assign(
        **{"Seen?": joined(" ", ["a cat", "a dog", "a fox"]), "_submission_time": "2024-03-01"},
        _uuid=[f"u{number}" for number in range(60)],
        _submitted_by=np.array(["ann", "bo"])[np.arange(60) % 2],
    ),
    "odk central": TABLE.assign(
        species=joined(" "), SubmissionDate="2024-03-01", SubmitterID=7, Edits=0, FormVersion=1
    ),
    "plus and minus 1": by_class(2 * MASK - 1, "label_"),
    "a survey's spaces": TABLE.assign(species=joined(" ")),
    "a survey's columns": by_class(1 * MASK, "species/"),
    "a survey's answer and columns": by_class(1 * MASK, "species/").assign(species=joined(" ")),
    "the same with underscores": by_class(1 * MASK, "species_").assign(species=joined(" ")),
    "a row a vote": VOTES,
    "a row a vote, with times": VOTES.assign(work_time=np.arange(len(VOTES)) % 7),
    "a row a vote, without ids": VOTES.drop(columns="id"),
    "a row a candidate": VOTES.drop(columns="worker"),
    "raters": TABLE.join(pd.DataFrame([dict(enumerate(s, 1)) for s in SETS]).add_prefix("rater")),
    "label studio": STUDIO.assign(
        animal=[json.dumps(choices(labels)).strip('"') for labels in SETS]
    ),
    "label studio, a row a vote": VOTES.rename(
        columns={"worker": "annotator", "label": "choice"}
    ).assign(annotation_id=range(len(VOTES)), lead_time=_RNG.random(len(VOTES))),
    "label studio's json": json.dumps(list(map(studio_task, TABLE.to_dict("records"), SETS))),
    "label studio's short json": STUDIO.assign(choice=list(map(choices, SETS))).to_json(
        orient="records"
    ),
    "json lines": LISTS.to_json(orient="records", lines=True),
    "gzipped json lines": gzip.compress(LISTS.to_json(orient="records", lines=True).encode()),
    "json by row": LISTS.to_json(orient="index"),
    "json by column": LISTS.to_json(),
    "json split": LISTS.to_json(orient="split"),
    "parquet": LISTS.to_parquet(),
    "parquet with an index": LISTS.set_index("id").to_parquet(),
    "xls": saved(as_xls),
    "ods": saved(
        lambda out: TABLE.assign(candidates=joined("|")).to_excel(out, engine="odf", index=False)
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(content, **layout):
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        (path := tmp_path / "table").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_file(path, Layout(**layout))

    return read


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_data(read, content):
    examples = read(content)
    assert (examples.class_names, examples.labels) == (NAMES, None)
    assert examples.row_ids == [str(number) for number in range(1, 61)]
    np.testing.assert_array_equal(examples.candidates, MASK)
    features = examples.features.rename(columns=lambda name: name.removeprefix("data."))
    pd.testing.assert_frame_equal(features, ITEMS, check_column_type=False)
    assert survey(examples)["warnings"] == []


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["кошка", "лиса", "собака"]),
        ("cp1252", ["Bär", "café", "Grünfink"]),
    ],
)
def test_legacy_encodings_are_read_and_named(read, encoding, names):
    examples = read(TABLE.assign(candidates=joined("|", names)).to_csv().encode(encoding))
    assert examples.class_names == names
    assert "not UTF-8" in examples.notes[0]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("gbk", ["狐狸", "狗", "猫"]),
        ("shift_jis", ["犬", "狐", "猫"]),
        ("cp1250", ["kočka", "liška", "pes"]),
        ("cp1252", ["chèvre", "crème", "ñu"]),
        ("cp1254", ["ağaç", "kuş", "köpek"]),
        ("cp1255", ["ארנב", "חתול", "פרה"]),
    ],
)
def test_an_unclear_encoding_is_asked_for(read, encoding, names):
    content = TABLE.assign(candidates=joined("|", names)).to_csv().encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    assert read(content, encoding=encoding).class_names == names


def test_repeated_rows_and_counts_become_votes(read):
    assert read(VOTES).annotations.annotators == ("0", "1", "2")
    votes = read(by_class(COUNTS)).annotations
    np.testing.assert_array_equal(pd.DataFrame(votes.votes).groupby(votes.rows).sum(), COUNTS)


def test_repeated_measurements_stay_apart(read):
    measured = VOTES.assign(mass=_RNG.random(len(VOTES)))
    assert len(read(measured.drop(columns="worker")).features) == len(VOTES)
    assert len(read(measured, feature_columns="mass").features) == len(VOTES)
    assert len(read(VOTES, group_column="id").features) == len(VOTES)


def test_counts_and_shares_beside_ordinary_labels_are_features(read):
    for values in (COUNTS, SHARES):
        examples = read(by_class(values).assign(label=np.array(["a", "b"])[TRUTH % 2]))
        assert (examples.class_names, examples.features.shape[1]) == (["a", "b"], 5)


def test_a_rare_choice_of_a_survey_is_split_too(read):
    assert read(TABLE.assign(species=[*joined(" ")[:-1], "cat owl"])).class_names == [*NAMES, "owl"]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["cat", "dog", "-1"], ["cat", "dog"]),
        (["-1|0", "1", "-1"], ["-1", "0", "1"]),
        (["1", "1", "-1"], ["-1", "1"]),
        (["0", "1", "-1"], ["-1", "0", "1"]),
        (["-2", "3", "-1"], ["-2", "-1", "3"]),
    ],
)
def test_minus_one_is_no_label_unless_it_is_plainly_a_class(read, cells, classes):
    examples = read(TABLE.assign(candidates=cells * 20))
    assert examples.class_names == classes
    assert examples.unlabelled[:3].tolist() == [False, False, "-1" not in classes]


def test_minus_one_in_the_columns_of_all_classes_is_no_label(read):
    examples = read(by_class(np.where(np.arange(60)[:, None] % 4, 1 * MASK, -1)))
    assert examples.unlabelled.tolist() == [True, False, False, False] * 15


def test_a_numeric_truth_that_the_sets_often_lack_is_no_feature(read):
    noisy = np.where(np.arange(60) % 4, joined("|", ["0", "1", "2"]), ((TRUTH + 1) % 3).astype(str))
    table = TABLE.assign(expert=TRUTH, legs=_RNG.integers(3, size=60), candidates=noisy)
    examples = read(table)
    assert list(examples.features) == ["length", "mass", "legs"]
    np.testing.assert_array_equal(examples.labels, TRUTH)
    (warning,) = survey(read(table.assign(expert=10 * TRUTH + 7)))["warnings"]
    assert "expert predicts the candidates suspiciously well" in warning


def test_a_list_of_measurements_is_several_features(read):
    table = pd.DataFrame({"embedding": ITEMS.to_numpy().tolist(), "candidates": SETS})
    for content in (table.to_parquet(), table.to_json(orient="records", lines=True)):
        np.testing.assert_array_equal(read(content).features, ITEMS)


def test_a_model_keeps_the_class_names_that_it_has(read, tmp_path):
    examples = read(by_class(1 * MASK, "species/"))
    for names in (NAMES, [f"species/{name}" for name in NAMES]):
        model = {"source": examples.source, "columns": ColumnEncoder.fit(ITEMS), "shape": (2,)}
        new = read_examples(tmp_path / "table", Layout(), **model, class_names=names)
        np.testing.assert_array_equal(new.candidates, MASK)


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("a{}", "a{}.jpg"),
        ("{}", "train/{}.png"),
        ("/data/upload/1/0a1b2c3d-{}.jpg", "0a1b2c3d-{}.jpg"),
        ("/data/upload/1/0a1b2c3d-{}.jpg", "photos/{}.jpg"),
        ("/data/local-files/?d=my%20photos/{}.png", "my photos/{}.png"),
        ("{}.HEIC", "{}.HEIC"),
    ],
)
def test_images_are_found_and_read(read, tmp_path, cell, file):
    for number in range(3):
        (path := tmp_path / file.format(number)).parent.mkdir(exist_ok=True)
        Image.new("RGB", (32, 32), (100 * number, 0, 0)).save(path)
    cells = [cell.format(number) for number in range(3)]
    examples = read(pd.DataFrame({"id": cells, "candidates": ["a|b", "a", "b"]}))
    np.testing.assert_allclose(examples.features[:, 0, 0, 0], [0, 100, 200], atol=3)
    assert examples.row_ids == cells


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_images_share_the_white_of_the_training_images(read, tmp_path, bits):
    for name, share in {"bright": 1, "dark": 0.04}.items():
        pixels = np.full((4, 4), round(share * (2**bits - 1)), np.uint16)
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    examples = read("file,candidates\nbright.png,a|b\ndark.png,b\n")
    assert examples.features[:, 0, 0].tolist() == [255, 10]
    (tmp_path / "bright.png").unlink()
    model = {"source": examples.source, "columns": None, "shape": (4, 4), "class_names": None}
    assert read_examples(tmp_path, Layout(), **model).features[:, 0, 0].tolist() == [10]


def test_a_long_cell_is_not_echoed_whole(read):
    table = TABLE.assign(candidates=joined("|")).astype(str)
    table.loc[5, "mass"] = "so long " * 17_000  # Past the csv module's own limit.
    with pytest.raises(InputError, match=r"row 7, column 'mass'.*--ignore_columns") as caught:
        read(table)
    assert len(str(caught.value)) < 1000


def test_constant_features_are_warned_of(read):
    (warning,) = survey(read(TABLE.assign(length=1, mass=2.5, candidates=joined("|"))))["warnings"]
    assert "the same in all rows" in warning


def test_a_methods_limit_is_checked_before_any_fold_is_fitted(monkeypatch):
    monkeypatch.setattr(ridge, "MOST_ROWS", 59)
    monkeypatch.setattr(Search, "_score", None)
    with pytest.raises(InputError, match="the limit is 59"):
        pll_jax.fit_file(LISTS, "sure")


def test_one_row_is_too_few(write):
    with pytest.raises(InputError, match=r"one\.csv has 0 rows whose candidates.*at least 2"):
        pll_jax.fit_file(write("one.csv", "x,candidates\n1.5,a|b\n"))


TURK = pd.DataFrame(
    {
        "HITId": "H" + VOTES.id.astype(str),
        "Title": "Pick one",
        "WorkerId": VOTES.worker,
        "LifetimeApprovalRate": _RNG.choice(["100% (5/5)", "0% (0/0)"], len(VOTES)),
        "Input.length": VOTES.length,
        "Answer.animal.label": VOTES.label,
    }
)


def again(path, examples):
    return read_examples(
        path,
        Layout(),
        source=examples.source,
        columns=None if path.suffix else ColumnEncoder.fit(examples.features),
        shape=examples.features.shape[1:],
        class_names=examples.class_names,
    )


@pytest.mark.parametrize("votes", [VOTES, VOTES.drop(columns="id"), TURK])
def test_new_votes_are_joined_as_the_training_rows_were(read, tmp_path, votes):
    examples = read(votes)
    new = again(tmp_path / "table", examples)
    assert new.row_ids == examples.row_ids
    np.testing.assert_array_equal(new.candidates, MASK)


def test_new_arrays_may_have_probabilities_or_numbers_for_named_classes(tmp_path):
    numbers = ["|".join(map(str, np.flatnonzero(row) + 1)) for row in MASK]
    for candidates in (SHARES, numbers):
        np.savez(path := tmp_path / "a.npz", X=ITEMS, candidates=candidates, class_names=NAMES)
        np.testing.assert_array_equal(again(path, read_file(path, Layout())).candidates, MASK)


def test_mechanical_turk_has_only_its_inputs_as_features(read):
    examples = read(TURK)
    assert (list(examples.features), examples.class_names) == (["Input.length"], NAMES)
    np.testing.assert_array_equal(examples.candidates, MASK)


def test_label_studio_with_single_choices_needs_no_flag(read):
    examples = read(STUDIO.assign(animal=np.array(NAMES)[TRUTH]))
    np.testing.assert_array_equal(examples.candidates.argmax(axis=1), TRUTH)


def test_votes_that_cannot_be_joined_say_why(read):
    with pytest.raises(InputError, match=r"same id differ in mood.*--ignore_columns"):
        read(VOTES.assign(mood=VOTES.worker / 2))


@pytest.mark.parametrize(
    "features",
    [
        ITEMS.iloc[[*range(59), 0]].assign(observer=["ann", "bo"] * 30),
        pd.DataFrame({"age": np.arange(60) // 3, "duration": ITEMS.mass}),
    ],
    ids=["twins by chance", "visits"],
)
def test_ordinary_rows_are_not_taken_for_votes(read, features):
    ids = {"subject_id": features.age} if "age" in features else {}
    examples = read(features.assign(**ids, candidates=joined("|")))
    assert examples.features.shape == features.shape


def test_a_good_grade_beside_single_labels_stays_a_feature(read):
    grade = np.where(np.arange(60) % 4, TRUTH, (TRUTH + 1) % 3)
    examples = read(TABLE.assign(grade=grade, label=TRUTH))
    assert (list(examples.features), examples.labels) == (["length", "mass", "grade"], None)


def test_features_are_not_taken_for_class_columns(read):
    counts = {"kids": np.arange(60) % 4, "cars": np.arange(60) % 5}
    with pytest.raises(InputError, match="found no candidates"):
        read(TABLE.assign(**counts, species=np.array(NAMES)[TRUTH].astype(object) + "fish"))
    marks = by_class(MASK * (np.arange(60) % 4 > 0)[:, None] * 1).assign(**counts)
    assert read(marks).class_names == NAMES
    sex = pd.DataFrame({"sex": ["f", "m"] * 30})
    with pytest.raises(InputError, match="could be in"):
        read(pd.concat([sex, pd.get_dummies(sex) * 1, by_class(1 * MASK)], axis=1))


def test_lists_of_numbers_may_be_missing_or_probabilities(read):
    vectors = [None, *ITEMS.to_numpy().tolist()[1:]]
    examples = read(pd.DataFrame({"size": vectors, "label": SHARES.tolist()}).to_parquet())
    np.testing.assert_array_equal(examples.features, ITEMS.drop(0).reindex(range(60)))
    np.testing.assert_array_equal(examples.candidates, MASK)


def test_a_dark_image_among_12_bit_ones_stays_dark(read, tmp_path):
    for name, value in (("a.pgm", 4095), ("b.pgm", 160)):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(tmp_path / name)
    assert read("image,label\na.pgm,cat\nb.pgm,dog\n").features[:, 0, 0].tolist() == [255, 10]
