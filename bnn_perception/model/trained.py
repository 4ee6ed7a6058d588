"""A trained bundle as a model: its trunk runs once, and the last layers of its heads are sampled."""

import dataclasses
from pathlib import Path

from bnn_perception.model.bundle import Bundle
from bnn_perception.model.interface import Draw, Samples
from bnn_perception.model.stored import StoredModel
from bnn_perception.posterior.networks import Networks, drawn_networks
from bnn_perception.tasks.steering import SampledAngles
from bnn_perception.uncertainty.tensors import Tensors


class TrainedModel(StoredModel[Bundle]):
    def __init__(self, bundle: Bundle, *, steering: bool = True, calibration: Path | None = None) -> None:
        super().__init__(bundle, calibration)
        if not steering:
            manifest = self.bundle.manifest.model_copy(update={"steering": None})
            self.bundle = dataclasses.replace(self.bundle, manifest=manifest, steering=None)
        heads = self.bundle.manifest.segmentation, self.bundle.manifest.steering
        self.most_samples = max((head.networks for head in heads if head), default=self.most_samples)

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Draw:
        """A head with fewer than `samples` networks gives all that it has."""
        networks = []
        for head in filter(None, (self.bundle.segmentation, self.bundle.steering)):
            networks += drawn_networks(head.posteriors(), seed, min(samples, head.most), deterministic=deterministic)
        return Draw(seed, samples, deterministic, networks)

    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        samples: Samples = {}
        if segmentation := self.bundle.segmentation:
            samples["segmentation"] = segmentation.sample(inputs["features"], inputs["images"], networks)
            networks = networks[len(segmentation.posteriors()) :]
        if steering := self.bundle.steering:
            means, variances = steering.sample(steering.pool(inputs["features"]), networks)
            samples["steering"] = SampledAngles(means.T, variances.T)
        return samples
