"""CSV, TSV and xlsx files, as people save them."""

import csv
import gzip
import io

import numpy as np
import openpyxl
import pytest
from PIL import Image

from pll_jax import InputError, load_dataset
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.numbers import to_number
from pll_jax.reading.survey import survey

HEADER = ["id", "wing", "mass", "site", "candidates"]
ROWS = [
    ["a", "1.5", "1200.25", "wood", "crow|jay"],
    ["b", "-2.25", "30", "field", "jay"],
    ["c", "0.5", "", "wood", "crow|mésange"],
    ["d", "4", "7.5", "field", ""],
    ["e", "3", "8", "wood", "jay|mésange"],
]
MASK = [[1, 1, 0], [0, 1, 0], [1, 0, 1], [1, 1, 1], [0, 1, 1]]
FEATURES = [
    [1.5, 1200.25, 0, 1],
    [-2.25, 30, 1, 0],
    [0.5, np.nan, 0, 1],
    [4, 7.5, 1, 0],
    [3, 8, 0, 1],
]


def as_csv(rows, delimiter=",", **options):
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, **options).writerows(rows)
    return output.getvalue()


CLEAN = as_csv([HEADER, *ROWS])
GERMAN = as_csv([HEADER, *ROWS], ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, **layout):
        path = tmp_path / "birds.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_file(path, Layout(**layout))

    return read


def with_sets(spell):
    return as_csv(
        [HEADER, *([*row[:-1], spell(row[-1].split("|") if row[-1] else [])] for row in ROWS)]
    )


def workbook(rows, edit=lambda book: None):
    book, output = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append([to_number(cell, ".") or cell or None for cell in row])
    edit(book)
    book.save(output)
    return output.getvalue()


