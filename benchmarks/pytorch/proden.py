"""PRODEN in PyTorch, on the batch-norm MLP or the strided CNN."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.common import Compiler, Predictor, among, batches, decay_groups, dense
from pll_jax.training.schedule import Schedule


def fit(x: Tensor, s: Tensor, config: Any, schedule: Schedule, compiler: Compiler) -> Predictor:
    shape = (1, *x.shape[1:]) if config.backbone == "conv" else (x[0].numel(),)
    x, network = x.view(-1, *shape), _network(config, shape, s.shape[1])
    optimizer = torch.optim.SGD(decay_groups(network, config.l2_penalty), momentum=0.9, fused=True)
    confidences, forward = s / s.sum(1, keepdim=True), compiler(_forward)
    for ids, _ in batches(len(x), schedule, config.learning_rate, optimizer):
        inputs = (table.index_select(0, ids) for table in (x, s, confidences))
        loss, updated = forward(network, *inputs)
        loss.backward()
        optimizer.step()
        confidences.index_copy_(0, ids, updated)
    return lambda new: network.eval()(new.view(-1, *shape))


def _forward(network: nn.Module, x: Tensor, s: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    logits = network(x)
    return functional.cross_entropy(logits, target), among(logits.detach(), s)


class _FlattenChannelsLast(nn.Module):
    """Needs no copy, unlike `nn.Flatten`."""

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(0, 2, 3, 1).flatten(1)


def _network(config: Any, shape: tuple[int, ...], classes: int) -> nn.Module:
    network: Any = nn.Sequential()
    inputs = shape[0]
    for width in config.backbone_widths:
        if config.backbone == "conv":
            layer: Any = nn.Conv2d(inputs, width, 3, stride=2, padding=1, bias=False)
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            network.extend([layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
        else:
            layer = dense(inputs, width, bias=False)
            network.extend([layer, nn.BatchNorm1d(width), nn.ReLU(inplace=True)])
        inputs = width
    if config.backbone == "conv":
        network.append(_FlattenChannelsLast()).to(memory_format=torch.channels_last)
        inputs = network.eval()(torch.zeros(1, *shape)).shape[1]
    return network.append(dense(inputs, classes)).train()
