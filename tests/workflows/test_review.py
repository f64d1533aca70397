"""The draw and its table. All labels here are synthetic."""

import base64
import io
import json
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import pll_jax
from pll_jax import InputError
from pll_jax.cli.main import main
from pll_jax.models.label_tables import training_labels
from pll_jax.reading.files import read_file
from pll_jax.reading.layout import Layout
from pll_jax.workflows.review import KEPT_FILE, keep_rows
from tests.helpers import blobs, contents, run_python

DATA = blobs(40)
NAMES = np.array(["crow", "jay", "owl", "tit"])
QUICK = {"method": "plknn", "budget": 1, "folds": 2}
TABLE = pd.DataFrame(DATA.features.round(2), columns=[*"abcde", "suggestion"]).assign(
    id=[f"bird-{row}" for row in range(40)],
    candidates=["|".join(NAMES[row]) for row in DATA.candidates],
)
TRUTH = dict(zip(TABLE["id"], NAMES[DATA.labels], strict=True))


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def cards_in(folder):
    page = (folder / "review.html").read_text()
    return json.loads(re.search(r"table } = (.*);\n", page)[1])["cards"]


def image_of(card):
    return Image.open(io.BytesIO(base64.b64decode(card["images"][0].partition(",")[2])))


def keep_unfitted(folder, path, pretrained=False):
    """Without a fit, so that photos need no encoder."""
    examples = read_file(path, Layout(), pretrained=pretrained)
    posterior = examples.candidates / examples.candidates.sum(axis=1, keepdims=True)
    keep_rows(folder, examples, training_labels(examples, posterior))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    home = tmp_path_factory.mktemp("birds")
    TABLE.to_csv(home / "birds.csv", index=False)
    return pll_jax.fit_file(home / "birds.csv", output_dir=home / "model", **QUICK)


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted.folder, tmp_path / "my model")


def test_random_rows_come_first_and_blind_and_then_the_least_confident(fitted, folder):
    (folder / "labels.csv").write_text("The user has edited this.")
    returned = pll_jax.review(folder, audit=10, doubtful=5)
    table, labels = read(folder / "review.csv"), fitted.labels.set_index("id")
    assert list(table) == [
        *("id", "label", "audit", *"abcde"),
        *("suggestion (data)", "suggestion", "row_key"),
    ]
    assert returned["id"].tolist() == table["id"].tolist()
    assert table["audit"].tolist() == ["x"] * 10 + [""] * 5
    assert set(table["label"]) == {""}
    assert not set(table[:10].to_numpy().ravel()) & set(NAMES)
    assert table["row_key"].tolist() == labels["row_key"][table["id"]].tolist()
    np.testing.assert_allclose(table["a"].astype(float), TABLE.set_index("id")["a"][table["id"]])
    random, doubtful = table["id"][:10].tolist(), table["id"][10:]
    assert random != sorted(random, key=list(TRUTH).index)
    least = labels["confidence"].drop(random).nsmallest(5)
    assert labels["confidence"][doubtful].tolist() == least.tolist()
    assert table["suggestion"][10:].tolist() == labels["label"][doubtful].tolist()


def test_the_command_loads_no_jax_and_takes_all_rows_if_there_are_few(folder):
    code = f"""
import sys
from pll_jax.cli.main import main
main(["review", {str(folder)!r}])
assert "jax" not in sys.modules
"""
    assert "40 random and 0 doubtful rows" in run_python("-c", code)[0]
    assert sorted(read(folder / "review.csv")["id"]) == sorted(TRUTH)


def test_answers_and_other_draws_are_never_replaced(folder):
    table = pll_jax.review(folder, audit=10)
    page = (folder / "review.html").read_bytes()
    (folder / "review.html").unlink()
    pll_jax.review(folder, audit=10)
    assert (folder / "review.html").read_bytes() == page
    for seed, labels in ((1, ""), (0, "owl")):
        table.assign(label=labels).to_csv(folder / "review.csv", index=False)
        before = contents(folder)
        with pytest.raises(InputError, match="answers or another draw"):
            pll_jax.review(folder, audit=10, seed=seed)
        assert contents(folder) == before


def test_the_printed_command_works_and_a_second_round_keeps_the_first(folder, capsys):
    main(["review", str(folder), "--audit=8", "--doubtful=4"])
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    first = read(folder / "review.csv")
    first["label"] = first["id"].map(TRUTH)
    first.to_csv(folder / "review.csv", index=False)
    main([*command[1:], *(f"--{name}={value}" for name, value in QUICK.items())])

    second = pll_jax.review(f"{folder}-reviewed", audit=25, doubtful=2).set_index("id")
    assert second.index.is_unique
    assert second["label"][second["label"] != ""].to_dict() == dict(first[["id", "label"]].values)
    assert set(second["audit"][first["id"][:8]]) == {"x"}
    assert (second["audit"] == "x").sum() == 8 + 25
    asked = [card["id"] for card in cards_in(folder.with_name("my model-reviewed"))]
    assert asked == second.index[second["label"] == ""].tolist() == list(second.index[: len(asked)])


