"""What the models of all bundles share: a frozen trunk, novelty on its features, and a calibration."""

import copy
import dataclasses
import functools
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from bnn_perception.errors import BundleError
from bnn_perception.model.bundle import AdoptedBundle, Bundle, load_bundle, write_bundle
from bnn_perception.model.interface import Model
from bnn_perception.model.manifest import BundleManifest
from bnn_perception.model.mobile import is_mobile
from bnn_perception.model.onnx_trunk import on_onnx_runtime
from bnn_perception.model.trunk import Trunk
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.tasks.images import resize

B = TypeVar("B", Bundle, AdoptedBundle)
_Self = TypeVar("_Self", bound="StoredModel[Any]")


class StoredModel(Model, Generic[B]):
    can_be_traced = True

    def __init__(self, bundle: B, calibration: Path | None) -> None:
        self.bundle: B = _with_calibration(bundle, calibration) if calibration else bundle
        self._whole_bundle: B = self.bundle
        self._precision = "float32"
        self.is_light = bundle.folder is not None and is_mobile(bundle.folder / "trunk")

    @property
    def description(self) -> BundleManifest:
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

    def to(self: _Self, device: torch.device, precision: str = "float32") -> _Self:
        model: _Self = copy.copy(self) if precision == "int8" else self
        if precision == "int8":
            model.trunk = on_onnx_runtime(self.bundle.load_trunk(), self.bundle.manifest.trunk, int8=True)
        for module in (model.trunk, *model.bundle.heads().values()):
            module.to(device)
        model.device, model._precision = device, precision
        return model

    def features(self, frames: Tensor) -> Tensor:
        return self.trunk(self._resized(frames))[:, -self.bundle.manifest.trunk.channels[-1] :]

    def uncalibrated(self) -> tuple[str, Model]:
        """The temperature acts before the samples are reduced, so cameras that differ in it cannot share."""
        model, manifest = copy.copy(self), self._whole_bundle.manifest
        model.bundle = self._whole_bundle
        weights = manifest.model_dump_json(exclude={"novelty": True, "risk": True, "sha256": {"novelty.safetensors"}})
        return f"{weights} {manifest.risk.temperature if manifest.risk else 1.0}", model

    def write_calibration(self, detector: NoveltyDetector, risk: RiskSpec | None, folder: Path) -> str:
        """The result is a whole bundle, which is packed if this one is."""
        manifest = self._whole_bundle.manifest.model_copy(update={"novelty": detector.spec, "risk": risk})
        bundle = dataclasses.replace(self._whole_bundle, manifest=manifest, novelty=detector.reference)
        write_bundle(bundle, folder, packed=bundle.packed)
        return "Bundle"

    def _resized(self, frames: Tensor) -> Tensor:
        size = self.trunk.input_size(int(frames.shape[1]), int(frames.shape[2]), self.bundle.manifest.trunk.pixels)
        return resize(frames.permute(0, 3, 1, 2), size)


def _with_calibration(bundle: B, folder: Path) -> B:
    """Take the novelty reference from another bundle on the same trunk, and the risk if it segments alike.

    Otherwise the bundle keeps its own risk, without the bounds, whose footage the other reference does not know.
    """
    other, name = load_bundle(folder), "novelty.safetensors"
    ours, theirs = bundle.manifest.trunk, other.manifest.trunk
    same_stride = None in (ours.stride, theirs.stride) or ours.stride == theirs.stride
    same_layer = (ours.sha256, ours.layers[-1], ours.pixels) == (theirs.sha256, theirs.layers[-1], theirs.pixels)
    if not (same_layer and same_stride):
        raise BundleError(f"{folder} was calibrated on other features than {bundle.manifest.name}'s. Calibrate again.")
    risk = bundle.manifest.risk and bundle.manifest.risk.without_bounds()
    if other.segmentation_identity() == bundle.segmentation_identity():
        risk = other.manifest.risk
    elif other.manifest.risk and other.manifest.risk.calibrated_on:
        raise BundleError(f"{folder} was calibrated on labels for another segmentation head. Calibrate again.")
    checksums = bundle.manifest.sha256 | {name: other.manifest.sha256[name]}
    manifest = bundle.manifest.model_copy(update={"novelty": other.manifest.novelty, "risk": risk, "sha256": checksums})
    return dataclasses.replace(bundle, manifest=manifest, novelty=other.novelty)
