"""What the PyTorch baselines share: the loop, the dense network and the optimisers' set-up."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pll_jax.training.schedule import Schedule

Predictor = Callable[[Tensor], Tensor]
# `torch.compile`, or a function that changes nothing.
Compiler = Callable[[Any], Any]


def dense(inputs: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    nn.init.normal_(layer.weight, std=inputs**-0.5)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


def mlp(widths: Sequence[int], dropout: Sequence[float] = ()) -> nn.Sequential:
    layers: list[nn.Module] = []
    for layer, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        layers += [nn.Dropout(dropout[layer])] if dropout else []
        layers += [dense(inputs, outputs), nn.LeakyReLU(inplace=not dropout)]
    return nn.Sequential(*layers[:-1])


def batches(
    rows: int, schedule: Schedule, learning_rate: float, *optimizers: torch.optim.Optimizer
) -> Iterator[tuple[Tensor, float]]:
    """Each step's row numbers and progress. It sets the cosine rate and clears the gradients."""
    filled = torch.arange(schedule.steps_per_epoch * schedule.batch_size) % rows
    epochs = (torch.randperm(rows)[filled] for _ in range(schedule.epochs))
    for step, ids in enumerate(ids for order in epochs for ids in order.split(schedule.batch_size)):
        progress = step / schedule.total_steps
        for optimizer in optimizers:
            optimizer.zero_grad()
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * (1 + math.cos(math.pi * progress)) / 2
        yield ids, progress


def decay_groups(module: nn.Module, decay: float, *, within: str = "") -> list[dict[str, Any]]:
    """Parameter groups in which only weight matrices decay."""
    groups: dict[bool, list[Tensor]] = {True: [], False: []}
    for name, value in module.named_parameters():
        groups[name.startswith(within) and name.endswith("weight") and value.ndim > 1].append(value)
    return [{"params": own, "weight_decay": decay * decays} for decays, own in groups.items()]


def among(logits: Tensor, candidates: Tensor) -> Tensor:
    return logits.masked_fill(~candidates, -math.inf).softmax(-1)
