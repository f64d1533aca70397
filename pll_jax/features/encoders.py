"""Pretrained encoders, which turn images and free text into features."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError, require_choice
from pll_jax._base.files import cache_dir
from pll_jax._base.identity import digest
from pll_jax._base.progress import Progress
from pll_jax.features.encoder_folders import RECIPES, Folder
from pll_jax.features.feature_cache import FeatureCache
from pll_jax.features.image_encoding import Images
from pll_jax.features.published_encoders import DEFAULTS, PUBLISHED, Kind, fetch
from pll_jax.features.text_encoding import Texts
from pll_jax.networks.dinov2 import Dinov2
from pll_jax.reading.formats.images import FULL_WHITE


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """Which encoder, in plain JSON values: ``Encoder(**vars(encoder))`` restores it."""

    kind: Kind
    name: str  # A model on huggingface.co, or an absolute folder.
    revision: str  # The model's commit, or a digest of the folder's files.
    width: int
    recipe: int = 1  # Which of the folder's files count.
    white: int = FULL_WHITE  # In 16-bit image files.

    def encode(self, items: Any, *, progress: bool) -> np.ndarray:
        """float32 ``[n, width]``, from strings, from paths of images or from an array of images.

        Only what the cache lacks is computed, and only then are the weights loaded.
        """
        self._require_usable()
        inputs = self._inputs(items)
        keys = inputs.digests(progress=progress)
        features = np.empty((len(keys), self.width), np.float32)
        row_of = {key: row for row, key in enumerate(keys)}  # Equal items are encoded once.
        identity = digest(self.kind, self.revision, self.recipe, *{self.white} - {FULL_WHITE})
        with FeatureCache(cache_dir() / "features" / f"{identity}.sqlite") as cache:
            missing = []
            for key, row in row_of.items():
                if (stored := cache.read(key)) is None:
                    missing.append(row)
                else:
                    features[row] = stored
            batches = inputs.encode(missing, self.folder()) if missing else ()
            title = f"Encoding {self.kind}" if progress else None
            with Progress(title, done=0, total=len(missing), unit=inputs.unit) as display:
                for rows, batch in batches:
                    features[rows] = batch
                    cache.write([keys[row] for row in rows], batch)
                    for _ in rows:
                        display.advance({})
        return features[[row_of[key] for key in keys]]

    def digests(self, items: Any) -> list[bytes]:
        """Of each item's content. An image that cannot be read is named here."""
        return self._inputs(items).digests(progress=False)

    def folder(self) -> Folder:
        path = fetch(self.name, self.revision) if self.name in PUBLISHED else Path(self.name)
        return Folder(path, self.recipe)

    def _inputs(self, items: Any) -> Images | Texts:
        return Images(items, self.white) if self.kind == "images" else Texts(items)

    def _require_usable(self) -> None:
        if self.recipe not in RECIPES:
            raise InputError(f"A newer pll-jax set up the encoder {self.name}. Upgrade pll-jax.")
        folder = Path(self.name)
        if self.name not in PUBLISHED and self.folder().digest() != self.revision:
            raise InputError(
                f"The encoder in {folder} {'has changed' if folder.is_dir() else 'is gone'} since "
                "it was chosen. Put the same files back there, or fit again."
            )


def choose_encoder(choice: str, kind: Kind) -> Encoder | None:
    """The encoder that ``--encoder=auto|none|NAME|FOLDER`` means for one kind of input.

    A table may have both kinds, so a choice of the other kind leaves this one its default.
    """
    if choice == "none":
        return None
    chosen = named_encoder(DEFAULTS[kind] if choice == "auto" else choice, "auto", "none")
    return chosen if chosen.kind == kind else _published(DEFAULTS[kind])


def named_encoder(choice: str, *other_choices: str) -> Encoder:
    """By its name, with or without the publisher's, or by its folder."""
    name = {name.partition("/")[2]: name for name in PUBLISHED}.get(choice, choice)
    if not (choice and (folder := Path(choice).expanduser()).is_dir()):
        choices = [*other_choices, *PUBLISHED]
        require_choice("encoder", name, choices, "the folder of a DINOv2 or BERT model")
    return _published(name) if name in PUBLISHED else _in_folder(Folder(folder.resolve()))


def _published(name: str) -> Encoder:
    model = PUBLISHED[name]
    return Encoder(kind=model.kind, name=name, revision=model.commit, width=model.width)


def _in_folder(folder: Folder) -> Encoder:
    network = folder.network()
    has_images = isinstance(network, Dinov2)
    (folder.image_recipe if has_images else folder.text_recipe)()  # It may refuse the folder.
    return Encoder(
        kind="images" if has_images else "text",
        name=str(folder.path),
        revision=folder.digest(),
        recipe=folder.recipe,
        width=2 * network.width if has_images else network.width,
    )
