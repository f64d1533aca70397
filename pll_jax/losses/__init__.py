"""Partial-label losses as pure functions on arrays.

Logits go in, with classes on the last axis and any leading axes; one value per example comes out.
`candidates` is a boolean or 0/1 mask, and a row without a candidate counts as unlabelled: as if it
had them all. A soft mask such as ``[0.9, 0.1, 0]`` is each label's likelihood. CC, RC, PRODEN and
the posteriors weigh by it, and the other losses keep the labels with half of the largest or more.
16-bit floats are computed in float32, and a non-candidate's logit may be minus infinity. Every
function works under `jit`, `vmap` and `grad`.
"""

from pll_jax.losses._adversarial import (
    clip_weights,
    wasserstein_critic_loss,
    wasserstein_generator_loss,
)
from pll_jax.losses._baselines import (
    cavl_confidences,
    cavl_loss,
    cc_loss,
    idgp_loss,
    lws_confidences,
    lws_loss,
    proden_loss,
    rc_loss,
)
from pll_jax.losses._candidates import (
    candidate_posterior,
    conformal_target,
    consistency_loss,
    non_candidate_loss,
    refined_error_loss,
    set_loss,
)
from pll_jax.losses._contrastive import class_positives, contrastive_loss, dirk_positives
from pll_jax.losses._evidence import candidate_evidence, evidence_loss, evidence_posterior
from pll_jax.losses._identifiability import variance_ratio_regularizer
from pll_jax.losses._label_noise import (
    add_label_noise,
    auxiliary_classification_loss,
    denoised_classification_loss,
    denoised_target,
    generation_loss,
    noise_evidence,
    remove_label_noise,
)
from pll_jax.losses._refinement import (
    alim_confidences,
    dirk_confidences,
    pico_confidences,
    purified_candidates,
)
from pll_jax.losses._variational import (
    bernoulli_reconstruction_loss,
    class_prior_kl,
    gaussian_kl,
    gaussian_reconstruction_loss,
    mixture_kl,
)

__all__ = [
    "add_label_noise",
    "alim_confidences",
    "auxiliary_classification_loss",
    "bernoulli_reconstruction_loss",
    "candidate_evidence",
    "candidate_posterior",
    "cavl_confidences",
    "cavl_loss",
    "cc_loss",
    "class_positives",
    "class_prior_kl",
    "clip_weights",
    "conformal_target",
    "consistency_loss",
    "contrastive_loss",
    "denoised_classification_loss",
    "denoised_target",
    "dirk_confidences",
    "dirk_positives",
    "evidence_loss",
    "evidence_posterior",
    "gaussian_kl",
    "gaussian_reconstruction_loss",
    "generation_loss",
    "idgp_loss",
    "lws_confidences",
    "lws_loss",
    "mixture_kl",
    "noise_evidence",
    "non_candidate_loss",
    "pico_confidences",
    "proden_loss",
    "purified_candidates",
    "rc_loss",
    "refined_error_loss",
    "remove_label_noise",
    "set_loss",
    "variance_ratio_regularizer",
    "wasserstein_critic_loss",
    "wasserstein_generator_loss",
]
