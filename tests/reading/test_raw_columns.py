"""Photos and free text, kept for pretrained encoders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pll_jax import InputError
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.files import read_examples, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import raw_columns_of

SENTENCES = [
    "Hello, my card is lost, thanks",
    "Hello, where is the bank, thanks",
    "#1 why is it so",
]


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "photos").mkdir()
    for name in "abc":
        Image.new("RGB", (40, 20), "red").save(folder / f"{name} 1.png")
    return [str(path) for path in sorted(folder.resolve().iterdir())]


def new_rows(rows, source, columns=None, **options):
    return read_examples(
        rows, Layout(), source=source, columns=columns, shape=(9,), class_names=None, **options
    )


@pytest.mark.parametrize(
    ("pattern", "is_text"),
    [
        ("where is my card number {}", True),
        ("我的银行卡丢了怎么办{}", True),
        ("the same few words", False),
        ("Jane Doe{}", False),
        ("Mon, {} March 2024 10:00 AM", False),
        ("https://example.org/a b c/{}.html", False),
        ("red fox, grey wolf, owl {}", False),
        ("order-{}-x", False),
    ],
)
def test_what_is_free_text(pattern, is_text):
    frame = pd.DataFrame({"c": [pattern.format(at) for at in range(30)], "x": 1.5})
    assert raw_columns_of(frame) == ({"c": "text"} if is_text else {})


def test_photos_text_and_numbers_together(photos):
    frame = pd.DataFrame(
        {
            "said": [*SENTENCES[:2], None],
            "photo": [Path("photos", Path(path).name) for path in photos],
            "x": [0.5, 1.5, 2.5],
            "kinds": [["b", "a"], {"b"}, ("a", "b")],
        },
        index=[4, 2, 9],
    )
    examples = read_file(frame, Layout(), pretrained=True)
    expected = {"x": [0.5, 1.5, 2.5], "said": [*SENTENCES[:2], ""], "photo": photos}
    assert examples.features.to_dict("list") == expected
    assert examples.candidates.tolist() == [[1, 1], [0, 1], [1, 1]]
    kinds = {"said": "text", "photo": "images"}
    assert examples.raw_columns == examples.source["raw_columns"] == raw_columns_of(frame) == kinds
    new = new_rows(frame, examples.source, ColumnEncoder(["x"], [None]))
    assert (new.features.to_dict("list"), new.raw_columns) == (expected, kinds)
    with pytest.raises(InputError, match="not numbers yet"):
        examples.dataset()


def test_sentences_without_labels_are_no_ids_or_footnotes(write):
    rows = zip(SENTENCES, ["a,b", "b,b", ","], strict=True)
    path = write("t.csv", "said,rater1,rater2\n" + "".join(f'"{s}",{v}\n' for s, v in rows))
    examples = read_file(path, Layout(), pretrained=True)
    assert (examples.features.to_dict("list"), examples.ids) == ({"said": SENTENCES}, None)
    alone = read_file(path, Layout())
    assert not alone.has_features
    assert any("needs a pretrained encoder" in note for note in alone.notes)


def test_text_by_name(write):
    path = write("t.csv", "word,candidates\nhello,a|b\nbye,b\n")
    assert read_file(path, Layout(text_columns="word"), pretrained=True).raw_columns == {
        "word": "text"
    }
    with pytest.raises(InputError, match="needs a pretrained encoder"):
        read_file(path, Layout(text_columns="word"))


def test_photos_alone(photos, write):
    path = write("t.csv", "photo\nphotos/a 1.png\nphotos/b 1.png\nphotos/c 1.png\n")
    votes = pd.DataFrame({"image": ["b 1.png", photos[0]], "user": "u", "answer": ["x", "y"]})
    examples = read_file(path, Layout(votes=votes), pretrained=True)
    assert examples.candidates.tolist() == [[0, 1], [1, 0], [1, 1]]
    assert new_rows("photos", examples.source).features.to_dict("list") == {"photo": photos}
    for rows in ("photos", path):
        assert new_rows(rows, {}, any_image_size=True).features == photos
    Path(photos[2]).write_text("no image")
    with pytest.raises(InputError, match=r"row 4, column 'photo'.*not a readable image"):
        read_file(path, Layout(votes=votes), pretrained=True)


@pytest.mark.parametrize(("side", "shape"), [(32, (2, 8, 8)), (33, (2, 1))])
def test_small_grey_images_stay_pixels(write, tmp_path, side, shape):
    Image.new("L", (8, 8)).save(tmp_path / "a.png")
    Image.new("L", (side, 8)).save(tmp_path / "b.png")
    path = write("t.csv", "file,candidates\na.png,x|y\nb.png,y\n")
    assert read_file(path, Layout(), pretrained=True).features.shape == shape


def test_arrays_of_images_of_any_size(tmp_path):
    np.save(path := tmp_path / "x.npy", np.zeros((2, 7, 5, 3), np.uint8))
    assert new_rows(path, {}, any_image_size=True).features.shape == (2, 7, 5, 3)
    np.save(path, np.zeros((2, 9)))
    with pytest.raises(InputError, match="height, width"):
        new_rows(path, {}, any_image_size=True)
