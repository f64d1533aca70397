"""The training loop that every method runs under."""

import logging
import time
from collections.abc import Iterable, Sequence

import jax
import numpy as np

from pll_jax._base.identity import digest
from pll_jax._base.interrupts import postponed_termination
from pll_jax._base.progress import Progress
from pll_jax._base.threads import end_if_abandoned
from pll_jax.training import hosts
from pll_jax.training.checkpoints import Checkpoints, Snapshot
from pll_jax.training.config import identifying
from pll_jax.training.feed import Segment, epochs_of_segments
from pll_jax.training.job_data import JobData, load_job, stack, unstack
from pll_jax.training.learner import Fitted, Job, Run
from pll_jax.training.parallel import Devices
from pll_jax.training.programs import compile_init, compile_next_phase, compile_steps
from pll_jax.training.protocol import Carry, TrainingFunctions, model_part
from pll_jax.training.schedule import Schedule, rounded_up
from pll_jax.training.term_log import TermLog

CHECKPOINT_SECONDS = 15.0

_log = logging.getLogger(__name__)


def train(method: TrainingFunctions, run: Run, jobs: Sequence[Job]) -> list[Fitted]:
    """Trains jobs together, stacked on a first axis in one compiled program."""
    training = _Training(method, run, jobs)
    with (
        postponed_termination(run.checkpoint_dir is not None) as termination,
        Checkpoints(run.checkpoint_dir, run.migrate_checkpoint) as checkpoints,
    ):
        done = training.start(checkpoints)
        epochs = epochs_of_segments(training.data, training.schedule, training.devices, done=done)
        with Progress(run.title, done=done, total=training.schedule.epochs) as display:
            log = TermLog(training.saved.history, training.devices, display, checkpoints)
            for epoch, segments in enumerate(epochs, start=done + 1):
                training.run_epoch(epoch, segments, log)
                training.notify_observers(epoch, log)
                is_due, must_end = training.is_checkpoint_due(epoch), termination.is_set()
                if training.spans_hosts:
                    log.catch_up()  # Hosts exchange one thing at a time.
                    is_due, must_end = hosts.on_any_host(is_due, must_end)
                if is_due or must_end:
                    training.save(epoch, log, checkpoints)
                if must_end:
                    _log.warning("Asked to end. %s", checkpoints.describe_latest())
                    if training.spans_hosts:
                        hosts.wait_for_all()  # The first to end would take the leader with it.
                    termination.set()
                    break
    return _fitted(training.saved, training.data)


class _Training:
    """Jobs in training: their data, their carry on the devices, and their last saved snapshot."""

    def __init__(self, method: TrainingFunctions, run: Run, jobs: Sequence[Job]) -> None:
        self.method, self.task, self.jobs = method, run.task, jobs
        length = run.length or max(len(job.row_ids) for job in jobs)
        self.schedule = Schedule.plan(jobs[0].config, length)
        batch_size = self.schedule.batch_size
        self.devices = Devices.plan(jobs=len(jobs), batch_size=batch_size, limit=run.devices)
        self.data = [load_job(job, run.task, run.features, length=length) for job in jobs]
        self.spans_hosts = self.devices.count > 1 and hosts.are_several()
        if self.spans_hosts:
            arrays = jax.tree.leaves([(data.inputs, data.summary) for data in self.data])
            settings = [identifying(job.config) for job in jobs]
            hosts.require_same("data or settings", digest(settings, *map(np.asarray, arrays)))
        self.started = time.monotonic()
        first = stack([compile_init(method)(data.inputs, data.summary) for data in self.data])
        self.saved = Snapshot(epoch=0, carry=first, history={}, seconds=0.0)

    def start(self, checkpoints: Checkpoints) -> int:
        """Puts the latest checkpoint, or the first carry, on the devices. Returns its epoch."""
        self.saved = checkpoints.restore(self.saved.carry) or self.saved
        self.started -= self.saved.seconds
        inputs, length = stack([data.inputs for data in self.data]), self.schedule.length
        if not self.method.init_rows:  # Then only the evidence ties a program to the data's length.
            filling = (0, 0), (0, rounded_up(length) - length), (0, 0)
            inputs = inputs._replace(evidence=np.pad(inputs.evidence, filling))
        self.carry, self.inputs = self.devices.put_jobs((self.saved.carry, inputs))
        return self.saved.epoch

    def run_epoch(self, epoch: int, segments: Iterable[Segment], log: TermLog) -> None:
        method, devices, phase = self.method, self.devices, self._phase_of(epoch)
        if phase > self._phase_of(epoch - 1):
            self.carry = devices.put_jobs(_next_phase(method, devices.fetch(self.carry), self.data))
        run_steps = compile_steps(method, self.task, self.schedule.total_steps, devices, phase)
        for segment in segments:
            end_if_abandoned()
            self.carry, info = run_steps(self.carry, self.inputs, segment)
            log.add(info)
        log.end_epoch(epoch)

    def notify_observers(self, epoch: int, log: TermLog) -> None:
        if any(job.observer for job in self.jobs):
            snapshot = self._snapshot(epoch, log)
            for job, fitted in zip(self.jobs, _fitted(snapshot, self.data), strict=True):
                if job.observer:
                    job.observer(epoch, fitted)
            self.started = time.monotonic() - snapshot.seconds  # Their time is not training's.

    def is_checkpoint_due(self, epoch: int) -> bool:
        unsaved_seconds = time.monotonic() - self.started - self.saved.seconds
        return epoch in (1, self.schedule.epochs) or unsaved_seconds > CHECKPOINT_SECONDS

    def save(self, epoch: int, log: TermLog, checkpoints: Checkpoints) -> None:
        self.saved = self._snapshot(epoch, log)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(self.saved.carry)):
            raise log.divergence("the weights became non-finite in", epoch)
        checkpoints.save(self.saved)

    def _phase_of(self, epoch: int) -> int:
        epochs = self.schedule.epochs
        in_first_phase = min(round(self.method.first_phase * epochs), epochs - 1)
        return int(self.method.next_phase is not None and epoch > in_first_phase)

    def _snapshot(self, epoch: int, log: TermLog) -> Snapshot:
        log.catch_up()
        carry, seconds = self.devices.fetch(self.carry), time.monotonic() - self.started
        return Snapshot(epoch=epoch, carry=carry, history=log.history, seconds=seconds)


def _fitted(snapshot: Snapshot, jobs: Sequence[JobData]) -> list[Fitted]:
    return [
        Fitted(
            state=unstack(model_part(snapshot.carry["state"]), index),
            rows=unstack(snapshot.carry["rows"], index),
            scaler=data.scaler,
            history={name: means[index].copy() for name, means in snapshot.history.items()},
            seconds=snapshot.seconds / len(jobs),
        )
        for index, data in enumerate(jobs)
    ]


def _next_phase(method: TrainingFunctions, carry: Carry, jobs: Sequence[JobData]) -> Carry:
    """For one job after another, since `Method.next_phase` takes all rows at once."""
    results = []
    for index, data in enumerate(jobs):
        positions, num_rows = np.arange(len(data.inputs.evidence)), len(data.row_ids)
        inputs = data.read(positions % num_rows), positions < num_rows
        results.append(compile_next_phase(method)(unstack(carry, index), *inputs))
    return stack(results)
