"""A pretrained model's folder, laid out as on huggingface.co."""

import dataclasses
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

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

_SHARDS = "model.safetensors.index.json"
_MODULES, _POOLING = "modules.json", "1_Pooling/config.json"
_PROMPTS, _TOKENIZER_SETTINGS = "config_sentence_transformers.json", "tokenizer_config.json"
_PREPROCESSOR = "preprocessor_config.json"
# The files that each recipe heeds. A change that alters any feature takes a new number, and the old
# ones stay for the stored models that name them. The encoders that we know by name need no more.
_FIRST = (CONFIG, WEIGHTS, TOKENIZER, TEXT_SETTINGS)
RECIPES = {
    1: _FIRST,
    2: (*_FIRST, _SHARDS, _MODULES, _POOLING, _PROMPTS, _TOKENIZER_SETTINGS, _PREPROCESSOR),
}

# Other values would need layers that the networks lack.
_FIXED_SETTINGS = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "use_swiglu_ffn": False,
    "is_decoder": False,
}
_POOLINGS = ("mean", "cls", "max", "mean_sqrt_len")
_OLD_NAMES = {"gamma": "weight", "beta": "bias"}  # Of a layer norm's tensors.


class TextRecipe(NamedTuple):
    """What sentence-transformers does before and after the network."""

    pooling: str = "mean"
    normalize: bool = True
    prompt: str = ""
    lower_case: bool = False


class ImageRecipe(NamedTuple):
    """What transformers does before the network. DINOv2 was published with the defaults."""

    side: int = 224
    before_crop: int | None = 256  # The shorter side. None: the whole image is made square.
    resample: int = 3  # Pillow's number for bicubic.
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    deviation: tuple[float, ...] = (0.229, 0.224, 0.225)

    def normalized(self, pixels: jax.Array) -> jax.Array:
        """From values in [0, 1]."""
        return (pixels - np.array(self.mean, "f4")) / np.array(self.deviation, "f4")


