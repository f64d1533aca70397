"""A pretrained model's folder, laid out as on huggingface.co."""

import hashlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
import tokenizers

from pll_jax._base.errors import InputError, describe_failure
from pll_jax._base.files import read_json
from pll_jax._base.identity import digest
from pll_jax.networks.bert import Bert
from pll_jax.networks.dinov2 import Dinov2

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
TEXT_SETTINGS = "sentence_bert_config.json"

# Other values would need layers that the networks lack.
_FIXED_SETTINGS = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "use_swiglu_ffn": False,
    "is_decoder": False,
}


def read_network(folder: Path) -> Dinov2 | Bert:
    """Refuses a folder that lacks a file, or holds another architecture."""
    _require_files(folder, CONFIG, WEIGHTS)
    config = read_json(folder / CONFIG)
    architecture = config.get("model_type")
    if architecture not in ("dinov2", "bert"):
        raise InputError(
            f"{folder} holds a model of type {architecture!r}. An encoder must be 'dinov2', for "
            "images, or 'bert', for text."
        )
    for name, value in _FIXED_SETTINGS.items():
        if config.get(name, value) != value:
            raise InputError(
                f"{folder / CONFIG} sets {name} to {config[name]!r}. Choose a model with {value!r}."
            )
    if architecture == "bert":
        _require_files(folder, TOKENIZER)
    try:
        return Bert.from_config(config) if architecture == "bert" else Dinov2.from_config(config)
    except KeyError as error:
        raise InputError(f"{folder / CONFIG} lacks {error}. Download it again.") from error


def read_params(folder: Path, network: Dinov2 | Bert) -> Any:
    try:
        tensors = safetensors.numpy.load_file(folder / WEIGHTS)
        params = network.read_params({k: np.asarray(v, np.float32) for k, v in tensors.items()})
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not the bare model that {CONFIG} describes "
            f"({describe_failure(error)}). Download it again."
        ) from error
    return jax.device_put(params)


def read_tokenizer(folder: Path, network: Bert) -> tokenizers.Tokenizer:
    """It does not pad, and it truncates where sentence-transformers does."""
    settings = read_json(folder / TEXT_SETTINGS) if (folder / TEXT_SETTINGS).exists() else {}
    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"{folder / TOKENIZER} is damaged: {error}. Download it again.") from error
    tokenizer.no_padding()
    most_tokens = settings.get("max_seq_length") or network.most_tokens
    tokenizer.enable_truncation(min(most_tokens, network.most_tokens))
    return tokenizer


def folder_digest(folder: Path) -> str:
    """Of every file that the features depend on."""
    sums = {}
    for name in CONFIG, WEIGHTS, TOKENIZER, TEXT_SETTINGS:
        if (folder / name).exists():
            with (folder / name).open("rb") as file:
                sums[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest(sums)


def _require_files(folder: Path, *names: str) -> None:
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise InputError(
            f"The encoder's folder {folder} lacks {' and '.join(missing)}. Get what is missing "
            "from the model's page on huggingface.co."
        )
