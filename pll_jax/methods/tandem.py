"""`patch_kernel` narrows the candidate sets, a CNN learns from what is left, and both vote.

The kernel machine is better at disambiguating, and the network at generalising from clear labels.
"""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jax import Array

from pll_jax._base.evidence import evidence_of
from pll_jax.features.task import Task, require_images
from pll_jax.methods import cc, patch_kernel
from pll_jax.methods._shared import backbone, classifier
from pll_jax.methods._shared.definition import MethodDefinition, always
from pll_jax.methods._shared.steps import adjusted, from_file
from pll_jax.training import hosts
from pll_jax.training.checkpoints import read_if_whole, write_arrays
from pll_jax.training.config import setting
from pll_jax.training.learner import Fitted, Job, Run
from pll_jax.training.method import Method
from pll_jax.training.programs import run_in_chunks
from pll_jax.training.protocol import Context, State
from pll_jax.training.solver import Solver


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(cc.Config, patch_kernel.Config):
    margin: float = 1.0
    kernel_share: float = setting(0.7, below=1)


DEFAULTS = Config(
    backbone="conv",
    backbone_widths=(16, 32, 64, 64),
    backbone_strides=(1, 2, 2, 1),
    hidden=(),
    shift=1,
    averaging=0.999,
    min_epochs=16,
    min_steps=1000,
    batch_size=128,
    learning_rate=4e-3,
    weight_decay=0.1,
    l2_penalty=0.0,
    input_noise=0.0,
    input_dropout=0.1,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Tandem:
    """A learner of two stages. A model's state is the student's, plus ``"teacher"``."""

    context: Context
    teacher: Solver
    student: Method

    def check(self, candidates: np.ndarray) -> tuple[str, ...]:
        return self.teacher.check(candidates)

    def learn(self, run: Run, jobs: Sequence[Job]) -> Iterator[Fitted]:
        taught = [self._teach(run, job, at) for at, job in enumerate(jobs)]
        narrowed = [
            dataclasses.replace(
                job,
                evidence=evidence_of(stage["narrowed"]),
                observer=job.observer and functools.partial(_observe, job.observer, stage),
            )
            for job, stage in zip(jobs, taught, strict=True)
        ]
        for stage, student in zip(taught, self.student.learn(run, narrowed), strict=True):
            yield _joined(stage, student)

    def _teach(self, run: Run, job: Job, number: int) -> State:
        """The first stage. Its result lies beside the student's checkpoints, for a later start."""
        path = run.checkpoint_dir and run.checkpoint_dir / f"kernel-{number}.npz"
        if path and (stage := read_if_whole(path)):
            return stage
        started = time.monotonic()
        (teacher,) = self.teacher.learn(run.titled("kernel"), [job])
        images = run.features[job.row_ids]
        scores = run_in_chunks(self.teacher.logits, teacher.state, teacher.scaler, images)
        mask = hosts.leaders_array(narrow(scores, job.evidence, self.context.config.margin))
        stage = {"teacher": teacher.state, "narrowed": mask, "seconds": time.monotonic() - started}
        if path:
            write_arrays(path, stage)
        return stage

    def bytes_in_parallel(self, run: Run, job: Job) -> int:
        """Each teacher may keep all its training rows."""
        return 4 * len(job.row_ids) * (run.task.num_features + run.task.num_classes)

    def logits(self, state: State, images: Array) -> Array:
        context, share = self.context, self.context.config.kernel_share
        taught = adjusted(self.teacher.logits(state["teacher"], images), state, context)
        return share * taught + (1 - share) * self.student.logits(state, images)


def _joined(stage: State, student: Fitted) -> Fitted:
    state, seconds = student.state | {"teacher": stage["teacher"]}, float(stage["seconds"])
    return dataclasses.replace(student, state=state, seconds=seconds + student.seconds)


def _observe(observer: Callable[..., object], stage: State, epoch: int, student: Fitted) -> None:
    observer(epoch, _joined(stage, student))


def build(config: Config, task: Task) -> Tandem:
    require_images(task, "tandem")
    # A faulty backbone must fail now, and not after the minutes that the teacher takes.
    context = Context(config=config, task=task, total_steps=1)
    backbone.state_shapes(np.zeros((2, *task.input_shape), np.float32), context)
    return Tandem(context, patch_kernel.build(config, task), from_file("cc")(config, task))


def narrow(logits: np.ndarray, evidence: np.ndarray, margin: float) -> np.ndarray:
    """The labels whose log-posterior is within `margin` of the best one's."""
    joint = logits + evidence
    return joint >= joint.max(axis=1, keepdims=True) - margin


_REVISION = patch_kernel.DEFINITION.revision + cc.DEFINITION.revision - 1  # It rises with either.
DEFINITION = MethodDefinition(
    "tandem",
    build,
    config=DEFAULTS,
    conv_recipe=classifier.CONV_RECIPE | {"hidden_dropout": 0.1, "patch_side": 5},
    keeps_rows=always,
    revision=_REVISION,
)
