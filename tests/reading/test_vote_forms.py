"""Random votes come back from every form, and a doubt gets the flags that settle it."""

import csv
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pll_jax import InputError
from pll_jax._base.errors import DoubtError
from pll_jax.cli.main import main
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey
from tests.reading.vote_forms import FORMS, lines, turk

VOCABULARIES = [["cat", "dog", "fox"], ["0", "1"], ["not sure", "Yes", "no", "très bien"]]


def random_votes(seed):
    rng = np.random.default_rng(seed)
    classes, workers = VOCABULARIES[seed % 3], [f"w{at}" for at in range(rng.integers(3, 7))]
    rows = [
        (item, f'The "parcel" number {item} came late, and it was wet', worker, rng.choice(classes))
        for item in rng.permutation(200)[: rng.integers(12, 40)].tolist()
        for worker in rng.permutation(workers)[: rng.integers(2, len(workers) + 1)]
    ]
    return pd.DataFrame(rows, columns=["item", "text", "worker", "label"]).astype({"label": str})


def votes_in(examples, classes):
    found, (texts,) = examples.annotations, examples.features.to_numpy().T
    votes, labels = np.nonzero(found.votes)
    return sorted(
        (texts[found.rows[vote]], found.annotators[found.voters[vote]], classes[label])
        for vote, label in zip(votes, labels, strict=True)
    )


@pytest.fixture
def read(tmp_path):
    def read(files, **layout):
        files = files if isinstance(files, dict) else {"t.csv": files.to_csv(index=False)}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())
        return read_file([tmp_path / name for name in files], Layout(**layout), pretrained=True)

    return read


@pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)
def test_random_votes_are_read_back(read, write):
    for seed in range(6):
        files, layout = write(votes := random_votes(seed))
        examples = read(files, **layout)
        expected = sorted(zip(votes.text, votes.worker, votes.label, strict=True))
        assert votes_in(examples, examples.class_names) == expected, seed
        assert (len(examples.candidates), examples.labels) == (votes.item.nunique(), None)
        if len(files) == 1 and not layout:  # A model reads the same export as new rows.
            model = {"source": examples.source, "columns": None, "shape": (1,)}
            new = read_examples(examples.path, Layout(), **model, class_names=examples.class_names)
            assert votes_in(new, examples.class_names) == expected, seed


VOTES = random_votes(0)
WIDE = VOTES.pivot(index=["item", "text"], columns="worker", values="label").reset_index()


