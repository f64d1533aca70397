"""Votes without features, from Python and from the command. All votes here are synthetic."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import pll_jax
from pll_jax import InputError
from pll_jax.cli.main import main
from tests.helpers import contents, run_python

ITEMS, NAMES = 300, np.array(["cat", "dog", "owl"])
TRUTH = np.arange(ITEMS) % 3
IDS = [f"item-{item * 7 % ITEMS:03}" for item in range(ITEMS)]
SKILLS = {"ann": 0.9, "bob": 0.6, "cy": 0.5, "di": 0.0, "ed": 0.0}


def wide(names=NAMES):
    rng = np.random.default_rng(0)
    votes = {
        name: names[np.where(rng.random(ITEMS) < skill, TRUTH, rng.integers(0, 3, ITEMS))]
        for name, skill in SKILLS.items()
    }
    return pd.DataFrame(votes, IDS).mask(rng.random((ITEMS, 5)) < [0, 0.2, 0.2, 0.2, 0.2])


def long(frame):
    cells = frame.rename_axis(index="task", columns="worker").stack().dropna()
    return cells.rename("label").reset_index()


def accuracy(result):
    return np.mean(result.labels["label"] == NAMES[TRUTH])


def test_both_forms_give_the_same_labels_and_beat_the_majority():
    by_item, by_vote = pll_jax.aggregate(wide()), pll_jax.aggregate(long(wide()))
    assert by_item.probabilities.index.tolist() == by_vote.labels["task"].tolist() == IDS
    np.testing.assert_allclose(by_item.probabilities, by_vote.probabilities, atol=1e-5)
    assert accuracy(by_vote) > accuracy(pll_jax.aggregate(wide(), model="majority")) + 0.05
    assert by_vote.annotators.set_index("annotator")["accuracy"].idxmax() == "ann"
    assert by_vote.metrics["right_labels"] is None


def test_numbers_stay_numbers():
    frame = wide(np.array([10, 2, 5])).set_axis(np.arange(ITEMS) * 3)
    for votes in (frame, long(frame)):
        result = pll_jax.aggregate(votes)
        assert result.labels.iloc[:, 0].tolist() == frame.index.tolist()
        assert set(result.labels["label"]) == set(result.probabilities) == {2, 5, 10}


def test_a_matrix_of_rules_needs_only_its_word_for_no_vote():
    fires = np.random.default_rng(0).random((ITEMS, 6)) < 0.9
    matrix = np.where(fires & (TRUTH[:, None] == np.arange(6) % 3), TRUTH[:, None], -1)
    result = pll_jax.aggregate(matrix, abstain=-1)
    assert (result.labels["label"] == TRUTH).mean() > 0.95
    assert result.metrics["vote_model"] == "rules"


def test_columns_that_are_no_annotators_are_not_taken_for_them():
    counts = pd.DataFrame({name: (wide() == name).sum(axis=1) for name in NAMES})
    for frame in (counts, long(wide()).set_axis(["what", "who", "said"], axis=1)):
        with pytest.raises(InputError, match="annotator_columns"):
            pll_jax.aggregate(frame)
    assert accuracy(pll_jax.aggregate(counts, indicator_columns=list(NAMES))) > 0.7


def test_a_column_of_other_things_is_no_voter():
    with pytest.raises(InputError, match="shares a label with split"):
        pll_jax.aggregate(wide().assign(split="train"))
    assert pll_jax.aggregate(wide().assign(gold=NAMES[TRUTH])).metrics["scored_rows"] == ITEMS


@pytest.mark.parametrize(
    "names", [[True, False, False], ["Yes, sure", "No, never", "Maybe"], ["0,5", "1,5", "2"]]
)
def test_the_classes_come_back_as_they_were_given(names):
    votes = long(wide(np.array(names, object)))
    assert set(pll_jax.aggregate(votes).probabilities) == set(names)
    shares = pd.DataFrame(1 / len(set(names)), IDS, sorted(set(names)))
    result = pll_jax.aggregate(votes.set_index("task"), probabilities=shares)
    assert set(result.labels["label"]) == set(names)


def test_corrections_name_items_by_the_ids_that_aggregate_gave():
    frame, shares = wide().reset_index(drop=True), np.eye(3)[TRUTH]
    fish = pd.DataFrame({"id": [3], "label": ["fish"]})
    labels = pll_jax.aggregate(frame, corrections=fish, probabilities=shares).labels
    assert labels["id"][labels["label"] == "fish"].tolist() == [3]


def test_sorted_votes_without_ids_take_no_corrections(tmp_path):
    frame = wide().set_axis([f"annotator_{at}" for at in range(5)], axis=1)
    frame.to_csv(path := tmp_path / "wide.csv", index=False)
    labels = pll_jax.fit_file(path).labels.assign(checked="x")
    frame.sort_values("annotator_0").to_csv(path, index=False)
    with pytest.raises(InputError, match="have moved since the fit"):
        pll_jax.fit_file(path, corrections=labels)


def test_an_item_without_votes_keeps_its_place():
    frame, shares = wide(), np.eye(3)[TRUTH] * 0.7 + 0.1
    frame.iloc[4] = None
    result = pll_jax.aggregate(frame, probabilities=shares)
    assert result.probabilities.index.tolist() == IDS
    assert result.labels["label"][4] == NAMES[TRUTH[4]]


def test_a_classifier_helps_in_any_order_of_its_rows_and_columns():
    shares = pd.DataFrame(np.eye(3)[TRUTH] * 0.7 + 0.1, IDS, NAMES)
    alone, helped = (pll_jax.aggregate(long(wide()), probabilities=p) for p in (None, shares))
    assert accuracy(helped) > accuracy(alone) + 0.02
    shuffled = pll_jax.aggregate(long(wide()), probabilities=shares.iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(shuffled.labels, helped.labels)
    wider = pll_jax.aggregate(wide(), probabilities=(shares * 0.99).assign(yak=0.01))
    assert list(wider.probabilities) == [*NAMES, "yak"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda shares: shares.iloc[1:], "lacks the items"),
        (lambda shares: shares[["cat", "dog"]], "no column for"),
        (lambda shares: shares * 2, "must sum to 1"),
        (lambda shares: shares.to_numpy(), "Pass a DataFrame"),
        (lambda shares: pd.concat([shares, shares]), "twice"),
    ],
)
def test_probabilities_that_may_be_misread_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        pll_jax.aggregate(long(wide()), probabilities=change(pd.DataFrame(1 / 3, IDS, NAMES)))


def test_aggregate_needs_no_jax(tmp_path):
    long(wide()).to_csv(path := tmp_path / "votes.csv", index=False)
    code = f"import pll_jax, sys; pll_jax.aggregate({str(path)!r}); print('jax' in sys.modules)"
    assert run_python("-c", code)[0].strip() == "False"


@pytest.fixture
def fit(tmp_path, capsys):
    long(wide()).to_csv(tmp_path / "votes.csv", index=False)

    def fit(name, *flags):
        main(["fit", str(tmp_path / "votes.csv"), f"--output_dir={tmp_path / name}", *flags])
        metrics = json.loads((tmp_path / name / "metrics.json").read_text())
        return " ".join(capsys.readouterr().out.split()), metrics

    return fit


def test_the_command_claims_no_share_of_right_labels(fit, tmp_path):
    text, metrics = fit("model")
    assert "share of right labels is unknown" in text
    assert not re.search(r"\d%", text)
    assert metrics["agreement"]["krippendorff_alpha"] > 0
    assert "is unknown" in (tmp_path / "model" / "report.html").read_text().split("<table")[0]
    written = pd.read_csv(tmp_path / "model" / "labels.csv")
    assert written["label"].tolist() == pll_jax.aggregate(wide()).labels["label"].tolist()
    assert written["votes"].str.match(r"[a-z]{3} \(\d\)").all()
    before = contents(tmp_path / "model")
    assert "finished already" in fit("model")[0]
    assert contents(tmp_path / "model") == before


@pytest.mark.parametrize("command", ["fit --method=proden", "evaluate"])
def test_votes_alone_train_no_classifier(fit, tmp_path, capsys, command):
    with pytest.raises(SystemExit):
        main([*command.split(), str(tmp_path / "votes.csv"), f"--output_dir={tmp_path / 'out'}"])
    assert "votes but no features" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_only_the_random_rows_of_a_review_give_the_share_of_right_labels(fit, tmp_path):
    fit("model")
    truth = dict(zip(IDS, NAMES[TRUTH], strict=True))
    answers = pll_jax.review(tmp_path / "model").assign(label=lambda rows: rows["id"].map(truth))
    answers.to_csv(tmp_path / "all.csv", index=False)
    answers[answers["audit"] == ""].to_csv(tmp_path / "doubtful.csv", index=False)

    text, metrics = fit("audited", f"--corrections={tmp_path / 'all.csv'}")
    audit = metrics["right_labels"]
    assert audit["audited"] == 100
    first = pd.read_csv(tmp_path / "model" / "labels.csv", index_col="task")["label"]
    drawn = answers[answers["audit"] == "x"]
    found = np.mean(first[drawn["id"]].to_numpy() == drawn["label"])
    assert audit["estimate"] == pytest.approx(found, abs=0.03)
    assert audit["low"] < audit["estimate"] < audit["high"] < 1
    assert f"{audit['estimate']:.0%}" in text
    text, metrics = fit("chosen", f"--corrections={tmp_path / 'doubtful.csv'}")
    assert metrics["right_labels"] is None
    assert "is unknown" in text
    pll_jax.review(tmp_path / "chosen")  # It draws some of those rows, and nobody answers the rest.
    again = fit("unanswered", f"--corrections={tmp_path / 'chosen' / 'review.csv'}")
    assert again[1]["right_labels"] is None


def test_a_true_label_that_was_given_as_a_correction_scores_nothing():
    known = pd.DataFrame({"id": IDS, "label": NAMES[TRUTH]})[:60]
    frame = wide().rename_axis("id").reset_index().assign(true_label=known["label"])
    layout = {"annotator_columns": list(SKILLS)}
    assert pll_jax.aggregate(frame, **layout).metrics["scored_rows"] == 60
    assert pll_jax.aggregate(frame, corrections=known[:45], **layout).metrics["scored_rows"] == 15
    metrics = pll_jax.aggregate(frame, corrections=known, **layout).metrics
    assert "train_labels_recovered" not in metrics
