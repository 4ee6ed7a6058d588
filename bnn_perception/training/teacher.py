"""A bundle as a teacher: its features and its predictive mean for a frame."""

from typing import NamedTuple

import torch
from torch import Tensor

from bnn_perception.inference.perception import Perception
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.sources.images import Rgb
from bnn_perception.tasks.reduction import mean_probabilities
from bnn_perception.uncertainty.regression import regression_measures

_SAMPLES = 16


class Answer(NamedTuple):
    features: Tensor
    """`channels x rows x columns`, of the layer that novelty is measured on."""
    probabilities: Tensor | None
    """`classes x h x w`."""
    steering: tuple[float, float] | None
    """The mean angle and its total variance."""


class Teacher:
    def __init__(self, bundle: AnyBundle, device: str) -> None:
        self.manifest = bundle.manifest
        self._perception = Perception(bundle, device=device, precision="float32", backend="torch", samples=_SAMPLES)

    def __call__(self, rgb: Rgb) -> Answer:
        inputs, samples = self._perception.sample(rgb)
        probabilities = steering = None
        if logits := samples.get("segmentation"):
            probabilities = torch.from_numpy(mean_probabilities(logits, self.manifest.valid_risk.temperature))
        if angles := samples.get("steering"):
            mean, noise, epistemic = regression_measures(angles.means[0], angles.variances[0])
            steering = float(mean), float(noise + epistemic)
        return Answer(inputs["features"][0, -self.manifest.trunk.channels[-1] :].cpu(), probabilities, steering)
