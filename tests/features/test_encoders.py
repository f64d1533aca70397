import dataclasses
import json
import shutil
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import jax
import numpy as np
import pytest
from huggingface_hub import constants
from PIL import Image
from safetensors.numpy import load_file, save_file

from pll_jax import Dataset
from pll_jax._base.errors import InputError
from pll_jax._base.mapped import MappedRows
from pll_jax.features import image_encoding
from pll_jax.features.encoder_folders import Folder, ImageRecipe
from pll_jax.features.encoders import Encoder, choose_encoder
from pll_jax.features.feature_cache import FeatureCache
from pll_jax.features.image_encoding import to_square
from pll_jax.features.inputs import on_encoder_features
from tests.features.tiny_encoders import (
    MOST_TOKENS,
    WIDTH,
    write_image_encoder,
    write_text_encoder,
)

PIXELS = np.random.default_rng(0).integers(256, size=(19, 12, 10, 3), dtype=np.uint8)
GREY = np.kron([[0, 80], [160, 240]], np.ones((32, 48))).astype(np.uint8)
COLOUR = np.stack([GREY, GREY[::-1], 255 - GREY], axis=-1)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PLL_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "features"


@pytest.fixture
def images(tmp_path):
    return choose_encoder(str(write_image_encoder(tmp_path / "dinov2")), "images")


@pytest.fixture
def text(tmp_path):
    return choose_encoder(str(write_text_encoder(tmp_path / "bert")), "text")


@pytest.fixture
def squares(monkeypatch):
    """The images that reach the network, in no order."""
    seen = []

    def recording(image, recipe):
        seen.append(square := to_square(image, recipe))
        return square

    monkeypatch.setattr(image_encoding, "to_square", recording)
    return seen


def encode(encoder, items):
    return encoder.encode(items, progress=False)


def tokens_of(folder, *inputs):
    apply, params = jax.jit(Folder(folder).network().apply), Folder(folder).params()
    return np.asarray(apply({"params": params}, *inputs))


