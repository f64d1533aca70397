"""The training loop that every method runs under."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pll_jax.data.preprocessing import Scaler
from pll_jax.errors import DivergenceError
from pll_jax.training.checkpoints import Checkpoints, Snapshot
from pll_jax.training.epoch import Schedule, compile_epoch, compile_init, compile_next_phase
from pll_jax.training.members import Job, prepare, stack, unstack
from pll_jax.training.parallel import Devices
from pll_jax.training.progress import Progress
from pll_jax.training.protocol import Method, Rows, State, Task

CHECKPOINT_SECONDS = 15.0


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Trained:
    state: State
    rows: Rows
    scaler: Scaler
    history: dict[str, np.ndarray]  # The mean of each logged term in each epoch.
    seconds: float  # Its share of the time in the loop, compilation and earlier starts included.


def train(
    method: Method,
    task: Task,
    features: np.ndarray,
    jobs: Sequence[Job],
    *,
    length: int | None = None,
    checkpoint_dir: Path | None = None,
    devices: int | None = None,
    progress: str | None = None,
) -> list[Trained]:
    """Trains jobs together, in one compiled program. They must agree in `static_part`.

    Args:
        method: The functions to run.
        task: What the features are.
        features: The rows that the jobs index.
        jobs: The models to train.
        length: The rows in an epoch; by default those of the largest job. Calls with the same
            length and number of jobs share a program.
        checkpoint_dir: Where to keep checkpoints. Training goes on from the latest one there.
        devices: The most devices to share each batch; all local ones by default.
        progress: The title of the progress display; None for no display.
    """
    length = length or max(len(job.row_ids) for job in jobs)
    schedule = Schedule.plan(jobs[0].config, length)
    placement = Devices.for_batch(schedule.batch_size, devices)
    group = prepare(jobs, task, features, length=length)
    started = time.monotonic()

    with Checkpoints(checkpoint_dir) as checkpoints:
        first = stack(list(map(compile_init(method), group.members, group.summaries)))
        last = checkpoints.restore(first) or Snapshot(epoch=0, carry=first, history={}, seconds=0.0)
        started -= last.seconds
        history = last.history
        carry, *data = placement.replicate((last.carry, stack(group.members), group.features))
        turning_point = schedule.epochs_in_first_phase(method)

        with Progress(progress, done=last.epoch, total=schedule.epochs) as display:
            for epoch in range(last.epoch + 1, schedule.epochs + 1):
                if epoch == turning_point + 1:
                    carry = compile_next_phase(method, placement)(carry, *data)
                run_epoch = compile_epoch(method, schedule, placement, int(epoch > turning_point))
                carry, *report = run_epoch(carry, *data, placement.replicate(np.int32(epoch - 1)))
                info, finite = placement.fetch(report)
                _require_finite(info, finite, epoch, checkpoints)
                history = _extended(history, info)
                display.advance({name: float(value.mean()) for name, value in info.items()})
                seconds = time.monotonic() - started
                if epoch in (1, schedule.epochs) or seconds - last.seconds > CHECKPOINT_SECONDS:
                    last = Snapshot(
                        epoch=epoch, carry=placement.fetch(carry), history=history, seconds=seconds
                    )
                    checkpoints.save(last)

    return [
        Trained(
            **unstack(last.carry, index),
            scaler=scaler,
            history=unstack(last.history, index),
            seconds=last.seconds / len(jobs),
        )
        for index, scaler in enumerate(group.scalers)
    ]


def _extended(history: dict[str, np.ndarray], info: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Appends an epoch's means to tables of shape ``[members, epochs]``."""
    means = {name: steps.mean(axis=1, keepdims=True, dtype=float) for name, steps in info.items()}
    return {name: np.hstack([history[name], means[name]]) for name in history} or means


def _require_finite(
    info: dict[str, np.ndarray], state_is_finite: np.ndarray, epoch: int, checkpoints: Checkpoints
) -> None:
    broken = {name: ~np.isfinite(steps).all(axis=0) for name, steps in info.items()}
    first_steps = {name: int(steps.argmax()) for name, steps in broken.items() if steps.any()}
    if first_steps:
        # One bad update spoils every term of the next step, and one bad term spoils the total.
        step = min(first_steps.values())
        terms = [name for name in first_steps if first_steps[name] == step and name != "loss"]
        cause = f"{', '.join(terms or ['loss'])} became non-finite in step {step + 1} of"
    elif not state_is_finite.all():
        cause = "the weights became non-finite in"
    else:
        return
    raise DivergenceError(
        f"Training stopped: {cause} epoch {epoch}. Try a lower learning_rate or a lower weight "
        f"for that term. {checkpoints.describe_latest()}".strip()
    )
