"""A user's file as ``fit`` and ``evaluate`` both see it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

from pll_jax._base.errors import InputError
from pll_jax._base.identity import digest
from pll_jax._base.text import counted, listed
from pll_jax._base.validation import as_groups
from pll_jax.data.dataset import Dataset
from pll_jax.features.inputs import Inputs
from pll_jax.features.task import Task, task_of
from pll_jax.fitting.options import Options
from pll_jax.fitting.user_rows import USUAL_FOLDS, options_for
from pll_jax.methods._shared.definition import MethodLike
from pll_jax.methods.registry import lookup
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.files import Rows, read_file
from pll_jax.reading.layout import Layout
from pll_jax.reading.survey import survey

_USUAL_BUDGET = 6  # Of a single method: as many settings as any built-in grid has.


@dataclasses.dataclass(frozen=True, eq=False)
class FileData:
    examples: TrainingExamples
    inputs: Inputs
    facts: dict[str, Any]  # What ``pll-jax inspect`` shows.
    encoder: str | None  # As the user gave it.

    @classmethod
    def read(
        cls,
        path: Rows,
        layout: Layout,
        encoder: str | None,
        methods: Sequence[MethodLike],
    ) -> Self:
        chosen = layout.encoder_for(encoder, methods)
        examples = read_file(path, layout, pretrained=chosen != "none")
        if not examples.has_features:
            return cls(examples, Inputs(None, {}), survey(examples), encoder)
        inputs = Inputs.fit(examples.features, examples.raw_columns, chosen)
        if (rows := int((~examples.candidates.all(axis=1)).sum())) < 2:
            raise InputError(
                f"{examples.path} has {counted(rows, 'row')} whose candidates rule out a class. A "
                "fit needs at least 2, so add more labelled rows."
            )
        facts = survey(examples)
        if inputs.encoders:
            facts["reading"]["encoder"] = listed({e.name: 0 for e in inputs.encoders.values()})
        return cls(examples, dataclasses.replace(inputs, source=examples.source), facts, encoder)

    def options(self, given: Options) -> Options:
        """A single method searches its own grid too. An ensemble has a budget of its own."""
        if not lookup(given.method).portfolio:
            budget = _USUAL_BUDGET if given.budget is given.grid is None else given.budget
            folds = USUAL_FOLDS if given.folds is None else given.folds
            given = dataclasses.replace(given, budget=budget, folds=folds)
        return options_for(self.inputs, given)

    def encoded(self, *, progress: bool) -> Dataset:
        """The rows as numbers, without any true labels."""
        examples = self.examples
        return Dataset(
            self.inputs.apply(examples.features, progress=progress),
            examples.candidates,
            class_names=examples.class_names,
            groups=examples.groups,
            allow_missing=True,
            name=examples.path.stem,
            annotations=examples.annotations,
        )

    @functools.cached_property
    def task(self) -> Task:
        """Known before any encoder has run, like `digests`."""
        if self._has_plain_features:
            return task_of(self.encoded(progress=False))
        shape, classes = (self.inputs.width,), len(self.examples.class_names)
        return Task(input_shape=shape, num_classes=classes, allow_missing=True)

    @property
    def column_names(self) -> list[str]:
        return list(getattr(self.examples.features, "columns", []))

    def digests(self) -> dict[str, str]:
        """Of the rows, and of how they were read."""
        examples, inputs = self.examples, self.inputs
        if self._has_plain_features:
            features = [self.encoded(progress=False).features]
        else:
            features = inputs.contents(examples.features)
        groups = examples.groups
        data = digest(
            *features,
            examples.candidates,
            None if groups is None else as_groups(groups, len(groups)),
            examples.labels,
            [examples.class_names, examples.row_ids, self.column_names],
            *(examples.annotations.contents() if examples.annotations else ()),
        )
        test = (examples.test.features, examples.test.labels) if examples.test else ()
        columns = digest(inputs.columns and vars(inputs.columns), examples.source, *test)
        return {"data": data, "columns": columns}

    @property
    def _has_plain_features(self) -> bool:
        return self.examples.has_features and not self.inputs.encoders