def test_a_choice_applies_to_its_own_kind(text, tmp_path, monkeypatch):
    small, mini = "facebook/dinov2-small", "sentence-transformers/all-MiniLM-L6-v2"
    monkeypatch.chdir(tmp_path)
    for choice, expected in {
        "auto": [(small, 768), (mini, 384)],
        "dinov2-base": [("facebook/dinov2-base", 1536), (mini, 384)],
        mini: [(small, 768), (mini, 384)],
        "bert": [(small, 768), (str(tmp_path / "bert"), WIDTH)],
    }.items():
        chosen = [choose_encoder(choice, kind) for kind in ("images", "text")]
        assert [(encoder.name, encoder.width) for encoder in chosen] == expected
        assert [Encoder(**json.loads(json.dumps(vars(each)))) for each in chosen] == chosen
    assert choose_encoder("none", "text") is None
    for choice in "resnet", "":
        with pytest.raises(InputError, match=f"auto, none, {small}.*folder"):
            choose_encoder(choice, "images")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("tokenizer.json", None, "lacks tokenizer.json"),
        ("model.safetensors", None, "lacks model.safetensors"),
        ("model.safetensors", lambda content: content[:-9], "safetensors is damaged"),
        ("tokenizer.json", lambda content: content[:-9], "tokenizer.json is damaged"),
        ("config.json", lambda content: content.replace(b"bert", b"mpnet"), "type 'mpnet'"),
        ("config.json", lambda content: content.replace(b"gelu", b"relu"), "hidden_act"),
        ("config.json", lambda content: content.replace(b"vocab", b"v"), "lacks 'vocab_size'"),
    ],
)
def test_a_folder_that_will_not_do_is_explained(tmp_path, name, spoil, message):
    path = write_text_encoder(tmp_path) / name
    if spoil:
        path.write_bytes(spoil(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(InputError, match=message):
        encode(choose_encoder(str(tmp_path), "text"), ["a"])


def test_a_stored_encoder_never_gives_other_features(images, tmp_path):
    before = encode(images, PIXELS)
    with pytest.raises(InputError, match="Upgrade"):
        encode(dataclasses.replace(images, recipe=99), PIXELS)
    write_image_encoder(tmp_path / "dinov2", seed=1)
    with pytest.raises(InputError, match="has changed"):
        encode(images, PIXELS)
    assert not np.allclose(encode(choose_encoder(images.name, "images"), PIXELS), before)
    shutil.rmtree(images.name)
    with pytest.raises(InputError, match="is gone"):
        encode(images, PIXELS)


def test_image_features_are_the_cls_token_and_the_mean_patch(images, tmp_path):
    whole = [Image.fromarray(each).resize((224, 224), Image.Resampling.BICUBIC) for each in PIXELS]
    normalised = (np.array(whole) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    tokens = tokens_of(tmp_path / "dinov2", normalised)
    features = encode(images, PIXELS)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features[:, :WIDTH], tokens[:, 0], atol=1e-4)
    np.testing.assert_allclose(features[:, WIDTH:], tokens[:, 1:].mean(1), atol=1e-4)


def test_a_photo_is_shrunk_to_256_and_cropped_at_the_centre():
    photo = np.zeros((512, 1024, 3), np.uint8)
    photo[32:480, 288:736] = 255
    photo[:, 512:, 0] = 0
    square = to_square(Image.fromarray(photo), ImageRecipe())
    assert (square[2:-2, 2:110] == 255).all()
    assert (square[2:-2, 114:-2] == [0, 255, 255]).all()
    assert max(square[0, 50, 1], square[-1, 50, 1], square[50, 0, 1], square[50, -1, 1]) < 250
    assert (to_square(Image.new("RGB", (10**6, 1), "red"), ImageRecipe()) == [255, 0, 0]).all()


def test_every_form_of_an_image_gives_the_same_features(images, tmp_path, cache):
    np.save(tmp_path / "grey.npy", grey := PIXELS[:2, ..., 0])
    mapped = np.load(tmp_path / "grey.npy", mmap_mode="r")
    paths = [tmp_path / "0.png", str(tmp_path / "1.bmp")]
    for path, pixels in zip(paths, grey, strict=True):
        Image.fromarray(pixels).save(path)
    expected = encode(images, np.stack([grey] * 3, axis=-1))
    rows = MappedRows(mapped, np.arange(2), mapped.dtype)
    for form in grey, grey[..., None], grey / 255, mapped, rows, paths, np.array(paths):
        shutil.rmtree(cache)
        np.testing.assert_allclose(encode(images, form), expected, atol=1e-5)
    assert encode(images, []).shape == encode(images, PIXELS[:0]).shape == (0, 2 * WIDTH)
    for wrong, message in (
        (PIXELS[..., :2], "shape"),
        (PIXELS * 1.0, r"floats in \[0, 1\]"),
        (PIXELS * np.nan, "NaN"),
    ):
        with pytest.raises(InputError, match=message):
            encode(images, wrong)


def turned_by_the_camera():
    exif = Image.Exif()
    exif[0x0112] = 6
    return Image.fromarray(np.rot90(COLOUR)), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("turned.jpg", *turned_by_the_camera(), COLOUR),
        ("grey.jpg", Image.fromarray(GREY), {}, GREY),
        ("cmyk.jpg", Image.fromarray(COLOUR).convert("CMYK"), {}, COLOUR),
        ("palette.png", Image.fromarray(COLOUR).quantize(4), {}, COLOUR),
        ("alpha.png", Image.fromarray(np.dstack([0 * COLOUR, GREY])), {}, 255 - GREY),
        ("16-bit.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY),
    ],
)
def test_kinds_of_photos_look_right(images, squares, tmp_path, name, image, options, expected):
    image.save(tmp_path / name, quality=100, subsampling=0, **options)
    encode(images, [tmp_path / name])
    (square,) = squares
    np.testing.assert_allclose(
        square, to_square(Image.fromarray(expected).convert("RGB"), ImageRecipe()), atol=3
    )


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.bmp", "text.jpg", "absent.jpg"])
def test_a_broken_file_is_named_before_any_is_encoded(images, squares, tmp_path, name):
    whole, broken = tmp_path / f"whole{name[-4:]}", tmp_path / name
    Image.fromarray(np.tile(PIXELS[0], (9, 9, 1))).save(whole)
    if name != "absent.jpg":
        broken.write_bytes(whole.read_bytes()[:-99] if "cut" in name else b"<html>")
    with pytest.raises(InputError, match=f"{name} is not a readable image"):
        encode(images, [whole, broken])
    assert not squares


def test_damage_inside_a_file_is_named_and_bytes_after_it_are_none(images, tmp_path):
    Image.fromarray(PIXELS[0]).save(holed := tmp_path / "holed.png")
    holed.write_bytes(holed.read_bytes()[:60] + holed.read_bytes()[160:])
    with pytest.raises(InputError, match=r"holed\.png is not a readable image"):
        encode(images, [holed])
    Image.fromarray(COLOUR).save(still := tmp_path / "still.jpg")
    (tmp_path / "motion.jpg").write_bytes(still.read_bytes() + b"a video")
    np.testing.assert_allclose(*encode(images, [still, tmp_path / "motion.jpg"]), atol=1e-5)


def test_text_features_are_the_mean_token_at_unit_length(text, tmp_path):
    ids = {
        "": [2, 3],
        "A b": [2, 4, 5, 3],
        "Я 猫 ☃\ud800": [2, 40, 41, 1, 1, 3],
        "c " * 5000: [2, *[6] * (MOST_TOKENS - 2), 3],
    }
    padded = np.array([np.pad(each, (0, MOST_TOKENS - len(each))) for each in ids.values()])
    tokens = tokens_of(tmp_path / "bert", padded, padded > 0)
    means = np.array([tokens[row, : len(each)].mean(0) for row, each in enumerate(ids.values())])
    expected = means / np.linalg.norm(means, axis=1, keepdims=True)
    np.testing.assert_allclose(encode(text, list(ids)), expected, atol=1e-5)
    with pytest.raises(InputError, match="row 1"):
        encode(text, ["a", np.nan])


def test_a_text_has_the_same_features_in_any_batch(text, cache):
    texts = [f"{number} {'a ' * (number % 3 == 0) * 35}" for number in range(150)]
    together = encode(text, texts)
    shutil.rmtree(cache)
    for row in 0, 1, 77, 149:
        np.testing.assert_allclose(encode(text, [texts[row]])[0], together[row], atol=1e-5)


def test_only_new_content_is_encoded(images, squares, tmp_path, monkeypatch, capsys):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for path, pixels in zip(paths, PIXELS[[0, 1, 1]], strict=True):
        Image.fromarray(pixels).save(path)
    first = images.encode(paths, progress=True)
    assert len(squares) == 2
    assert "Encoding images: image 2/2" in capsys.readouterr().err

    Image.fromarray(PIXELS[2]).save(paths[1])
    second = encode(images, paths)
    assert len(squares) == 3
    assert (second == first).all(axis=1).tolist() == [True, False, True]

    monkeypatch.delattr(Folder, "params")
    moved = paths[0].rename(tmp_path / "moved.png")
    np.testing.assert_array_equal(encode(images, [paths[1], moved]), second[[1, 0]])
    assert not capsys.readouterr().err


def test_equal_bytes_of_another_shape_are_another_image(images):
    assert not np.allclose(encode(images, PIXELS), encode(images, PIXELS.reshape(-1, 10, 12, 3)))


def test_an_interruption_keeps_the_finished_batches(images, squares, monkeypatch):
    compute, calls = image_encoding._features, []

    def interrupted_once(*arguments):
        calls.append(len(squares))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return compute(*arguments)

    monkeypatch.setattr(image_encoding, "_features", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        encode(images, PIXELS)
    assert calls[0] <= 16  # Decoding keeps one batch ahead.
    squares.clear()
    encode(images, PIXELS)
    assert len(squares) == len(PIXELS) - 8


@pytest.mark.parametrize("fault", ["a value", "the file", "unwritable"])
def test_a_failing_cache_changes_no_feature(images, cache, caplog, fault):
    expected = encode(images, PIXELS)
    (path,) = cache.iterdir()
    if fault == "a value":
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE features SET vector = zeroblob(length(vector))")
    elif fault == "the file":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        shutil.rmtree(cache)
        cache.touch()
    np.testing.assert_array_equal(encode(images, PIXELS), expected)
    assert caplog.text.count("without the cache") == (fault != "a value")


def test_writers_share_a_cache(cache):
    def write(numbers):
        with FeatureCache(cache / "shared") as own:
            for number in numbers:
                own.write([bytes([number])], np.full((1, 2), number))

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, [range(10), range(5, 15), range(10, 20)]))
    with FeatureCache(cache / "shared") as reader:
        assert [reader.read(bytes([number]))[0] for number in range(20)] == list(range(20))


