"""A bundle as a model: a frozen backbone, novelty on its features, a calibration, and any trained heads."""

import dataclasses
import functools
from pathlib import Path
from typing import Generic, TypeVar

import torch
from torch import Tensor

from bnn_perception.answers import SHIPPED
from bnn_perception.errors import BundleError
from bnn_perception.heads.segmentation import SegmentationHead
from bnn_perception.heads.steering import SampledAngles, SteeringHead
from bnn_perception.model.backbone import input_size
from bnn_perception.model.bundle import AdoptedBundle, Bundle, load_bundle, write_bundle
from bnn_perception.model.interface import Draw, Encode, Model, Samples
from bnn_perception.model.manifest import BundleManifest, Description
from bnn_perception.model.mobile import is_mobile
from bnn_perception.model.sessions import Providers
from bnn_perception.ood.novelty import NoveltyDetector, NoveltyReference
from bnn_perception.posterior.networks import Networks, drawn_networks
from bnn_perception.uncertainty.tensors import Tensors, resize

B = TypeVar("B", Bundle, AdoptedBundle)


class StoredModel(Model, Generic[B]):
    def __init__(self, bundle: B, calibration: Path | None) -> None:
        self.bundle: B = _with_calibration(bundle, calibration) if calibration else bundle
        self._whole_bundle: B = self.bundle
        folder, precision = self.bundle.folder, self.bundle.manifest.trunk.precision
        self.is_light = precision == "int8" or (folder is not None and is_mobile(folder / "trunk"))
        """Whether its backbone is so quick that torch's time between the heads' small layers would count."""

    @property
    def description(self) -> BundleManifest:
        return self.bundle.manifest

    @functools.cached_property
    def detector(self) -> NoveltyDetector:
        return NoveltyDetector(self.bundle.manifest.novelty, self.bundle.novelty)

    @functools.cached_property
    def stride(self) -> int:
        return self.bundle.stride()

    def to(self, device: torch.device, providers: Providers | None = None) -> None:
        for head in self.bundle.heads().values():
            head.to(device)
        self.device = device

    def features(self, frames: Tensor, encode: Encode) -> Tensor:
        return encode(self.images(frames)["images"])[:, -self.detector.channels :]

    def images(self, frames: Tensor) -> Tensors:
        return {"images": resize(frames.permute(0, 3, 1, 2), self.input_size((frames.shape[1], frames.shape[2])))}

    def input_size(self, camera: tuple[int, int]) -> tuple[int, int]:
        return input_size(*camera, self.bundle.manifest.trunk.pixels, self.stride)

    def write_calibration(self, calibrated: Description, reference: NoveltyReference, folder: Path) -> str:
        """The result is a whole bundle, which is packed if this one is."""
        fitted = {name: getattr(calibrated, name) for name in ("novelty", "risk", "detection")}
        manifest = self._whole_bundle.manifest.model_copy(update=fitted)
        bundle = dataclasses.replace(self._whole_bundle, manifest=manifest, novelty=reference)
        write_bundle(bundle, folder, packed=bundle.packed)
        return "Bundle"


def _with_calibration(bundle: B, folder: Path) -> B:
    """Take the novelty reference from another bundle on the same backbone, and the limits if it has the same head.

    Otherwise the bundle keeps its own risk, without the bounds, whose footage the other reference does not know.
    """
    other, name = load_bundle(folder), "novelty.safetensors"
    ours, theirs = bundle.manifest.trunk, other.manifest.trunk
    same_stride = None in (ours.stride, theirs.stride) or ours.stride == theirs.stride
    same_layer = (ours.sha256, ours.layers[-1], ours.pixels) == (theirs.sha256, theirs.layers[-1], theirs.pixels)
    if not (same_layer and same_stride):
        is_shipped = bundle.folder == SHIPPED / bundle.manifest.name
        if is_shipped and isinstance(other, type(bundle)) and other.manifest.name == bundle.manifest.name:
            return other  # It was made of an earlier release's model of that name, and holds all of it.
        raise BundleError(f"{folder} was calibrated on other features than {bundle.manifest.name}'s. Calibrate again.")
    fitted: dict[str, object] = {"risk": bundle.manifest.risk and bundle.manifest.risk.without_bounds()}
    if other.head_identity() == bundle.head_identity():
        fitted = {"risk": other.manifest.risk, "detection": other.manifest.detection}
    elif other.manifest.risk and other.manifest.risk.calibrated_on:
        raise BundleError(f"{folder} was calibrated on labels for another segmentation head. Calibrate again.")
    checksums = bundle.manifest.sha256 | {name: other.manifest.sha256[name]}
    manifest = bundle.manifest.model_copy(update=fitted | {"novelty": other.manifest.novelty, "sha256": checksums})
    return dataclasses.replace(bundle, manifest=manifest, novelty=other.novelty)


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
        heads: list[SegmentationHead | SteeringHead | None] = [self.bundle.segmentation, self.bundle.steering]
        for head in filter(None, heads):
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
