"""Reads a .mat or .npz file. An array's role is inferred from its name, shape and contents."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.limits import require_few_classes
from pll_jax._base.text import counted, folded, listed, numbered, squeezed
from pll_jax._base.validation import as_candidates, as_features
from pll_jax.data.dataset import Dataset
from pll_jax.reading.class_columns import as_sets
from pll_jax.reading.examples import Examples, TrainingExamples
from pll_jax.reading.formats.mat import Variables
from pll_jax.reading.label_sets import (
    LabelSets,
    labels_in,
    over_classes,
    positions_of,
    read_label_sets,
)
from pll_jax.reading.layout import Layout, Names
from pll_jax.reading.named_array import NamedArray, dense, described
from pll_jax.reading.vote_file import VoteFile
from pll_jax.reading.votes import VoteCells, Votes

# Names are matched in lower case, without punctuation and without words such as train or test.
_FEATURES = re.compile(r"p?(data|xs?|features?|feats?|fea|inputs?|images?|imgs?)")
_CANDIDATES = re.compile(r".*(partial|cand).*|p(target|labels?|y|l)|yp|s")
_LABELS = re.compile(r".*(target|label|true|truth).*|ys?|gt|gnd|class")
_CLASS_NAMES = re.compile(r"classes|(class|label|target)names?")
_IDS = re.compile(r"ids?|names?|filenames?")
_FOLDS = re.compile(r"|.*(idx|inds?|index|indices|folds?|splits?|cv)\d*")
_SET = re.compile(r'\||^\[".*", "', re.MULTILINE)
_GAPS = {"nan", "-1", ""}  # Among true labels, unless a class has that name.


class ArrayFile:
    """Gives each array a role. Its errors leave it to the caller to name the file."""

    def __init__(self, path: Path, variables: Variables, layout: Layout) -> None:
        self.path, self.layout, self.notes = path, layout, list[str]()
        self.is_matlab = path.suffix.lower() == ".mat"
        if layout.annotator_columns or layout.text_columns:
            raise InputError(
                "--annotator_columns and --text_columns are for tables. Give votes with --votes."
            )
        contents = listed((described(name, value) for name, value in variables.items()), 30)
        self.contents = f"It holds: {contents or 'nothing'}."
        self.unassigned = [
            NamedArray(name, dense(name, value))
            for name, value in variables.items()
            if value is not None and 0 not in value.shape and name not in layout.ignore_columns
        ]
        self.unused = [name for name in variables if name not in layout.ignore_columns]
        options = {
            "features": layout.feature_columns,
            "candidates": layout.candidates_column,
            "labels": layout.label_column,
            "ids": layout.id_column,
            "groups": layout.group_column,
        }
        self.given = {role: self._named(name) for role, name in options.items() if name}

    def training_rows(self, vote_file: VoteFile | None = None) -> TrainingExamples:
        if not (features := self.given.get("features") or self._features("train")):
            raise self._not_found("features", "feature_columns")
        features = self._oriented(features)
        candidates = self.given.get("candidates") or self._candidates(features)
        truth = self.given.get("labels")
        # True labels stand in for absent candidates, but never for candidates that are unreadable.
        is_unreadable = any(_CANDIDATES.fullmatch(squeezed(name)) for name in self.unused)
        if candidates is None and not vote_file and not is_unreadable:
            candidates, truth = truth or self._labels(features, None), None
        if candidates is None and not vote_file:
            raise self._not_found("candidates", "candidates_column")
        mask, names = self._mask(candidates, features) if candidates else (None, [])
        truth = truth or self._labels(features, mask)
        values, rows, votes = features.value, len(features.value), None
        extra = self._features("unlabelled")
        added = extra.examples_like(values.shape[1:]).value if extra else values[:0]
        added_ids = [f"{extra.name}-{at + 1}" for at in range(len(added))] if extra else []
        ids, groups = self._ids(rows, "train"), None
        ids, origin = ids and ids + added_ids, f"variable {candidates and candidates.name}"
        if vote_file:
            cells = vote_file.joined({"id": ids} if ids else {}, rows + len(added), self.notes)
            names = names or self._classes_without_candidates(features, truth, cells)
            votes, origin = self._votes(cells, names, mask), f"the votes in {cells.origin}"
            if candidates:
                self.notes.append(
                    f"The votes replace the candidates in {candidates.name}, where a row has any."
                )
                votes = votes if mask is None else votes.filled_with(mask)
            mask = votes.sets.mask[:rows, : len(names)]
        assert mask is not None
        labels = self._true_labels(truth, features, names, mask) if truth else None
        test = self._test_split(values.shape[1:], names)
        if group_array := self.given.get("groups"):
            groups = group_array.cell_texts(rows) + added_ids
        roles = {
            "candidates": origin,
            "features": f"variable {features.name}, {' x '.join(map(str, values.shape))}",
            "true labels": f"variable {truth.name}, for scoring only" if truth else "none",
        }
        if extra:
            roles["unlabelled"] = f"variable {extra.name}"
            values, mask = np.concatenate([values, added]), np.pad(mask, ((0, len(added)), (0, 0)))
            labels = None if labels is None else np.append(labels, np.full(len(added), -1))
        names = self._class_names(names)
        if votes:
            mask, names = votes.sets.mask, names + votes.sets.class_names[len(names) :]
            test = test and with_classes(test, names)
        if self.unused:
            self.notes.append(f"Variables not used: {listed(self.unused)}.")
        return TrainingExamples(
            path=self.path,
            features=self._checked(values),
            candidates=mask | (unlabelled := mask.sum(axis=1) == 0)[:, None],
            unlabelled=unlabelled,
            class_names=names,
            labels=labels,
            annotations=votes.annotations if votes else None,
            groups=None if groups is None else np.array(groups),
            test=test,
            ids=ids,
            notes=self.notes,
            roles=roles,
            source={},
        )

    def new_rows(self, shape: tuple[int, ...] | None, classes: Sequence[str] | None) -> Examples:
        """The test rows if there are any, else the others. With `classes`, candidates are read.

        Without a `shape`, they are images of any size.
        """
        features = self.given.get("features") or self._features("test") or self._features("train")
        features = features or self._take(self.unassigned[0] if len(self.unassigned) == 1 else None)
        if features is None:
            raise self._not_found("features", "feature_columns")
        if shape is None:
            features = features.images_of_any_size(is_matlab=self.is_matlab)
        else:
            features = features.examples_like(shape)
        rows, mask = len(features.value), None
        self.notes.append(f"The features are the variable {features.name}.")
        if classes is not None:
            if not (candidates := self.given.get("candidates") or self._candidates(features)):
                raise InputError(f"found no candidates for {features.name}. {self.contents}")
            if candidates.is_vector:
                sets = self._label_sets(candidates, rows, classes)
                own = sets.class_names  # As in training, class_names may replace these numbers.
                spelling = own if self._class_names(own) == [*classes] else classes
                mask = over_classes(sets, spelling, candidates.place)
            else:
                mask = as_candidates(self._mask(candidates, features)[0], rows, len(classes))
        ids, values = self._ids(rows, features.split), self._checked(features.value)
        return Examples(features=values, ids=ids, candidates=mask, notes=self.notes)

    def _not_found(self, what: str, option: str) -> InputError:
        return InputError(f"found no {what}; --{option} names them. {self.contents}")

    def _named(self, option: Names) -> NamedArray | None:
        name = option if isinstance(option, str) else ",".join(option)
        matches = [array for array in self.unassigned if name in (array.name, array.field)]
        if len(matches) != 1:
            raise InputError(f"there is not one array named {name!r}. {self.contents}")
        return self._take(matches[0])

    def _take(self, array: NamedArray | None) -> NamedArray | None:
        if array:
            self.unassigned.remove(array)
            self.unused.remove(array.name)
        return array

    def _choose(self, what: str, option: str, *choices: Sequence[NamedArray]) -> NamedArray | None:
        """Takes the array of the first list that is not empty. Several there are an error."""
        found = next(filter(None, choices), [])
        if len(found) > 1:
            names = listed(array.name for array in found)
            raise InputError(f"the {what} could be any of {names}. Choose with --{option}.")
        return self._take(found[0] if found else None)

    def _in_split(self, split: str) -> list[NamedArray]:
        arrays = [array for array in self.unassigned if array.split == split]
        return [array for array in arrays if not array.is_named(_FOLDS)]

    def _features(self, split: str) -> NamedArray | None:
        numeric = [array for array in self._in_split(split) if not array.is_text]
        named = [array for array in numeric if array.is_named(_FEATURES)]
        matrices = [array for array in numeric if not array.is_vector]
        others = [array for array in matrices if not array.is_named(_CANDIDATES, _LABELS)]
        real = [array for array in others if not array.is_binary_matrix]
        # Label matrices come in pairs of one size, which 0/1 features are unlikely to share.
        sizes = [array.value.size for array in numeric]
        lone = [array for array in others if sizes.count(array.value.size) == 1]
        return self._choose("features", "feature_columns", named, real, lone)

    def _oriented(self, features: NamedArray) -> NamedArray:
        """Puts the examples on the first axis, if only the last axis fits the labels."""
        value = features.value[:, None] if features.value.ndim == 1 else features.value
        others = [*self._in_split(features.split), *filter(None, self.given.values())]
        lengths = {
            max(array.value.shape, default=1)
            for array in others
            if array is not features
            and (array.is_binary_matrix or array.is_named(_CANDIDATES, _LABELS))
            and not array.is_named(_CLASS_NAMES)
        }
        shapes = {n for array in others if array.is_binary_matrix for n in array.value.shape}
        if value.ndim and len(value) not in lengths | shapes and value.shape[-1] in lengths:
            value = np.moveaxis(value, -1, 0)
        return NamedArray(features.name, np.atleast_2d(value))

    def _candidates(self, features: NamedArray) -> NamedArray | None:
        arrays, rows = self._in_split(features.split), len(features.value)
        named = [array for array in arrays if array.is_named(_CANDIDATES) and array.value.size > 1]
        masks = [array for array in arrays if array.is_binary_matrix and rows in array.value.shape]
        counts = {array: array.rows_first(features).sum(axis=1) for array in masks}
        ambiguous = [array for array in masks if counts[array].max() > 1]
        complete = [array for array in ambiguous if counts[array].min() > 0]
        texts = [array for array in arrays if array.is_text and array.value.size == rows]
        sets = [array for array in texts if _SET.search("\n".join(array.value.flat))]
        choices = [array for array in named if array in masks], named, complete, ambiguous, sets
        return self._choose("candidates", "candidates_column", *choices)

    def _labels(self, features: NamedArray, mask: np.ndarray | None) -> NamedArray | None:
        arrays, rows = self._in_split(features.split), len(features.value)
        arrays = [array for array in arrays if rows in array.value.shape]
        arrays = [array for array in arrays if array.is_vector or array.is_binary_matrix]
        named = [array for array in arrays if array.is_named(_LABELS)]
        named = [array for array in named if not array.is_named(_CLASS_NAMES)]
        agreeing = [array for array in arrays if array.agreement(features, mask) >= 0.9]
        both = [array for array in named if array in agreeing]
        return self._choose("true labels", "label_column", both[:1], named, agreeing[:1])

    def _mask(self, candidates: NamedArray, features: NamedArray) -> tuple[np.ndarray, list[str]]:
        if candidates.is_vector:
            sets = self._label_sets(candidates, len(features.value))
            return sets.mask, sets.class_names
        mask = candidates.rows_first(features)
        require_few_classes(candidates.name, *mask.shape)
        are_weights = not candidates.is_text and mask.min() >= 0
        if are_weights and np.allclose(mask.sum(axis=1), 1, atol=0.025):
            mask, _, _, notes, _ = as_sets(mask * 1.0, [])
            self.notes += notes
        return as_candidates(mask, len(mask)), numbered(mask.shape[1])

    def _label_sets(self, array: NamedArray, rows: int, known: Sequence[str] = ()) -> LabelSets:
        sets = read_label_sets(array.cell_texts(rows), self.layout, array.place, known)
        self.notes += sets.notes
        return sets

    def _classes_without_candidates(
        self, features: NamedArray, truth: NamedArray | None, cells: VoteCells
    ) -> list[str]:
        if named := [array for array in self.unassigned if array.is_named(_CLASS_NAMES)]:
            return numbered(named[0].value.size)
        if truth and not truth.is_vector:
            return numbered(truth.rows_first(features).shape[1])
        names = cells.read(self.layout).sets.class_names
        true = sorted(set(truth.cell_texts(len(features.value))) - _GAPS) if truth else []
        unvoted = [n for n, at in zip(true, positions_of(true, names), strict=True) if at < 0]
        return names + unvoted if len(unvoted) < len(true) else names

    def _votes(self, cells: VoteCells, names: list[str], mask: np.ndarray | None) -> Votes:
        voted = labels_in(list(set(cells.cells)))

        def fit(spelling: list[str]) -> tuple[int, int]:
            known = len(voted & set(map(folded, spelling)))
            if mask is None:
                return known, 0
            labels = positions_of(cells.cells, spelling)
            is_usable = (labels >= 0) & (cells.rows < len(mask))
            return known, mask[cells.rows[is_usable], labels[is_usable]].sum()

        spellings = [self._class_names(names), *self._spellings(names)]
        votes = cells.read(self.layout, max(spellings, key=fit))
        self.notes += votes.sets.notes
        return votes

    def _spellings(self, names: list[str]) -> list[list[str]]:
        """Labels may number a mask's columns from 0 or from 1, or they may name them."""
        if names != numbered(len(names)):
            return [names]
        bases = (1, 0) if self.is_matlab else (0, 1)
        return [*(numbered(len(names), base) for base in bases), self._class_names(names)]

    def _true_labels(
        self, truth: NamedArray, features: NamedArray, names: list[str], mask: np.ndarray
    ) -> np.ndarray | None:
        """A row without a true label gets -1."""
        if truth.is_vector:
            cells = truth.cell_texts(len(mask))
            is_gap = np.isin(cells, list(_GAPS - {*names}))
            if len(names) == 2 and set(cells) == {"-1", "1"} and is_gap.any():
                self.notes.append(f"No accuracy is scored: -1 in {truth.name} may be a class.")
                return None
        else:
            is_gap = truth.rows_first(features).sum(axis=1) == 0
        if is_gap.all():
            self.notes.append(f"No accuracy is scored: {truth.name} is empty.")
            return None
        return self._label_indices(truth, features, names, mask, is_gap)

    def _label_indices(
        self,
        truth: NamedArray,
        features: NamedArray,
        names: list[str],
        mask: np.ndarray | None = None,
        is_gap: np.ndarray | None = None,
    ) -> np.ndarray:
        rows, classes = len(features.value), len(names)
        is_given = np.ones(rows, bool) if is_gap is None else ~is_gap
        if not truth.is_vector:
            target = truth.rows_first(features)
            if target.shape[1] != classes:
                raise InputError(f"{truth.name} has {target.shape[1]} classes, not {classes}.")
            if bad := np.flatnonzero(is_given & (target.sum(axis=1) != 1)).tolist():
                raise InputError(
                    f"{truth.name} does not mark exactly one class in {name_rows(bad)}."
                )
            return np.where(is_given, target.argmax(axis=1), -1)
        cells = truth.cell_texts(rows)
        options = [positions_of(cells, spelling) for spelling in self._spellings(names)]
        if not (valid := [labels for labels in options if labels[is_given].min() >= 0]):
            raise InputError(
                f"{truth.name} holds values that are none of the {classes} classes "
                f"({listed(names)}). If it numbers them, store their names as class_names."
            )
        return max(valid, key=lambda at: 0 if mask is None else mask[is_given, at[is_given]].sum())

    def _test_split(self, shape: tuple[int, ...], names: list[str]) -> Dataset | None:
        if (features := self._features("test")) is None:
            return None
        features = features.examples_like(shape)
        candidates, truth = self._candidates(features), self._labels(features, None)
        if not (candidates or truth):
            self.unused.append(features.name)
            return None
        mask = None
        if candidates and candidates.is_vector:
            sets = self._label_sets(candidates, len(features.value), names)
            mask = over_classes(sets, names, candidates.place)
        elif candidates:
            mask = candidates.rows_first(features)
        labels = self._label_indices(truth, features, names) if truth else None
        return Dataset(features.value, mask, labels=labels, class_names=names, allow_missing=True)

    def _class_names(self, names: list[str]) -> list[str]:
        for array in self.unassigned:
            is_fitting = array.is_named(_CLASS_NAMES) and array.value.size == len(names)
            if is_fitting and names in (numbered(len(names)), numbered(len(names), first=1)):
                given = array.cell_texts(len(names))
                if len(set(given)) == len(given):
                    self.unused = [name for name in self.unused if name != array.name]
                    return given
        return names

    def _ids(self, rows: int, split: str) -> list[str] | None:
        named = (array for array in self._in_split(split) if array.is_named(_IDS))
        fitting = (array for array in named if array.value.size == rows)
        ids = self.given.get("ids") or self._take(next(fitting, None))
        return ids.cell_texts(rows) if ids else None

    def _checked(self, features: np.ndarray) -> np.ndarray:
        features = as_features(features, allow_missing=True)
        if gaps := int(np.isnan(features).sum()):
            self.notes.append(
                f"{counted(gaps, 'missing feature value')} (NaN). Each gets its column's median "
                "in the training rows."
            )
        return features


def with_classes(test: Dataset, names: list[str]) -> Dataset:
    """Votes and corrections may add classes after the file's own."""
    padding = ((0, 0), (0, len(names) - test.num_classes))
    mask = None if test.candidates is None else np.pad(test.candidates, padding)
    return dataclasses.replace(test, candidates=mask, class_names=tuple(names))
