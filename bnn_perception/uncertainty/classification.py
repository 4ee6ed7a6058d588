"""Measures of a sampled classifier (Gal, Uncertainty in Deep Learning, 2016, section 3.3)."""

from typing import NamedTuple

import torch
from torch import Tensor

_TINY = 1e-30


class ClassMeasures(NamedTuple):
    """All are float32. `probabilities` is `classes x ...`; the others have the trailing shape alone."""

    probabilities: Tensor
    entropy: Tensor
    mutual_information: Tensor
    variation_ratio: Tensor


def class_measures(logits: Tensor) -> ClassMeasures:
    """Reduce `samples x classes x ...` logits of any precision. Entropies are in nats.

    p = mean_t softmax(logits_t);  H = -sum p log p;  MI = H - mean_t H_t;
    variation ratio = 1 - votes of the commonest class / T, where a tied sample votes for each of its top classes.
    """
    samples = logits.shape[0]

    def mean(values: Tensor) -> Tensor:
        """ONNX Runtime is slow to sum over a leading axis, and quick at this product."""
        return (values.new_ones(1, samples) @ values.reshape(samples, -1)).reshape(values.shape[1:]) / samples

    logits = logits.float()
    shifted = logits - logits.amax(dim=1, keepdim=True)
    votes = mean((shifted == 0).float())
    shares = shifted.exp()
    total = shares.sum(dim=1, keepdim=True)
    shares *= 1 / total
    probabilities = mean(shares)
    sample_entropy = mean(total[:, 0].log() - shifted.mul_(shares).sum(dim=1))
    # torch.special.entr would do, but on CUDA it is compiled at run time, which needs NVRTC on the vehicle.
    entropy = (-probabilities * probabilities.clamp_min(_TINY).log()).sum(dim=0).clamp_min(0)
    mutual_information = torch.minimum((entropy - sample_entropy).clamp_min(0), entropy)
    return ClassMeasures(probabilities, entropy, mutual_information, 1 - votes.amax(dim=0))