SAME = {
    "clean": CLEAN,
    "tabs": as_csv([HEADER, *ROWS], "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1200,25", "1.200,25"),
    "sep line": "sep=;\n" + GERMAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Birds, spring survey\nBy:,Ann\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n \n"),
    "units and total": CLEAN.replace("\r\n", "\n,mm,g,,\n", 1) + "Total,6.75,1245.75,,\nSource: us",
    "repeated header": CLEAN.replace("d,4", ",".join(HEADER) + "\nd,4"),
    "case and spaces": CLEAN.replace("candidates", " Candidates ")
    .replace("field,jay", "field, JAY ")
    .replace("8,wood", "8,Wood"),
    "quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "other name": CLEAN.replace("candidates", "seen"),
    "semicolons": with_sets("; ".join),
    "commas": with_sets(", ".join),
    "mixed separators": CLEAN.replace("crow|jay", "crow; jay"),
    "python list": with_sets(str),
    "r vector": with_sets(lambda labels: f"c({str(labels)[1:-1]})"),
    "parentheses": with_sets(lambda labels: f"({', '.join(labels)})"),
    "a label a column": as_csv(
        [[*HEADER[:-1], "candidate_1", "candidate_2"]]
        + [[*row[:-1], *f"{row[-1]}|".split("|")[:2]] for row in ROWS]
    ),
    "metadata that names an id": "Name:,Ann,ID:,AB,\n" + CLEAN,
    "numpy list": with_sets(lambda labels: str(np.array(labels))),
    "json list": with_sets(lambda labels: ascii(labels).replace("'", '"').replace("\\x", "\\u00")),
    "NA": CLEAN.replace("field,\r", "field,NA\r").replace(",,", ",n/a,"),
    "indicators": as_csv(
        [[*HEADER[:-1], "is_crow", "is_jay", "is_mésange"]]
        + [
            [*row[:-1], *(sets if row[-1] else [""] * 3)]
            for row, sets in zip(ROWS, MASK, strict=True)
        ]
    ),
    "xlsx": workbook([HEADER, *ROWS]),
    "xlsx with a title and a cover": workbook(
        [["Birds"], [], HEADER, *ROWS], lambda book: book.create_sheet("About", 0).append(["Hi"])
    ),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_spelling_gives_the_same_data(read, content):
    examples = read(content)
    assert examples.class_names == ["crow", "jay", "mésange"]
    assert examples.row_ids == list("abcde")
    assert examples.unlabelled.tolist() == [False, False, False, True, False]
    np.testing.assert_array_equal(examples.candidates, MASK)
    np.testing.assert_array_equal(examples.dataset().features, FEATURES)


def test_the_survey_counts_gaps_aloud(read):
    facts = survey(read(CLEAN))
    keys = ("num_examples", "num_unlabelled", "num_features", "num_classes", "mean_candidates")
    assert [facts[key] for key in keys] == [4, 1, 3, 3, 1.75]
    assert "1 empty feature cell, in mass" in facts["notes"][0]
    assert "No label in 1 row" in facts["notes"][1]


def test_labels_that_always_occur_together_are_warned_of(read):
    (warning,) = survey(read("x,candidates\n" + "1,a|b\n2,c\n3,a|b|c\n" * 3))["warnings"]
    assert "'a', 'b' always occur together" in warning


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("0.5", "about 1"), "row 4, column 'wing': 'about 1' is not a number"),
        (CLEAN.replace("0.5", "inf"), "row 4, column 'wing': 'inf' is infinite"),
        (CLEAN.replace("crow|jay", "crow,jay"), "row 2: it has 6 cells, but the header has 5"),
        (CLEAN.replace("b,", '"b,'), "row 3: a quote .* never closed"),
        (CLEAN.replace("mass", "wing"), "two columns are named 'wing'"),
        (
            CLEAN.replace("crow|jay", "crow; owl"),
            "row 2, column 'candidates'.*one label or several",
        ),
        ("x;candidates\n1,200;a|b\n3,400;c\n", "row 2, column 'x'.* 1200 or 1.2.*--decimal"),
        ("x,p,q\n" + "1,a|b,a|c\n2,b,c\n" * 3, "could be in column p or column q"),
        ("x,y\n1.5,2\n3.5,4\n", "found no candidates.*x, y"),
        ("id,candidates\n1,a|b\n2,b\n", "no column of features"),
        ("x,candidates\n1,a\n2,a\n", "the only label is 'a'"),
        ("x,a,b\n" + "1.5,1,0\n2.5,1,1\n" * 9 + "3,2,0\n", "row 20, column 'a': '2' is not 0 or 1"),
        ('x,candidates\n1,"[1, 0, 1]"\n', "row 2.*looks like a mask"),
        ("x,true_label\n1,a\n2,b\n", "found no candidates"),
        ("x,candidates\n", "a header but no rows"),
        (b"", "is empty"),
        (bytes(range(256)) * 9, "not a CSV"),
        (gzip.compress(CLEAN.encode())[:40], "cut off"),
        (workbook([HEADER, *ROWS])[:900], "cut off, damaged"),
        (
            workbook([HEADER, *ROWS], lambda b: b.copy_worksheet(b.active)),
            "several sheets.*--sheet",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_doubt_is_an_error_that_names_the_place(read, content, message):
    with pytest.raises(InputError, match=rf"birds\.csv.*{message}"):
        read(content)


def test_too_large_a_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(InputError, match="too large"):
        read_file(path, Layout())


@pytest.mark.parametrize("names", [("id", "true_label"), ("", "label"), ("ring", "verified")])
def test_ids_and_true_labels_never_become_features(read, names):
    rows = [[7 + row, row % 3 + 0.5, row % 3, f"{row % 3}|3"] for row in range(12)]
    examples = read(as_csv([[names[0], "x", names[1], "candidates"], *rows]))
    assert examples.features.columns.tolist() == ["x"]
    assert examples.labels.tolist() == [0, 1, 2] * 4
    assert examples.row_ids[0] == "7"


def test_a_true_label_adds_no_class_to_learn(read):
    examples = read("x,truth,candidates\n1,a,a|b\n2,owl,b\n3,b,b\n")
    assert examples.class_names == ["a", "b"]
    assert examples.dataset().labels.tolist() == [0, 2, 1]
    assert "not a candidate in 1 row" in survey(examples)["warnings"][-1]


def test_options_override_the_reading(read):
    content = "n;zip;x;junk;who;seen\n" + "1;10;1,200;5;Ann;a+A\n2;20;3,400;6;Bob;b\n" * 2
    options = {"candidates_column": "SEEN", "separator": "+", "decimal": ",", "id_column": "n"}
    examples = read(
        content, **options, categorical_columns="zip", ignore_columns="junk", group_column="who"
    )
    assert examples.class_names == ["A", "a", "b"]
    np.testing.assert_allclose(examples.dataset().features[:2], [[1, 0, 1.2], [0, 1, 3.4]])
    assert examples.dataset().groups.tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match="has no column 'nope'"):
        read(content, label_column="nope")


def test_a_label_may_hold_a_comma_and_a_file_may_lack_a_header(read):
    examples = read('5.1,3.5,"Doe, Jane|Roe, Ann"\n4.9,3,"Doe, Jane"\n4.7,3.2,"Roe, Ann"\n')
    assert (examples.class_names, len(examples.features)) == (["Doe, Jane", "Roe, Ann"], 3)


