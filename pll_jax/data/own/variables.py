"""Reads the named arrays of a .mat or .npz file, known by their names, shapes and contents."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax.data.dataset import Dataset
from pll_jax.data.limits import require_few_classes
from pll_jax.data.own.label_sets import positions_of, read_label_sets
from pll_jax.data.own.layout import Layout
from pll_jax.data.own.reading import Examples, Reading
from pll_jax.data.readers.mat import Variables
from pll_jax.data.text import counted, listed, words
from pll_jax.data.validation import as_candidates, as_features, as_numbers
from pll_jax.errors import InputError, name_rows

# These match a variable's name in lower case, less its punctuation and the word for its split.
_FEATURES = re.compile(r"p?(data|xs?|features?|feats?|fea|inputs?|images?|imgs?)")
_CANDIDATES = re.compile(r".*(partial|cand).*|p(target|labels?|y|l)|yp|s")
_LABELS = re.compile(r".*(target|label|true|truth).*|ys?|gt|gnd|class")
_CLASS_NAMES = re.compile(r"classes|(class|label|target)names?")
_IDS = re.compile(r"ids?|names?|filenames?")
_FOLDS = re.compile(r"|.*(idx|inds?|index|indices|folds?|splits?|cv)\d*")
_SPLITS = {
    "test": {"test", "testing", "te", "tst"},
    "validation": {"val", "valid", "validation"},
    "unlabelled": {"u", "unlabeled", "unlabelled"},
    "train": {"train", "training", "tr", "trn"},
}


@dataclasses.dataclass(frozen=True, eq=False)
class _Variable:
    name: str
    value: np.ndarray

    @functools.cached_property
    def split(self) -> str:
        own = set(self._words)
        return next((split for split, marks in _SPLITS.items() if own & marks), "train")

    def is_named(self, pattern: re.Pattern[str]) -> bool:
        field = self._words[-len(self._split_words(self.name.rpartition(".")[2])) :]
        marks = set().union(*_SPLITS.values())
        return bool(pattern.fullmatch("".join(word for word in field if word not in marks)))

    @property
    def is_text(self) -> bool:
        return self.value.dtype.kind == "U"

    @property
    def is_vector(self) -> bool:
        return self.value.size == max(self.value.shape, default=1)

    @functools.cached_property
    def is_binary_matrix(self) -> bool:
        if self.value.ndim != 2 or self.is_vector or self.is_text:
            return False
        return any(((self.value == 1) | (self.value == off)).all() for off in (0, -1))

    @functools.cached_property
    def _words(self) -> list[str]:
        return self._split_words(self.name)

    @staticmethod
    def _split_words(name: str) -> list[str]:
        return words(re.sub(r"(?i)(train(ing)?|test(ing)?)", r"_\1_", name))


def read_variables(path: Path, variables: Variables, layout: Layout) -> Reading:
    try:
        return _Reader(path, variables, layout).training_rows()
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error


def read_new_arrays(
    path: Path, variables: Variables, layout: Layout, shape: tuple[int, ...], classes: int | None
) -> Examples:
    """The test rows if there are any, else the others. A number of `classes` adds candidates."""
    try:
        return _Reader(path, variables, layout).new_rows(shape, classes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


class _Reader:
    def __init__(self, path: Path, variables: Variables, layout: Layout) -> None:
        self.path, self.layout, self.notes = path, layout, list[str]()
        self.holdings = f"It holds: {listed(map(_shown, variables.items()), 30) or 'nothing'}."
        self.free = [
            _Variable(name, _dense(name, value))
            for name, value in variables.items()
            if value is not None and 0 not in value.shape and name not in layout.ignore_columns
        ]
        self.unused = [name for name in variables if name not in layout.ignore_columns]
        self.given = {
            option: self._named(name)
            for option, name in {
                "features": next(iter(layout.feature_columns), None),
                "candidates": layout.candidates_column,
                "labels": layout.label_column,
                "ids": layout.id_column,
                "groups": layout.group_column,
            }.items()
            if name
        }

    def training_rows(self) -> Reading:
        source = self.given.get("features") or self._features("train")
        if source is None:
            raise InputError(f"found no features; --feature_columns names them. {self.holdings}")
        features = self._oriented(source)
        holder = self.given.get("candidates") or self._candidates(source, len(features))
        truth = self.given.get("labels")
        if holder is None:
            holder, truth = truth or self._labels(source.split, len(features), None), None
        if holder is None:
            raise InputError(f"found no labels; --candidates_column names them. {self.holdings}")
        mask, names = self._mask(holder, source, len(features))
        truth = truth or self._labels(source.split, len(features), mask)
        labels = self._indices(truth, source, mask.shape, names, mask) if truth else None
        test = self._test_split(features, mask, names)
        ids, groups = self._vector("ids", len(mask)), self._vector("groups", len(mask))
        found_in = {
            "candidates": f"variable {holder.name}",
            "features": f"variable {source.name}, {' x '.join(map(str, features.shape))}",
            "true labels": f"variable {truth.name}, for scoring only" if truth else "none",
        }
        if extra := self._features("unlabelled"):
            added = _like(extra, features.shape[1:])
            found_in["unlabelled"] = f"variable {extra.name}"
            features, mask = (
                np.concatenate([features, added]),
                np.pad(mask, ((0, len(added)), (0, 0))),
            )
            own = [f"{extra.name}-{number + 1}" for number in range(len(added))]
            ids, groups = ids and ids + own, groups and groups + own
            if labels is not None:
                self.notes.append("No accuracy is scored: the unlabelled rows have no true labels.")
            labels = None
        names = self._class_names(names)
        if self.unused:
            self.notes.append(f"Variables not used: {listed(self.unused)}.")
        return Reading(
            path=self.path,
            features=self._checked(features),
            candidates=mask | (unlabelled := mask.sum(axis=1) == 0)[:, None],
            unlabelled=unlabelled,
            class_names=names,
            labels=labels,
            groups=None if groups is None else np.array(groups),
            test=test,
            ids=ids,
            notes=self.notes,
            roles=found_in,
            source={},
        )

    def new_rows(self, shape: tuple[int, ...], classes: int | None) -> Examples:
        source = self.given.get("features") or self._features("test") or self._features("train")
        source = source or self._take(next(iter(self.free), None) if len(self.free) == 1 else None)
        if source is None:
            raise InputError(f"found no features; --feature_columns names them. {self.holdings}")
        features, mask = _like(source, shape), None
        self.notes.append(f"The features are the variable {source.name}.")
        if classes is not None:
            holder = self.given.get("candidates") or self._candidates(source, len(features))
            if holder is None:
                raise InputError(f"found no candidates for {source.name}. {self.holdings}")
            mask = as_candidates(_rows_first(holder, source, len(features)), len(features), classes)
        ids = self._vector("ids", len(features), source.split)
        return Examples(
            features=self._checked(features), ids=ids, candidates=mask, notes=self.notes
        )

    def _named(self, name: str) -> _Variable | None:
        matches = [one for one in self.free if name in (one.name, one.name.rpartition(".")[2])]
        if len(matches) != 1:
            raise InputError(f"there is not one array named {name!r}. {self.holdings}")
        return self._take(matches[0])

    def _take(self, variable: _Variable | None) -> _Variable | None:
        if variable:
            self.free.remove(variable)
            self.unused.remove(variable.name)
        return variable

    def _one_of(self, what: str, option: str, *choices: Sequence[_Variable]) -> _Variable | None:
        """The variable of the first choice that has any."""
        found = next(filter(None, choices), [])
        if len(found) > 1:
            names = listed(variable.name for variable in found)
            raise InputError(f"the {what} could be any of {names}. Choose with --{option}.")
        return self._take(found[0] if found else None)

    def _of(self, split: str) -> list[_Variable]:
        return [one for one in self.free if one.split == split and not one.is_named(_FOLDS)]

    def _features(self, split: str) -> _Variable | None:
        numeric = [one for one in self._of(split) if not one.is_text]
        named = [one for one in numeric if one.is_named(_FEATURES)]
        others = [
            one
            for one in numeric
            if not (one.is_vector or one.is_named(_CANDIDATES) or one.is_named(_LABELS))
        ]
        real = [one for one in others if not one.is_binary_matrix]
        # Label matrices come in pairs of one size, which 0/1 features are unlikely to share.
        sizes = [one.value.size for one in numeric]
        lone = [one for one in others if sizes.count(one.value.size) == 1]
        return self._one_of("features", "feature_columns", named, real, lone)

    def _oriented(self, source: _Variable) -> np.ndarray:
        """Examples are on the first axis, unless only the last fits the labels."""
        value = source.value[:, None] if source.value.ndim == 1 else source.value
        rivals = [*self._of(source.split), *filter(None, self.given.values())]
        lengths = {
            max(one.value.shape, default=1)
            for one in rivals
            if one is not source
            and (one.is_binary_matrix or one.is_named(_CANDIDATES) or one.is_named(_LABELS))
            and not one.is_named(_CLASS_NAMES)
        }
        shapes = {n for one in rivals if one.is_binary_matrix for n in one.value.shape}
        if value.ndim and len(value) not in lengths | shapes and value.shape[-1] in lengths:
            return np.moveaxis(value, -1, 0)
        return np.atleast_2d(value)

    def _candidates(self, source: _Variable, rows: int) -> _Variable | None:
        own = self._of(source.split)
        named = [one for one in own if one.is_named(_CANDIDATES) and one.value.size > 1]
        fitting = [one for one in own if one.is_binary_matrix and rows in one.value.shape]
        counts = {one: _rows_first(one, source, rows).sum(axis=1) for one in fitting}
        ambiguous = [one for one in fitting if counts[one].max() > 1]
        whole = [one for one in ambiguous if counts[one].min() > 0]
        choices = [one for one in named if one in fitting], named, whole, ambiguous
        return self._one_of("candidates", "candidates_column", *choices)

    def _labels(self, split: str, rows: int, mask: np.ndarray | None) -> _Variable | None:
        own = [one for one in self._of(split) if rows in one.value.shape]
        own = [one for one in own if one.is_vector or one.is_binary_matrix]
        named = [one for one in own if one.is_named(_LABELS) and not one.is_named(_CLASS_NAMES)]
        agreeing = [one for one in own if _agreement(one, rows, mask) >= 0.9]
        both = [one for one in named if one in agreeing]
        return self._one_of("true labels", "label_column", both[:1], named, agreeing[:1])

    def _mask(
        self, holder: _Variable, source: _Variable, rows: int
    ) -> tuple[np.ndarray, list[str]]:
        if not holder.is_vector:
            mask = _rows_first(holder, source, rows)
            require_few_classes(holder.name, *mask.shape)
            return as_candidates(mask, rows), [str(index) for index in range(mask.shape[1])]
        cells = _texts(holder, rows)
        sets = read_label_sets(cells, self.layout, lambda row: f"{holder.name}, row {row + 1}")
        self.notes += sets.notes
        return sets.mask, sets.class_names

    def _indices(
        self,
        truth: _Variable,
        source: _Variable,
        shape: tuple[int, ...],
        names: list[str],
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        rows, classes = shape
        if not truth.is_vector:
            target = _rows_first(truth, source, rows)
            if target.shape[1] != classes:
                raise InputError(f"{truth.name} has {target.shape[1]} classes, not {classes}.")
            if bad := np.flatnonzero(target.sum(axis=1) != 1).tolist():
                raise InputError(
                    f"{truth.name} does not mark exactly one class in {name_rows(bad)}."
                )
            return target.argmax(axis=1)
        cells = _texts(truth, rows)
        if names != [str(index) for index in range(classes)]:
            readings = [positions_of(cells, names)]
        else:  # The numbers of a mask's columns, from 0 or from 1; or their names.
            bases = (1, 0) if self.path.suffix.lower() == ".mat" else (0, 1)
            numberings = [[str(base + index) for index in range(classes)] for base in bases]
            readings = [positions_of(cells, one) for one in (*numberings, self._class_names(names))]
        readings = [labels for labels in readings if labels.min() >= 0]
        if not readings:
            raise InputError(f"{truth.name} holds values that are none of the {classes} classes.")
        return max(
            readings, key=lambda labels: 0 if mask is None else mask[range(rows), labels].sum()
        )

    def _test_split(
        self, training: np.ndarray, mask: np.ndarray, names: list[str]
    ) -> Dataset | None:
        if (source := self._features("test")) is None:
            return None
        features = _like(source, training.shape[1:])
        holder = self._candidates(source, len(features))
        truth = self._labels("test", len(features), None)
        if not (holder or truth):
            self.unused.append(source.name)
            return None
        shape = len(features), mask.shape[1]
        return Dataset(
            features,
            _rows_first(holder, source, len(features)) if holder else None,
            labels=self._indices(truth, source, shape, names) if truth else None,
            class_names=names,
            allow_missing=True,
        )

    def _class_names(self, names: list[str]) -> list[str]:
        for one in self.free:
            is_fitting = one.is_named(_CLASS_NAMES) and one.value.size == len(names)
            if is_fitting and names == [str(index) for index in range(len(names))]:
                given = _texts(one, len(names))
                if len(set(given)) == len(given):
                    self.unused = [name for name in self.unused if name != one.name]
                    return given
        return names

    def _vector(self, role: str, rows: int, split: str = "train") -> list[str] | None:
        variable = self.given.get(role)
        if variable is None and role == "ids":
            fitting = [v for v in self._of(split) if v.is_named(_IDS) and v.value.size == rows]
            variable = self._take(next(iter(fitting), None))
        return _texts(variable, rows) if variable else None

    def _checked(self, features: np.ndarray) -> np.ndarray:
        features = as_features(features, allow_missing=True)
        if gaps := int(np.isnan(features).sum()):
            self.notes.append(
                f"{counted(gaps, 'missing feature value')} (NaN). Each gets its column's median "
                "in the training rows."
            )
        return features


def _dense(name: str, value: Any) -> np.ndarray:
    if value.dtype.kind in "US":
        return np.char.strip(value.astype(str))
    return as_numbers(value, name) if value.dtype.kind in "biuf" else value.astype(str)


def _shown(item: tuple[str, Any]) -> str:
    name, value = item
    if value is None:
        return f"{name} (objects, which are not read)"
    return name if np.prod(value.shape) == 1 else f"{name} ({' x '.join(map(str, value.shape))})"


def _like(variable: _Variable, shape: tuple[int, ...]) -> np.ndarray:
    """Its examples, which must have this shape, on the first axis."""
    value = np.atleast_2d(variable.value)
    for option in (value, np.moveaxis(value, -1, 0)):
        if option.shape[1:] == shape:
            return option
    expected = ", ".join(map(str, shape))
    raise InputError(f"{variable.name} has shape {value.shape}, not (rows, {expected}).")


def _rows_first(variable: _Variable, source: _Variable, rows: int) -> np.ndarray:
    """A square matrix counts as classes by examples, which is the convention."""
    matrix = variable.value
    if matrix.ndim != 2 or rows not in matrix.shape:
        raise InputError(
            f"{variable.name} has shape {matrix.shape}, but {source.name} has {rows} rows."
        )
    matrix = matrix == 1 if variable.is_binary_matrix else matrix
    return matrix.T if matrix.shape[1] == rows else matrix


def _texts(variable: _Variable, rows: int) -> list[str]:
    if variable.value.size != rows or not variable.is_vector:
        raise InputError(
            f"{variable.name} has shape {variable.value.shape}, but there are {rows} rows."
        )
    return [
        str(value).removesuffix("" if variable.is_text else ".0") for value in variable.value.flat
    ]


def _agreement(variable: _Variable, rows: int, mask: np.ndarray | None) -> float:
    """The share of rows in which the variable, read as true labels, names a candidate."""
    value = variable.value
    if variable.is_binary_matrix:
        target = _rows_first(variable, variable, rows)
        if (target.sum(axis=1) != 1).any() or (mask is not None and mask.shape != target.shape):
            return 0
        return 1 if mask is None else float(mask[target].mean())
    if (
        mask is None
        or variable.is_text
        or (value != np.round(value)).any()
        or not np.ptp(value * 1)
    ):
        return 0
    readings = [value.ravel().astype(int) - base for base in (0, 1)]
    fitting = [one for one in readings if one.min() >= 0 and one.max() < mask.shape[1]]
    return max((float(mask[range(rows), labels].mean()) for labels in fitting), default=0)
