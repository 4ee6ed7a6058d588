"""A trained bundle as a model: its trunk runs once, and the last layers of its heads are sampled."""

import copy
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bnn_perception.errors import BundleError
from bnn_perception.model.bundle import Bundle, load_bundle, write_bundle
from bnn_perception.model.int8 import quantise
from bnn_perception.model.interface import Lap, Model, ModelOutputs
from bnn_perception.model.manifest import Manifest
from bnn_perception.model.trunk import Trunk
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.posterior.networks import Networks, Posterior
from bnn_perception.tasks.images import resize


@dataclass(frozen=True)
class DrawnHeads:
    segmentation: list[Networks]
    steering: list[Networks]

    def tensors(self) -> list[Tensor]:
        return [tensor for networks in self.segmentation + self.steering for tensor in networks.tensors()]


class TrainedModel(Model):
    can_be_captured = True

    def __init__(self, bundle: Bundle, *, steering: bool = True, calibration: Path | None = None) -> None:
        if calibration:
            bundle = _with_calibration(bundle, calibration)
        self._whole_bundle = bundle
        if not steering:
            manifest = bundle.manifest.model_copy(update={"steering": None})
            bundle = dataclasses.replace(bundle, manifest=manifest, steering=None)
        self.bundle = bundle
        self._precision = "float32"
        heads = bundle.manifest.segmentation, bundle.manifest.steering
        self.most_samples = max((head.networks for head in heads if head), default=self.most_samples)

    @property
    def description(self) -> Manifest:
        return self.bundle.manifest

    @functools.cached_property
    def detector(self) -> NoveltyDetector:
        return NoveltyDetector(self.bundle.manifest.novelty, self.bundle.novelty)

    @functools.cached_property
    def trunk(self) -> Trunk:
        """It is loaded on first use, since many callers want only the description."""
        return self.bundle.load_trunk()

    @property
    def execution(self) -> str:
        return "8-bit trunk" if self._precision == "int8" else self._precision

    def to(self, device: torch.device, precision: str = "float32") -> "TrainedModel":
        """Steering and novelty stay in float32, whatever the precision."""
        model = self
        if precision == "int8":
            model = copy.copy(self)
            model.trunk = quantise(self.bundle.load_trunk())
        elif precision == "float16":
            model = copy.deepcopy(self.to(device))
            model.trunk.half()
            if model.bundle.segmentation:
                model.bundle.segmentation.half()
        for module in (model.trunk, *model.bundle.heads().values()):
            module.to(device)
        model.device, model._precision = device, precision
        return model

    def features(self, frames: Tensor) -> Tensor:
        return self.trunk(self._resized(frames))[:, -self.bundle.manifest.trunk.channels[-1] :]

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> DrawnHeads:
        """Draw the networks. A head with fewer than `samples` networks gives all that it has."""

        def completed(networks: Networks, posterior: Posterior) -> Networks:
            return networks + posterior.point() if deterministic else networks

        segmentation, steering = [], []
        if head := self.bundle.segmentation:
            segmentation = list(map(completed, head.draw(seed, samples), head.posteriors()))
        if self.bundle.steering:
            steering = list(map(completed, self.bundle.steering.draw(seed, samples), self.bundle.steering.posteriors()))
        return DrawnHeads(segmentation, steering)

    def outputs(self, frames: Tensor, networks: DrawnHeads, lap: Lap) -> ModelOutputs:
        images = self._resized(frames)
        lap("resize")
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

    def write_calibration(self, detector: NoveltyDetector, risk: RiskSpec | None, folder: Path) -> str:
        """The result is a whole bundle, which is packed if this one is."""
        manifest = self._whole_bundle.manifest.model_copy(update={"novelty": detector.spec, "risk": risk})
        bundle = dataclasses.replace(self._whole_bundle, manifest=manifest, novelty=detector.reference)
        write_bundle(bundle, folder, packed=bundle.packed)
        return "Bundle"

    def _resized(self, frames: Tensor) -> Tensor:
        size = self.trunk.input_size(frames.shape[1], frames.shape[2], self.bundle.manifest.trunk.pixels)
        return resize(frames.permute(0, 3, 1, 2), size)


def _with_calibration(bundle: Bundle, folder: Path) -> Bundle:
    """Take the novelty reference from another bundle on the same trunk, and the risk if it has the same head."""
    other, name = load_bundle(folder), "novelty.safetensors"
    ours, theirs = bundle.manifest.trunk, other.manifest.trunk
    same_stride = None in (ours.stride, theirs.stride) or ours.stride == theirs.stride
    if (ours.sha256, ours.layers[-1], ours.pixels) != (
        theirs.sha256,
        theirs.layers[-1],
        theirs.pixels,
    ) or not same_stride:
        raise BundleError(f"{folder} was calibrated on other features than {bundle.manifest.name}'s. Calibrate again.")
    risk, head = bundle.manifest.risk, "segmentation.safetensors"
    if other.manifest.sha256.get(head) == bundle.manifest.sha256.get(head):
        risk = other.manifest.risk
    elif other.manifest.risk and other.manifest.risk.calibrated_on:
        raise BundleError(f"{folder} was calibrated on labels for another segmentation head. Calibrate again.")
    checksums = bundle.manifest.sha256 | {name: other.manifest.sha256[name]}
    manifest = bundle.manifest.model_copy(update={"novelty": other.manifest.novelty, "risk": risk, "sha256": checksums})
    return dataclasses.replace(bundle, manifest=manifest, novelty=other.novelty)
