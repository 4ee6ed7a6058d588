"""A bundle as a teacher: its features and its predictive mean for a frame."""

from typing import NamedTuple

import torch
from torch import Tensor

from bnn_perception.backends.kinds import choose_device
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.model.kinds import make_model
from bnn_perception.ood.detector import IgnoreMask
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
        self._model = make_model(bundle, steering=True, calibration=None, ignore=IgnoreMask()).to(choose_device(device))
        self._networks = self._model.draw(0, _SAMPLES)

    @torch.no_grad()
    def __call__(self, rgb: Rgb) -> Answer:
        frames = torch.from_numpy(rgb.copy())[None].to(self._model.device)
        outputs, risk = self._model.outputs(frames, self._networks), self.manifest.risk
        probabilities = steering = None
        if outputs.segmentation:
            probabilities = torch.from_numpy(mean_probabilities(outputs.segmentation, risk.temperature if risk else 1))
        if outputs.steering is not None:
            mean, noise, epistemic = regression_measures(*outputs.steering[0])
            steering = float(mean), float(noise + epistemic)
        assert outputs.features is not None
        return Answer(outputs.features[0, -self.manifest.trunk.channels[-1] :].cpu(), probabilities, steering)
