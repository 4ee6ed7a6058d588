"""An adopted network as a model: it gives the answer, and a frozen trunk that watches the same frame the doubt."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import ConfigError
from bnn_perception.model.bundle import AdoptedBundle
from bnn_perception.model.interface import Inputs, Lap, ModelOutputs
from bnn_perception.model.onnx_network import Masks, OnnxNetwork
from bnn_perception.model.runtime import CPU, CUDA, has_provider
from bnn_perception.model.stored import StoredModel
from bnn_perception.posterior.networks import Networks, drawn_networks
from bnn_perception.tasks.segmentation import MAP_SCALE

_TIE_BREAK = 1e-3


class _Drawn(NamedTuple):
    surround: list[Networks]
    masks: list[Masks]
    deterministic: bool

    def tensors(self) -> list[Tensor]:
        return [tensor for networks in self.surround for tensor in networks.tensors()]


class AdoptedModel(StoredModel[AdoptedBundle]):
    def __init__(self, bundle: AdoptedBundle, *, steering: bool = True, calibration: Path | None = None) -> None:
        if not steering and bundle.manifest.steering:
            raise ConfigError("This network only steers, so its steering cannot be switched off.")
        super().__init__(bundle, calibration)
        self._spec, drivable = bundle.manifest.network, bundle.manifest.drivable
        self._unseen = drivable.index(False) if False in drivable else 0
        """The label of what the crop cuts away."""

    @functools.cached_property
    def network(self) -> OnnxNetwork:
        is_on_gpu = self.device.type == "cuda" and has_provider(CUDA)
        provider = (CUDA, {"device_id": self.device.index, "use_tf32": 0}) if is_on_gpu else (CPU, {})
        return OnnxNetwork(self.bundle.graphs, self._spec.dropout, [provider])

    @property
    def fallbacks(self) -> list[str]:
        if self.device.type == "cuda" and not has_provider(CUDA):
            return ["The adopted network runs on the CPU, because onnxruntime-gpu is not installed"]
        return []

    def to(self, device: torch.device, precision: str = "float32") -> "AdoptedModel":
        if precision == "float16":
            raise ConfigError(
                "An adopted network runs as it was signed off, not in float16. Choose the precision auto."
            )
        return super().to(device, precision)

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> _Drawn:
        surround = drawn_networks(self.bundle.surround.posteriors(), seed, samples, deterministic=deterministic)
        return _Drawn(surround, self.network.draw(seed, samples), deterministic)

    def prepare(self, frames: Tensor, networks: _Drawn, lap: Lap) -> Inputs:
        """The network runs here, as it was signed off, whichever backend runs the rest."""
        images = self._resized(frames)
        lap("resize")
        stride = self.trunk.stride
        size = MAP_SCALE * images.shape[2] // stride, MAP_SCALE * images.shape[3] // stride
        answers = [self.answer(frames[n : n + 1], size, networks.masks) for n in range(len(frames))]
        own, passes = torch.cat([own for own, _ in answers]), torch.stack([passes for _, passes in answers])
        lap("network")
        return Inputs([images, passes], None if self.bundle.surround.correction else own)

    def run(self, inputs: Inputs, networks: _Drawn, lap: Lap) -> ModelOutputs:
        images, passes = inputs.tensors
        features, ordinary = self.trunk(images), passes[:, :1]
        lap("trunk")
        if networks.masks:
            passes = torch.cat([passes[:, 1:], ordinary], dim=1) if networks.deterministic else passes[:, 1:]
        if self._spec.angles:
            return self._steering(features, ordinary, passes, networks)
        segmentation = self.bundle.surround.sample(features, images, passes, networks.surround)
        lap("segmentation")
        return ModelOutputs(features, segmentation)

    def answer(self, frame: Tensor, size: tuple[int, int], masks: Sequence[Masks] = ()) -> tuple[Tensor, Tensor]:
        """Run the network on a batch of one. Give its own output, and its ordinary pass stacked on the samples'.

        For segmentation, the first holds the logits of what it saw, and the second the whole frame's at `size`.
        """
        framed, camera = self._spec.input.framed(frame.permute(0, 3, 1, 2)), (frame.shape[1], frame.shape[2])
        spec, own, passes = self._spec, None, []
        for values in self.network(spec.input.normalised(framed), masks):
            if spec.angles:
                logits = on_map = spec.output.logits(values.reshape(1, -1))
            else:
                logits = spec.seen_logits(values, camera)
                on_map = self._on_map(logits, camera, size)
            own = logits if own is None else own
            passes.append(on_map)
        assert own is not None
        return own, torch.cat(passes)

    def labels(self, scores: Tensor, camera: tuple[int, int]) -> Tensor:
        if self.bundle.surround.correction:
            return super().labels(scores, camera)
        seen = self._spec.input.seen(camera)
        return seen.within(self._spec.mask(scores, (seen.height, seen.width)), camera, self._unseen)

    def _on_map(self, logits: Tensor, camera: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Where the network saw nothing, every class is as likely as any other."""
        box = self._spec.input.seen(camera).scaled(camera, size)
        corners = self._spec.output.enlarge == "align_corners" and logits.shape[2] < box.height
        fitted = functional.interpolate(logits, (box.height, box.width), mode="bilinear", align_corners=corners)
        placed = box.within(fitted, size)
        lean = [_TIE_BREAK * (label == self._unseen) for label in range(len(self.description.drivable))]
        return placed + placed.new_tensor(lean).view(-1, 1, 1)

    def _steering(self, features: Tensor, ordinary: Tensor, passes: Tensor, networks: _Drawn) -> ModelOutputs:
        """The samples are centred on the network's own angle, so that their mean is exactly that."""
        angles = self._spec.angles
        assert angles
        own, (means, noise) = angles.in_radians(ordinary)[:, 0], angles.in_radians(passes).unbind(1)
        means = means + self.bundle.surround.distance_term(features, networks.surround[0]).mean(dim=(2, 3, 4))
        sampled = means[:, :-1] if networks.deterministic else means
        means = sampled - sampled.mean(dim=1, keepdim=True) + own
        if networks.deterministic:
            means = torch.cat([means, own], dim=1)
        steering = torch.stack([means, noise.expand_as(means)], dim=1)
        bins = passes if angles.bins and networks.masks else None
        return ModelOutputs(features, steering=steering, bin_logits=bins)
