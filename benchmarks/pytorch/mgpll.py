"""MGPLL's stable objective in PyTorch, term for term as in `pll_jax.methods.mgpll`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.common import Compiler, Predictor, among, batches, decay_groups, dense, mlp
from pll_jax.training.schedule import Schedule


class MGPLL(nn.Module):
    def __init__(self, config: Any, x: Tensor, s: Tensor) -> None:
        super().__init__()
        features, classes, width = x.shape[1], s.shape[1], config.width
        sources, low, high = classes + config.epsilon_size, x.amin(0), x.amax(0)
        self.config, self.prior = config, (s / s.sum(1, keepdim=True)).mean(0)
        self.center, self.radius = (high + low) / 2, torch.where(high > low, (high - low) / 2, 1)
        self.predictor = mlp([features, *config.predictor_hidden, classes])
        self.noise_generator = mlp([sources, width, width, width, classes])
        self.feature_generator = nn.Sequential(dense(sources, width), nn.LeakyReLU(inplace=True))
        for _ in range(3):
            norm = nn.BatchNorm1d(width, track_running_stats=False)
            self.feature_generator.extend([dense(width, width, bias=False), norm, nn.LeakyReLU()])
        self.feature_generator.extend([dense(width, features), nn.Tanh()])

    def noise_logits(self, z: Tensor, epsilon: Tensor) -> Tensor:
        return self.noise_generator(torch.cat([z, epsilon], 1)) - 2

    def generate(self, z: Tensor, epsilon: Tensor) -> Tensor:
        return self.feature_generator(torch.cat([z, epsilon], 1))


def fit(x: Tensor, s: Tensor, config: Any, schedule: Schedule, compiler: Compiler) -> Predictor:
    model, classes = MGPLL(config, x, s), torch.eye(s.shape[1])
    critics = nn.ModuleList(mlp([data.shape[1], config.width, config.width, 1]) for data in (s, x))
    own, judges = list(model.parameters()), list(critics.parameters())
    groups = decay_groups(model, config.weight_decay, within="predictor")
    optimizers = [torch.optim.RMSprop(side, alpha=0.9, foreach=True) for side in (judges, groups)]
    in_range, sets, mean_target = (x - model.center) / model.radius, s.float(), model.prior.clone()
    fake_sets, critic_loss, generator_loss = map(compiler, (_fake_sets, _critic_loss, _own_loss))
    _clip(judges, config.clip)
    for ids, _ in batches(len(x), schedule, config.learning_rate, *optimizers):
        rows, scaled, y = (table.index_select(0, ids) for table in (x, in_range, sets))
        z = classes[torch.multinomial(model.prior, len(ids), replacement=True)]
        epsilon, epsilon_bar = torch.empty(2, len(ids), config.epsilon_size).uniform_(-1, 1)
        fake_y = fake_sets(model, z, epsilon)  # One pass serves both updates.
        critic_loss(model, critics, scaled, y, fake_y.detach(), z, epsilon).backward()
        optimizers[0].step()
        _clip(judges, config.clip)
        inputs = rows, scaled, y, fake_y, z, epsilon, epsilon_bar, mean_target
        loss, target = generator_loss(model, critics, *inputs)
        loss.backward(inputs=own)
        optimizers[1].step()
        mean_target.lerp_(target, 0.01)
    return model.predictor


def _clip(parameters: list[Any], bound: float) -> None:
    with torch.no_grad():
        torch._foreach_clamp_min_(parameters, -bound)
        torch._foreach_clamp_max_(parameters, bound)


def _fake_sets(model: MGPLL, z: Tensor, epsilon: Tensor) -> Tensor:
    return (z + model.noise_logits(z, epsilon).sigmoid()).clamp_max(1)


def _critic_loss(model: MGPLL, critics: Any, *inputs: Tensor) -> Tensor:
    scaled, y, fake_y, z, epsilon = inputs
    with torch.no_grad():
        fake_x = model.generate(z, epsilon)
    pairs = zip(critics, ((y, fake_y), (scaled, fake_x)), strict=True)
    on_sets, on_features = (critic(torch.cat(pair)).view(2, -1).mean(1) for critic, pair in pairs)
    real, fake = on_sets + model.config.alpha * on_features
    return fake - real


def _own_loss(model: MGPLL, critics: Any, *inputs: Tensor) -> tuple[Tensor, Tensor]:
    (x, scaled, y, fake_y, z, epsilon, epsilon_bar, mean_target), config = inputs, model.config
    jitter = (2 * torch.rand_like(x) - 1) * (config.input_noise * 3**0.5)
    fake_x = model.generate(z, epsilon_bar)
    both = torch.cat([x + jitter, model.center + model.radius * fake_x])
    logits, fake_logits = model.predictor(both).chunk(2)
    denoised = (y - model.noise_logits(logits.softmax(1), epsilon).sigmoid()).relu()
    with torch.no_grad():
        boost = config.balance * ((model.prior + 1e-4) / (mean_target + 1e-4)).log()
        target = among(logits + boost + (denoised + 1e-3).log(), y > 0)
    noise_fit = functional.binary_cross_entropy_with_logits(
        model.noise_logits(target, epsilon), (y - target).relu(), reduction="sum"
    )
    loss = (
        functional.cross_entropy(logits, target)
        + noise_fit / len(x)
        - critics[0](fake_y).mean()
        - config.alpha * critics[1](fake_x).mean()
        + config.beta * functional.mse_loss(model.generate(denoised, epsilon_bar), scaled)
        + config.gamma * functional.cross_entropy(fake_logits, z)
    )
    return loss, target.mean(0)
