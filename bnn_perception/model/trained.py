"""A trained bundle as a model: its trunk runs once, and the last layers of its heads are sampled."""

import copy
import dataclasses
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bnn_perception.model.bundle import Bundle
from bnn_perception.model.interface import Inputs, Lap, ModelOutputs
from bnn_perception.model.stored import StoredModel
from bnn_perception.posterior.networks import Networks, drawn_networks


@dataclass(frozen=True)
class DrawnHeads:
    segmentation: list[Networks]
    steering: list[Networks]

    def tensors(self) -> list[Tensor]:
        return [tensor for networks in self.segmentation + self.steering for tensor in networks.tensors()]


class TrainedModel(StoredModel[Bundle]):
    can_be_captured = True

    def __init__(self, bundle: Bundle, *, steering: bool = True, calibration: Path | None = None) -> None:
        super().__init__(bundle, calibration)
        if not steering:
            manifest = self.bundle.manifest.model_copy(update={"steering": None})
            self.bundle = dataclasses.replace(self.bundle, manifest=manifest, steering=None)
        heads = self.bundle.manifest.segmentation, self.bundle.manifest.steering
        self.most_samples = max((head.networks for head in heads if head), default=self.most_samples)

    def to(self, device: torch.device, precision: str = "float32") -> "TrainedModel":
        """Steering and novelty stay in float32, whatever the precision."""
        if precision != "float16":
            return super().to(device, precision)
        model = copy.deepcopy(self.to(device))
        model._precision = precision
        for module in filter(None, (model.trunk, model.bundle.segmentation)):
            module.half()
        return model

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> DrawnHeads:
        """Draw the networks. A head with fewer than `samples` networks gives all that it has."""
        segmentation, steering = [], []
        if head := self.bundle.segmentation:
            count = min(samples, head.classifier.most)
            segmentation = drawn_networks(head.posteriors(), seed, count, deterministic=deterministic)
        if self.bundle.steering:
            count = min(samples, self.bundle.steering.regressor.most)
            steering = drawn_networks(self.bundle.steering.posteriors(), seed, count, deterministic=deterministic)
        return DrawnHeads(segmentation, steering)

    def prepare(self, frames: Tensor, networks: DrawnHeads, lap: Lap) -> Inputs:
        images = self._resized(frames)
        lap("resize")
        return Inputs([images])

    def run(self, inputs: Inputs, networks: DrawnHeads, lap: Lap) -> ModelOutputs:
        (images,) = inputs.tensors
        features = self.trunk(images)
        lap("trunk")
        segmentation = steering = None
        if self.bundle.segmentation:
            segmentation = self.bundle.segmentation.sample(features, images, networks.segmentation)
            lap("segmentation")
        if head := self.bundle.steering:
            steering = torch.stack(head.sample(head.pool(features), networks.steering)).movedim(2, 0)
            lap("steering")
        return ModelOutputs(features, segmentation, steering)
