"""CausalPLL in PyTorch, for images, term for term as in `pll_jax.methods.causalpll`."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.pytorch.common import Compiler, Predictor, among, batches, decay_groups, mlp
from pll_jax.training.schedule import Schedule


class CausalPLL(nn.Module):
    def __init__(self, config: Any, pseudo_inputs: Tensor, classes: int) -> None:
        super().__init__()
        features, z1, z2 = pseudo_inputs.shape[1], config.z1_size, config.z2_size
        rates = [config.input_dropout] + [config.hidden_dropout] * len(config.encoder_1_hidden)
        self.config, self.pseudo_inputs = config, nn.Parameter(pseudo_inputs)
        self.encoder_1 = mlp([features, *config.encoder_1_hidden, 2 * z2], rates)
        self.without_dropout = [part for part in self.encoder_1 if type(part) is not nn.Dropout]
        self.encoder_2 = mlp([z2 + classes, *config.encoder_2_hidden, 2 * z1])
        self.classifier = mlp([z2, *config.classifier_hidden, classes])
        self.decoder = mlp([z1 + classes, *config.decoder_hidden, features])
        self.transition = mlp([features + classes, *config.transition_hidden, classes])

    def infer_z2(self, x: Tensor) -> tuple[Tensor, Tensor]:
        for part in self.without_dropout:
            x = part(x)
        return _gaussian(x)

    def forward(self, x: Tensor, s: Tensor, ramp: Tensor) -> Any:
        config, rows = self.config, len(x)
        mean, log_var = _gaussian(self.encoder_1(x))
        noise = torch.randn(config.num_perturbations, *mean.shape)
        draws = mean + (log_var / 2).exp() * noise
        logits = self.classifier(draws)
        soft = among(logits[0] - torch.empty(s.shape).exponential_().log(), s)
        y = functional.one_hot(soft.argmax(1), s.shape[1]) + soft - soft.detach()
        z1_mean, z1_log_var = _gaussian(self.encoder_2(torch.cat([draws[0], y], 1)))
        z1 = z1_mean + (z1_log_var / 2).exp() * torch.randn_like(z1_mean)
        prior_mean, prior_log_var = self.infer_z2(self.pseudo_inputs)

        distances = (draws[0][:, None] - prior_mean).square() * (-prior_log_var).exp()
        log_prior = (-(distances + prior_log_var).sum(2) / 2).logsumexp(1)
        log_q = -(noise[0].square() + log_var).sum(1) / 2
        log_p, target = logits.log_softmax(2), among(logits.detach().mean(0), s)
        complement = (1 - log_p.exp()).clamp_min(1e-7).log()
        sums = {
            "reconstruction": _bce(self.decoder(torch.cat([z1, y], 1)), x),
            "candidate_reconstruction": _bce(self.transition(torch.cat([x, y], 1)), s.float()),
            "kl_z1": (z1_mean.square() + z1_log_var.expm1() - z1_log_var).sum() / 2,
            "kl_z2": (log_q - log_prior + math.log(len(prior_mean))).sum(),
            "non_candidate": -complement.masked_fill(s, 0).sum() / len(logits),
            "consistency": ramp * (target.xlogy(target) - target * log_p).sum(),
            "variance_ratio": rows * _variance_ratio(prior_log_var, config.num_pairs),
        }
        return sum(getattr(config, f"{name}_weight") * sums[name] for name in sums) / rows


def fit(x: Tensor, s: Tensor, config: Any, schedule: Schedule, compiler: Compiler) -> Predictor:
    x = x.flatten(1)
    model = CausalPLL(config, x[torch.randperm(len(x))[: config.num_components]], s.shape[1])
    optimizer = torch.optim.AdamW(decay_groups(model, config.weight_decay), fused=True)
    objective = compiler(model)
    for ids, progress in batches(len(x), schedule, config.learning_rate, optimizer):
        ramp = torch.tensor(min(progress / config.consistency_ramp, 1.0))
        objective(x.index_select(0, ids), s.index_select(0, ids), ramp).backward()
        optimizer.step()
        model.pseudo_inputs.data.clamp_(0, 1)
    return lambda new: model.classifier(model.infer_z2(new.flatten(1))[0])


def _gaussian(outputs: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_var = outputs.chunk(2, -1)
    return mean, 8 * (log_var / 8).tanh()


def _bce(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="sum")


def _variance_ratio(log_var: Tensor, pairs: int) -> Tensor:
    components, size = log_var.shape
    first = torch.randint(components, (pairs,))
    second = (first + torch.randint(1, components, (pairs,))) % components
    ratios = log_var.index_select(0, first) - log_var.index_select(0, second)
    closeness = (-(ratios[:, :, None] - ratios[:, None]).square()).exp()
    return (closeness.sum() / pairs - size) / (size * (size - 1))