def test_votes_in_a_dataframe_show_on_doubtful_rows_alone(tmp_path, capsys):
    votes = [(item, voter, TRUTH[item]) for item in TRUTH for voter in ("ann", "bo", "cy")]
    votes = pd.DataFrame(votes, columns=["item", "annotator", "label"])
    pll_jax.fit_file(votes, output_dir=tmp_path)
    table = pll_jax.review(tmp_path, audit=3, doubtful=2)
    assert table["votes"].tolist() == [""] * 3 + [f"{TRUTH[item]} (3)" for item in table["id"][3:]]
    assert "pll_jax.fit_file(frame, corrections=" in capsys.readouterr().out


@pytest.mark.parametrize("pretrained", [True, False])
def test_photos_are_embedded_small_and_a_lost_one_is_named(tmp_path, monkeypatch, pretrained):
    colours = {"red.png": (250, 0, 0), "green.png": (0, 250, 0), "blue.png": (0, 0, 250)}
    for name, colour in colours.items():
        Image.new("RGB", (1024, 600), colour).save(tmp_path / name)
    table = pd.DataFrame({"photo": list(colours), "candidates": ["a|b", "b|c", "a"]})
    table.to_csv(tmp_path / "photos.csv", index=False)
    monkeypatch.chdir(tmp_path)
    keep_unfitted(folder := tmp_path / "model", "photos.csv", pretrained)
    monkeypatch.chdir(folder)
    pll_jax.review(".")
    images = {card["id"]: image_of(card) for card in cards_in(folder)}
    for name, colour in colours.items():
        assert images[name].size == (512, 300)
        np.testing.assert_allclose(images[name].getpixel((9, 9)), colour, atol=3)
    (tmp_path / "red.png").unlink()
    with pytest.raises(InputError, match=r"red\.png is not a readable image.*Put it back"):
        pll_jax.review(".")


@pytest.mark.parametrize(
    ("channels", "budget", "step"), [((), 10**6, 1), ((1,), 1, 2), ((3,), 1, 2)]
)
def test_arrays_show_their_pixels(tmp_path, monkeypatch, channels, budget, step):
    monkeypatch.setattr("pll_jax.workflows.review._PIXEL_BYTES", budget)
    pixels = np.random.default_rng(0).integers(256, size=(40, 64, 64, *channels), dtype=np.uint8)
    features = pixels if channels else pixels / 255
    np.savez(tmp_path / "images.npz", features=features, candidates=DATA.candidates)
    keep_unfitted(tmp_path, tmp_path / "images.npz")
    pll_jax.review(tmp_path, audit=1, doubtful=0)
    (card,) = cards_in(tmp_path)
    expected = pixels[int(card["id"]) - 1, ::step, ::step].squeeze()
    np.testing.assert_array_equal(image_of(card), expected)


def test_a_wide_array_shows_its_first_cells(tmp_path):
    features = np.arange(40 * 500).reshape(40, 500) + 0.1
    np.savez(tmp_path / "wide.npz", features=features, candidates=DATA.candidates)
    keep_unfitted(tmp_path, tmp_path / "wide.npz")
    pll_jax.review(tmp_path, audit=1, doubtful=0)
    (card,) = cards_in(tmp_path)
    first = 500 * (int(card["id"]) - 1)
    assert card["cells"] == [[f"x{at + 1}", f"{first + at}.1"] for at in range(40)]


def test_mistakes_are_named(folder, tmp_path):
    def refused(message, path=folder, **options):
        with pytest.raises(InputError, match=message):
            pll_jax.review(path, **options)

    refused("does not exist", tmp_path / "nowhere")
    refused("holds no finished fit", tmp_path)
    refused("a model has no rows", folder / "model.npz")
    refused("audit must be a number of rows", audit=-1)
    refused("doubtful must be a number of rows", doubtful=0.1)
    refused("ask for none", audit=0, doubtful=0)
    (folder / KEPT_FILE).write_bytes((folder / KEPT_FILE).read_bytes()[:-20])
    refused("is damaged")
    (folder / KEPT_FILE).unlink()
    refused("earlier releases")
    assert not list(folder.glob("review*"))


def test_the_same_fit_again_makes_an_earlier_one_reviewable(fitted, folder):
    (folder / KEPT_FILE).unlink()
    assert pll_jax.fit_file(fitted.folder.parent / "birds.csv", output_dir=folder, **QUICK).reused
    assert len(pll_jax.review(folder)) == 40