def test_without_a_network_only_downloaded_encoders_work(tmp_path, images, monkeypatch):
    default = choose_encoder("auto", "images")
    snapshots = tmp_path / "hub" / "models--facebook--dinov2-small" / "snapshots"
    write_image_encoder(snapshots / default.revision)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waits to try again."))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = f"http://127.0.0.1:{closed.getsockname()[1]}"
        url = hub + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", hub)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url)
        tiny = dataclasses.replace(default, width=images.width)
        assert encode(tiny, np.ones((1, 4, 4))).shape == (1, images.width)
        with pytest.raises(InputError) as caught:
            encode(choose_encoder("auto", "text"), ["a"])
    for part in "refused", "91 MB", "--encoder=FOLDER", "--encoder=none":
        assert part in str(caught.value)


def test_a_data_set_on_an_encoders_features_says_so_in_its_name(images):
    test = Dataset(PIXELS[15:], labels=[0, 1, 0, 1])
    dataset = Dataset(PIXELS[:15], labels=np.arange(15) % 2, name="icons", test=test)
    encoded = on_encoder_features(dataset, images.name)
    features = np.r_[encoded.features, encoded.test.features]
    np.testing.assert_array_equal(features, images.encode(PIXELS, progress=False))
    assert encoded.name == "icons on pretrained dinov2"
    assert on_encoder_features(dataset, "none") is dataset
    with pytest.raises(InputError, match="needs images"):
        on_encoder_features(encoded, images.name)