@dataclasses.dataclass(frozen=True)
class Folder:
    """Each reader refuses what it cannot follow."""

    path: Path
    recipe: int = max(RECIPES)

    def network(self) -> Dinov2 | Bert:
        self._require_files(CONFIG, *self._weight_files())
        config = self._settings(CONFIG)
        architecture = config.get("model_type")
        if architecture not in ("dinov2", "bert"):
            raise InputError(
                f"{self.path} holds a model of type {architecture!r}. An encoder must be 'dinov2', "
                "for images, or 'bert', for text."
            )
        for name, value in _FIXED_SETTINGS.items():
            self._require(CONFIG, config.get(name, value) == value, f"{name} {config.get(name)!r}")
        if architecture == "bert":
            self._require_files(TOKENIZER)
        try:
            return (Bert if architecture == "bert" else Dinov2).from_config(config)
        except KeyError as error:
            raise InputError(f"{self.path / CONFIG} lacks {error}. Download it again.") from error

    def params(self) -> Any:
        network, tensors = self.network(), dict[str, np.ndarray]()
        for file in (self.path / name for name in self._weight_files()):
            try:
                tensors |= safetensors.numpy.load_file(file)
            except (safetensors.SafetensorError, OSError) as error:
                problem = describe_failure(error)
                raise InputError(f"{file} is damaged ({problem}). Download it again.") from error
        try:
            params = network.read_params({_bare(k): v.astype("f4") for k, v in tensors.items()})
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"The weights in {self.path} are not those of the model that {CONFIG} describes "
                f"({describe_failure(error)})."
            ) from error
        return jax.device_put(params)

    def tokenizer(self, limit: float) -> tokenizers.Tokenizer:
        """It does not pad, and it truncates where sentence-transformers does, or at the `limit`."""
        try:
            tokenizer = tokenizers.Tokenizer.from_file(str(file := self.path / TOKENIZER))
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"{file} is damaged: {error}. Download it again.") from error
        tokenizer.no_padding()
        most = self._settings(CONFIG)["max_position_embeddings"]
        wanted = self._settings(TEXT_SETTINGS).get("max_seq_length")
        wanted = wanted or self._settings(_TOKENIZER_SETTINGS).get("model_max_length") or most
        tokenizer.enable_truncation(int(min(wanted, most, limit)))
        return tokenizer

    def text_recipe(self) -> TextRecipe:
        modules = self._settings(_MODULES)
        steps = [module["type"].rpartition(".")[2] for module in modules]
        for step in steps:
            self._require(_MODULES, step in ("Transformer", "Pooling", "Normalize"), f"a {step}")
        if steps:
            self._require_files(_POOLING)
        pooling, prompts = self._settings(_POOLING), self._settings(_PROMPTS)
        # Older releases have a switch for each mode, such as pooling_mode_cls_token.
        switched = [
            re.sub("^pooling_mode_|_tokens?$", "", k) for k in pooling if pooling[k] is True
        ]
        modes = pooling.get("pooling_mode") or [m for m in switched if m != "include_prompt"]
        mode = "+".join(np.atleast_1d(modes or "mean"))
        self._require(_POOLING, mode in _POOLINGS, f"the pooling {mode}")
        prompt = (prompts.get("prompts") or {}).get(prompts.get("default_prompt_name"), "")
        is_pooled = not prompt or pooling.get("include_prompt", True)
        self._require(_POOLING, is_pooled, "a prompt that is left out of the pooling")
        lower_case = self.recipe > 1 and self._settings(TEXT_SETTINGS).get("do_lower_case", False)
        return TextRecipe(mode, "Normalize" in steps or not steps, prompt, lower_case)

    def image_recipe(self) -> ImageRecipe:
        if not (config := self._settings(_PREPROCESSOR)):
            return ImageRecipe()
        self._require(_PREPROCESSOR, config.get("do_resize", True), "images of any size")
        size, crop = (_sides(config.get(name, 224)) for name in ("size", "crop_size"))
        shorter = size.get("shortest_edge")
        is_cropped = config.get("do_center_crop", True)
        side = min((crop if is_cropped else size).values(), default=0)
        is_centre = is_cropped and shorter and {*crop.values()} == {side} and side <= shorter
        is_whole = size == {"height": side, "width": side}
        self._require(_PREPROCESSOR, is_centre or is_whole, f"the size {size} with the crop {crop}")
        scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", 1) else 1)
        spread: Any = (0, 1)
        if config.get("do_normalize", True):
            self._require(_PREPROCESSOR, {"image_mean", "image_std"} <= {*config}, "no image_mean")
            spread = config["image_mean"], config["image_std"]
        mean, deviation = (tuple(np.broadcast_to(values, 3) / scale) for values in spread)
        return ImageRecipe(side, shorter, config.get("resample", 3), mean, deviation)

    def digest(self) -> str:
        """Of every file that the features depend on."""
        sums = {}
        for name in dict.fromkeys((*RECIPES[self.recipe], *self._weight_files())):
            if (self.path / name).exists():
                with (self.path / name).open("rb") as file:
                    sums[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digest(sums)

    def _weight_files(self) -> list[str]:
        shards = {} if (self.path / WEIGHTS).exists() else self._settings(_SHARDS)
        return sorted(set(shards.get("weight_map", {}).values())) or [WEIGHTS]

    def _settings(self, name: str) -> Any:
        is_heeded = name in RECIPES[self.recipe] and (self.path / name).exists()
        return (
            read_json(self.path / name, kind=list if name == _MODULES else dict)
            if is_heeded
            else {}
        )

    def _require(self, name: str, is_met: Any, what: str) -> None:
        if not is_met:
            raise InputError(
                f"{self.path / name} has {what}, which pll-jax cannot follow. Choose another "
                "encoder, or compute the features yourself and give them as columns."
            )

    def _require_files(self, *names: str) -> None:
        if missing := [name for name in names if not (self.path / name).is_file()]:
            raise InputError(
                f"The encoder's folder {self.path} lacks {' and '.join(missing)}. Get what is "
                "missing from the model's page on huggingface.co."
            )


def _bare(name: str) -> str:
    """A tensor's name in the bare model. One that was saved with a head has a prefix."""
    layer, _, part = re.sub(r"^(bert|dinov2)\.", "", name).rpartition(".")
    return f"{layer}.{_OLD_NAMES.get(part, part)}"


def _sides(size: Any) -> dict[str, int]:
    """Older configs have one number."""
    return (
        {k: v for k, v in size.items() if v} if isinstance(size, dict) else {"shortest_edge": size}
    )