def test_merged_cells_and_uncomputed_formulas_are_labels(read):
    rows = [["x", "candidates"], ["1", "=1+1|b"], ["2", ""], ["3", "b"]]
    examples = read(workbook(rows, lambda book: book.active.merge_cells("B2:B3")))
    assert examples.class_names == ["=1+1", "b"]
    assert not examples.unlabelled.any()


@pytest.mark.parametrize(
    ("cell", "mark", "value"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1\xa0234,5", ",", 1234.5),
        ("\u22123e2", ".", -300),
        ("(12)", ".", -12),
        ("1,5", ".", None),
        ("1_0", ".", None),
    ],
)
def test_numbers_as_people_write_them(cell, mark, value):
    assert to_number(cell, mark) == value


def test_fully_labelled_data_gets_its_candidates_from_a_generator(tmp_path):
    (path := tmp_path / "plain.csv").write_text("x,p,q,label\n1.5,0,1,b\n2.5,1,1,a\n3.5,0,0,b\n")
    dataset = load_dataset(path)
    assert (dataset.candidates, dataset.labels.tolist()) == (None, [1, 0, 1])
    assert dataset.features.shape == (3, 3)


def test_images_come_to_one_size(read, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (64, 32), "red").save(tmp_path / "photos" / "a.png")
    Image.new("L", (64, 32), 9).save(tmp_path / "photos" / "b.PNG")
    Image.new("RGBA", (5, 5), (0, 0, 0, 0)).save(tmp_path / "photos" / "c.png")
    table = "file,candidates\nphotos\\a.png,x|y\nb.png,y\nphotos/c.png,x\n"
    assert read(table).features.shape == (3, 16, 32, 3)
    corners = read_file(tmp_path, Layout()).features[:, 0, 0]
    assert corners.tolist() == [[255, 0, 0], [9, 9, 9], [255, 255, 255]]
    with pytest.raises(InputError, match=r"row 5, column 'file': 'd\.png' is not one image file"):
        read(table + "d.png,x\n")
    (tmp_path / "d.png").write_text("no image")
    with pytest.raises(InputError, match=r"row 5, column 'file'.*not a readable image"):
        read(table + "d.png,x\n")


@pytest.mark.parametrize(
    "columns",
    [
        lambda y, s: {"candidates": "|".join(s), **{f"true_{c}": int(c == y) for c in "abc"}},
        lambda y, s: {"candidates": "|".join(s), "label_encoded": ord(y), "y": ord(y) % 3},
        lambda y, s: {**{f"cand_{c}": int(c in s) for c in "abc"}, "true_label": ord(y)},
        lambda y, s: {**{c: int(c in s) for c in "abc"}, "label": "abc".index(y)},
        lambda y, s: {"guess": "/".join(s), "true_label": y},
    ],
)
def test_true_labels_in_disguise_are_neither_candidates_nor_features(read, columns):
    sets = ["a", "ba", "cb", "ac", "b", "c"] * 4
    rows = [{"x": at + 0.5, **columns(labels[0], labels)} for at, labels in enumerate(sets)]
    examples = read(as_csv([rows[0], *(row.values() for row in rows)]))
    assert examples.features.columns.tolist() == ["x"]
    assert examples.candidates.tolist() == [[c in labels for c in "abc"] for labels in sets]


def test_a_named_column_comes_before_a_feature_with_bars(read):
    examples = read("site,labels\n" + "wood|field,a; b\nwood,b\n" * 3)
    assert examples.class_names == ["a", "b"]


def test_rows_that_only_look_like_totals_are_kept(read):
    examples = read("grade,x,candidates\ngood,1,a\ngood,2,b\naverage,,a|b\n,,b\n")
    assert len(examples.features) == 4


def test_new_rows_are_read_as_the_training_rows_were(read, tmp_path):
    examples = read("x;fat;fat %;candidates\n1.250;1;10%;a|A\n850,5;2;20%;Doe, Jane\n")

    def read_new(content):
        (path := tmp_path / "new.csv").write_text(content)
        columns, names = ColumnEncoder.fit(examples.features), examples.class_names
        return read_examples(
            path, Layout(), source=examples.source, columns=columns, shape=(3,), class_names=names
        )

    new = read_new("x;fat;fat %;candidates\n1.250;1;5%;Doe, Jane\n2;1;5%;a\n3;1;5%;A\n")
    assert new.features.iloc[0].tolist() == [1250, 1, 0.05]
    assert new.candidates.tolist() == [[0, 0, 1], [0, 1, 0], [1, 0, 0]]
    with pytest.raises(InputError, match="row 2, column 'fat %': '5' lacks the unit"):
        read_new("x;fat;fat %;candidates\n1;1;5;a\n")
    with pytest.raises(InputError, match=r"lacks 1 column.*fat %"):
        read_new("x;fat;candidates\n1;1;a\n")