def with_settings(folder, **files):
    names = {"pooling": "1_Pooling/config.json", "prompts": "config_sentence_transformers.json"}
    (folder / "1_Pooling").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / names.get(name, f"{name}.json")).write_text(json.dumps(content))
    return str(folder)


def modules(*names):
    return [{"type": f"sentence_transformers.models.{name}"} for name in ("Transformer", *names)]


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda t: t[0]),
        ({"pooling_mode": "cls"}, lambda t: t[0]),
        ({"pooling_mode_mean_tokens": True, "include_prompt": True}, lambda t: t.mean(0)),
        ({"pooling_mode_max_tokens": True}, lambda t: t.max(0)),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda t: t.sum(0) / 2),
    ],
)
def test_a_folder_is_pooled_as_it_says_and_a_stored_model_as_before(text, tmp_path, pooling, pool):
    stored, folder = dataclasses.replace(text, recipe=1), tmp_path / "bert"
    before = encode(stored, ["b"])
    prompts = {"prompts": {"query": "a "}, "default_prompt_name": "query"}
    name = with_settings(folder, pooling=pooling, modules=modules("Pooling"), prompts=prompts)
    (tokens,) = tokens_of(folder, np.array([[2, 4, 5, 3]]), np.ones((1, 4), bool))
    found = encode(choose_encoder(name, "text"), ["b"])
    np.testing.assert_allclose(found, [pool(tokens)], atol=1e-5)
    np.testing.assert_allclose(encode(stored, ["b", "c"])[:1], before)
    np.testing.assert_allclose(np.linalg.norm(encode(stored, ["c"])), 1, atol=1e-5)


def test_images_are_prepared_as_their_folder_says(images, tmp_path):
    config = {"size": {"height": 112, "width": 112}, "do_center_crop": False, "resample": 2}
    config |= {"image_mean": [0.5] * 3, "image_std": 0.25}
    name = with_settings(tmp_path / "dinov2", preprocessor_config=config)
    photo = np.kron(PIXELS[0], np.ones((20, 30, 1), np.uint8))
    square = np.asarray(Image.fromarray(photo).resize((112, 112), Image.Resampling.BILINEAR))
    tokens = tokens_of(tmp_path / "dinov2", (square[None] / 255 - 0.5) / 0.25)
    found = encode(choose_encoder(name, "images"), photo[None])
    np.testing.assert_allclose(found[:, :WIDTH], tokens[:, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"modules": modules("Pooling", "Dense")}, "has a Dense"),
        ({"modules": modules("Pooling")}, "lacks 1_Pooling/config.json"),
        ({"pooling": {"pooling_mode_lasttoken": True}}, "pooling lasttoken"),
        ({"pooling": {"pooling_mode": ["cls", "mean"]}}, r"pooling cls\+mean"),
        ({"preprocessor_config": {"size": {"longest_edge": 300}}}, "longest_edge"),
        ({"preprocessor_config": {"size": 256}}, "no image_mean"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(tmp_path, files, message):
    write = write_image_encoder if "preprocessor_config" in files else write_text_encoder
    with pytest.raises(InputError, match=message):
        choose_encoder(with_settings(write(tmp_path), **files), "text")


def test_shards_a_head_and_old_names_of_tensors_change_no_feature(text, tmp_path):
    expected, folder = encode(text, ["a b"]), tmp_path / "bert"
    tensors = load_file(folder / "model.safetensors") | {"cls.bias": np.zeros(2, "f4")}
    (folder / "model.safetensors").unlink()
    shards = {}
    for number, (name, tensor) in enumerate(tensors.items()):
        old = name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")
        shards[f"bert.{old}"] = f"part-{number}.safetensors"
        save_file({f"bert.{old}": tensor}, folder / f"part-{number}.safetensors")
    name = with_settings(folder, **{"model.safetensors.index": {"weight_map": shards}})
    np.testing.assert_array_equal(encode(choose_encoder(name, "text"), ["a b"]), expected)
    (folder / "part-3.safetensors").unlink()
    with pytest.raises(InputError, match="lacks part-3"):
        choose_encoder(name, "text")