@pytest.mark.parametrize(
    "table",
    [
        VOTES.set_axis(["q", "text", "who", "said"], axis=1),
        VOTES.rename(columns={"worker": "who"}).assign(mood=np.arange(len(VOTES)) / 7),
        VOTES.rename(columns={"label": "said"}),
        VOTES.assign(mood=np.arange(len(VOTES)) / 7),
        VOTES.assign(item=VOTES.item // 9, query_id=VOTES.item % 9).drop(columns="text"),
        VOTES.assign(item=VOTES.item // 9, aspect=VOTES.item % 9).drop(columns="text"),
        WIDE,
        WIDE.rename(columns={"w0": "rater1", "w1": "rater2"}),
    ],
)
def test_the_likeliest_command_reads_the_votes(tmp_path, capsys, table):
    table.to_csv(path := tmp_path / "my votes.csv", index=False)
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", str(path), "--json"])
    program, *arguments = shlex.split(capsys.readouterr().err.splitlines()[-1])
    main(arguments)
    facts = json.loads(capsys.readouterr().out)
    assert (program, facts["num_votes"], facts["num_examples"]) == (
        "pll-jax",
        len(VOTES),
        len(WIDE),
    )


def test_named_ids_keep_equal_rows_apart(read):
    table = VOTES.assign(text="The same words stand in every row", size=12.25)
    assert len(read(table, id_column="item", worker_column="worker").candidates) == len(WIDE)


@pytest.mark.parametrize("cell", ["2,2,3", "[2, 3, 2]", "2|3|2"])
def test_a_repeated_label_is_a_repeated_vote(read, cell):
    table = pd.DataFrame({"x": [0.5, 1.5], "seen": [cell, cell.replace("2", "4")]})
    examples = read(table, candidates_column="seen")
    assert examples.annotations.votes.sum(axis=0).tolist() == [2, 2, 2]


def test_zeros_and_ones_in_a_cell_are_votes_where_that_is_said(read):
    table = pd.DataFrame({"x": [0.5, 1.5], "seen": ["0,1,1", "1,1,1"]})
    with pytest.raises(InputError, match=r"looks like a mask.*--annotator_columns"):
        read(table, candidates_column="seen")
    assert read(table, annotator_columns="seen").annotations.votes.sum(axis=0).tolist() == [1, 5]


def test_lists_of_voters_and_of_votes_must_agree(read):
    table = pd.DataFrame({"annotators": ["a,b"] * 3, "labels": ["x,y", "x,x", "x,y,y"]})
    with pytest.raises(InputError, match=r"row 4.*3 values, but annotators lists 2"):
        read(table)


def test_a_choice_of_label_studio_may_hold_a_comma(read):
    names = {"cat": "Doe, Jane", "dog": "Jane, Doe", "fox": "Doe"}
    for form in ("label_studio_csv", "label_studio_json"):
        files, _ = FORMS[form](VOTES.assign(label=VOTES.label.map(names)))
        assert {*read(files).class_names} == {*names.values()}


def test_between_two_questions_the_user_chooses(read):
    table = VOTES.set_axis(["id", "text", "annotator", "choice"], axis=1)
    table = table.assign(annotation_id=1, quality=np.resize(["good", "bad"], len(table)))
    with pytest.raises(DoubtError, match="could be choice, quality"):
        read(table)
    examples = read(table, candidates_column="quality")
    assert (examples.class_names, list(examples.features)) == (["bad", "good"], ["text"])


def test_prodigy_with_several_labels_asks(read):
    records = [
        {"text": v.text, "label": v.label, "_task_hash": at, "answer": ["accept", "reject"][at % 2]}
        for at, v in enumerate(VOTES.drop_duplicates("item").itertuples())
    ]
    with pytest.raises(DoubtError, match="--candidates_column=label"):
        read({"db.jsonl": lines(records)})
    examples = read({"db.jsonl": lines(records)}, candidates_column="label")
    assert examples.unlabelled.tolist() == [at % 2 == 1 for at in range(len(records))]


def test_several_classes_of_sagemaker_are_a_set(read):
    maps = [{"0": "cat", "1": "dog"}, {"1": "dog"}, {"2": "fox"}, {"0": "cat"}]
    texts = WIDE.text[:4]
    records = [
        {"source": t, "j-metadata": {"class-map": m}} for t, m in zip(texts, maps, strict=True)
    ]
    assert read({"o.manifest": lines(records)}).candidates.sum(axis=1).tolist() == [2, 1, 1, 1]


def test_what_is_made_from_the_votes_is_no_feature(read):
    table = WIDE.assign(soft_label=0.5, p_cat=0.2, p_dog=0.3, majority=WIDE.w0, size=WIDE.item / 8)
    examples = read(table, annotator_columns=list(WIDE.filter(like="w")))
    assert (list(examples.features), examples.labels) == (["size", "text"], None)


def test_an_answer_is_never_the_truth(read):
    table = pd.DataFrame({"x": np.arange(30) / 4, "label": ["a", "b"] * 15})
    examples = read(table.assign(response=table.label))
    assert (list(examples.features), examples.labels) == (["x"], None)


@pytest.mark.parametrize("cells", [["Jan 5, 2020", "Feb 5, 2021"], ["Ames, IA", "Boone, IA"]])
def test_dates_and_codes_are_no_sets_of_labels(read, cells):
    with pytest.raises(InputError, match="found no candidates"):
        read(pd.DataFrame({"x": np.arange(30) / 4, "where": cells * 15}))


def test_whole_numbers_may_be_an_embedding(read):
    vectors = np.random.default_rng(0).integers(-128, 128, (9, 4))
    table = pd.DataFrame({"embedding": list(vectors), "seen": [[0, 2], [1, 2], [0, 1]] * 3})
    for examples in (read({"t.parquet": table.to_parquet()}), read_file(table, Layout())):
        np.testing.assert_array_equal(examples.features, vectors)
        assert examples.class_names == ["0", "1", "2"]


def test_text_over_several_lines_stays_whole(read):
    texts = [f"Hello, I bought item {at}.\n\nIt came late, and wet.\nThanks" for at in range(9)]
    table = pd.DataFrame({"text": texts, "candidates": ["a|b", "b", "c"] * 3})
    for examples in (read(table), read_file(table, Layout(), pretrained=True)):
        assert examples.features.text.tolist() == texts


def test_photos_are_found_by_the_end_of_their_address(read, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        Image.new("RGB", (40, 40)).save(tmp_path / folder / "my 1.jpg")
    urls = ["https://example.org/x/a/my%201.jpg?size=2", "s3://bucket/b/my 1.jpg"]
    table = pd.DataFrame({"url": urls, "label": ["cat", "dog"]})
    assert read(table).features.url.tolist() == [str(tmp_path / f / "my 1.jpg") for f in "ab"]
    (tmp_path / "b" / "my 1.jpg").unlink()
    with pytest.raises(InputError, match="would both be"):
        read(table)


def test_files_of_other_rows_are_no_voters(read):
    table = pd.DataFrame({"id": [1, 2] * 2, "x": [0.25, 0.5, 0.75, 1.25], "candidates": [*"abab"]})
    parts = {"a.csv": table[:2].to_csv(index=False), "b.csv": table[2:].to_csv(index=False)}
    examples = read(parts)
    assert (examples.annotations, examples.features.x.tolist()) == (None, table.x.tolist())
    with pytest.raises(InputError, match="not of one form"):
        read(parts | {"c.csv": "id,y,candidates\n1,2.5,a\n"})


def test_the_further_headers_of_qualtrics_are_no_rows(read):
    head = "ResponseId,Duration (in seconds),x,label\nResponse ID,Duration,How big?,Which?\n"
    head += ",".join(['"{""ImportId"":""a""}"'] * 4)
    examples = read({"s.csv": head + "\nR_1,50,0.5,a\nR_2,70,1.5,b\n"})
    assert (examples.class_names, examples.features.to_dict("list")) == ([*"ab"], {"x": [0.5, 1.5]})


def test_the_exports_of_the_real_data(real_data, capsys, monkeypatch):
    with (real_data / "exports" / "expected.tsv").open() as file:
        expectations = list(csv.DictReader(file, delimiter="\t"))
    for row in (
        row
        for row in expectations
        if row["folder"] != "minus_one_means_abstain" or not row["may_refuse"]
    ):
        monkeypatch.chdir(real_data / "exports" / row["folder"])
        main(["inspect", *shlex.split(row["arguments"]), "--json"])
        facts = json.loads(capsys.readouterr().out)
        facts["num_items"] = facts["num_examples"] + facts["num_unlabelled"]
        for name in filter(row.get, ("items", "classes", "annotators", "votes", "features")):
            assert facts[f"num_{name}"] == int(row[name]), (row["folder"], name)


def test_the_cases_of_the_real_data(real_data):
    paths = sorted(real_data.glob("cases/*.csv"))
    assert paths
    for path in paths:
        facts = survey(examples := read_file(path, Layout()))
        assert (facts["num_examples"], facts["num_classes"]) == (60, 3), path
        assert list(examples.features) == ["length", "mass"], path


def test_a_comma_in_a_voters_name_makes_no_list(read):
    table = VOTES.assign(worker=VOTES.worker + ", Jane", label=VOTES.label + ", sure")
    examples = read(table.assign(date="Jan 5, 2020"))
    assert (len(examples.annotations.votes), len(examples.class_names)) == (len(VOTES), 3)


def test_rows_that_agree_by_chance_stay_apart(read):
    rng = np.random.default_rng(0)
    columns = {"price": [1.99, 4.99, 9.99], "user": [*"abcd"], "label": ["buy", "skip"]}
    table = pd.DataFrame({name: rng.choice(values, 80) for name, values in columns.items()})
    halves = table.drop(columns="user").groupby(np.arange(80) % 2)
    for files in (table, {f"{half}.csv": own.to_csv(index=False) for half, own in halves}):
        assert len(read(files).candidates) == 80


@pytest.mark.parametrize(
    "answers",
    [
        {"reason": VOTES.label, "confidence": np.arange(len(VOTES)) % 3},
        {"label": VOTES.label.where(VOTES.item % 3 == 0), "difficulty": np.arange(len(VOTES)) % 3},
        {"fluent": VOTES.label == "cat", "relevant": VOTES.label == "dog"},
    ],
)
def test_no_question_of_a_task_is_preferred_silently(read, answers):
    with pytest.raises(DoubtError, match="the answer could be"):
        read(turk(VOTES, **answers)[0])


def test_a_matrix_of_rules_is_asked_about(read):
    matrix = pd.DataFrame(np.random.default_rng(0).integers(-1, 2, (40, 4)), columns=[*"pqrs"])
    with pytest.raises(DoubtError, match="--annotator_columns=p,q,r,s --abstain=-1"):
        read(matrix)


def test_an_export_whose_headers_have_become_words(read):
    ((name, text),) = turk(VOTES, label=VOTES.label)[0].items()
    examples = read({name: text.replace("WorkerId", "Worker Id")})
    assert len(examples.annotations.rows) == len(VOTES)
    assert len(examples.annotations.annotators) == VOTES.worker.nunique()


def test_the_totals_under_counts_of_votes_are_no_item(read):
    counts = pd.crosstab(VOTES.item, VOTES.label, margins=True, margins_name="Total")
    files = {"counts.csv": counts.drop(columns="Total").to_csv()}
    with pytest.raises(DoubtError, match="--indicator_columns=cat,dog,fox"):
        read(files)
    examples = read(files, indicator_columns=("cat", "dog", "fox"))
    assert len(examples.annotations.rows) == len(VOTES)
