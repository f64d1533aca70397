"""The published models against transformers. `make pytorch` provides both, and allows no skip."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_images

from pll_jax.features.encoders import choose_encoder
from pll_jax.features.published_encoders import PUBLISHED, fetch, is_downloaded

TEXTS = [
    "",
    "My card hasn't arrived yet!",
    "Où est ma carte ? Die Überweisung fehlt.",
    "我的卡还没有到 😀",
    "Где моя карта? أين بطاقتي؟ मेरा कार्ड कहाँ है?",
    "A sentence that goes on and on, " * 80,
]


@pytest.mark.parametrize("name", PUBLISHED)
def test_features_equal_those_of_transformers(name, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    kind, commit = PUBLISHED[name][:2]
    if not is_downloaded(name, commit):
        pytest.skip(f"{name} is not downloaded")
    source = {"revision": commit, "local_files_only": True}
    model = transformers.AutoModel.from_pretrained(name, use_kernels=False, **source)
    model.requires_grad_(False)
    if kind == "images":
        wide, other = load_sample_images().images
        items = [tmp_path / "wide.jpg", tmp_path / "tall.png"]
        Image.fromarray(wide).save(items[0])
        Image.fromarray(other[:, 200:501]).save(items[1])
        processor = transformers.BitImageProcessorPil(
            size={"shortest_edge": 256},
            image_mean=[0.485, 0.456, 0.406],
            image_std=[0.229, 0.224, 0.225],
        )
        photos = [Image.fromarray(np.asarray(Image.open(path))) for path in items]
        tokens = model(**processor(photos, return_tensors="pt")).last_hidden_state
        expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
    else:
        items = TEXTS
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        inputs = tokenizer(
            [text.strip() for text in items],
            padding=True,
            truncation=True,
            max_length=128 if "multilingual" in name else 256,
            return_tensors="pt",
        )
        mask = inputs["attention_mask"][..., None]
        mean = (model(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        expected = torch.nn.functional.normalize(mean)

    features = choose_encoder(name, kind).encode(items, progress=False)

    print(f"{name}: largest difference {np.abs(features - expected.numpy()).max():.1e}")
    np.testing.assert_allclose(features, expected.numpy(), atol=1e-3, rtol=0)


def copy_of(name, folder):
    if not is_downloaded(name, PUBLISHED[name].commit):
        pytest.skip(f"{name} is not downloaded")
    return shutil.copytree(fetch(name, PUBLISHED[name].commit), folder)


@pytest.mark.parametrize(("pooling", "normalize"), [("mean", False), ("cls", True), ("max", False)])
def test_a_folder_equals_sentence_transformers(pooling, normalize, tmp_path):
    library = pytest.importorskip("sentence_transformers")
    source = copy_of("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "source")
    parts = pytest.importorskip("sentence_transformers.sentence_transformer.modules")
    steps = [parts.Transformer(str(source)), parts.Pooling(384, pooling)]
    model = library.SentenceTransformer(modules=steps + [parts.Normalize()] * normalize)
    model.save(str(tmp_path / "saved"), create_model_card=False)
    features = choose_encoder(str(tmp_path / "saved"), "text").encode(TEXTS, progress=False)
    np.testing.assert_allclose(features, model.encode(TEXTS), atol=1e-4, rtol=0)


def test_shards_with_a_head_equal_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    folder = copy_of("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "source")
    model = transformers.BertForMaskedLM.from_pretrained(folder).requires_grad_(False)
    (folder / "model.safetensors").unlink()
    model.save_pretrained(folder, max_shard_size="50MB")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)(TEXTS[1], return_tensors="pt")
    mean = model.bert(**inputs).last_hidden_state.mean(1)
    features = choose_encoder(str(folder), "text").encode(TEXTS[1:2], progress=False)
    np.testing.assert_allclose(features, mean / mean.norm(), atol=1e-4, rtol=0)


def test_a_preprocessor_config_equals_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    folder = copy_of("facebook/dinov2-small", tmp_path / "source")
    config = {"size": {"shortest_edge": 150}, "crop_size": {"height": 140, "width": 140}}
    config |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(config))
    photos = np.array(load_sample_images().images)
    inputs = transformers.BitImageProcessorPil(**config)(list(photos), return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    features = choose_encoder(str(folder), "images").encode(photos, progress=False)
    np.testing.assert_allclose(features[:, :384], model(**inputs).pooler_output, atol=1e-3, rtol=0)
