"""An adopted network as a model: it gives the answer, and a head on a frozen trunk gives a second opinion."""

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import ConfigError, DeviceError
from bnn_perception.model.bundle import AdoptedBundle
from bnn_perception.model.interface import Inputs, Lap, ModelOutputs
from bnn_perception.model.onnx_network import Masks, OnnxNetwork
from bnn_perception.model.onnx_trunk import on_onnx_runtime
from bnn_perception.model.runtime import CPU, CUDA, has_provider
from bnn_perception.model.stored import StoredModel
from bnn_perception.posterior.networks import Networks, drawn_networks
from bnn_perception.tasks.second_opinion import SegmentationOpinion, SteeringOpinion
from bnn_perception.tasks.segmentation import MAP_SCALE

_TIE_BREAK = 1e-3


class Drawn(NamedTuple):
    surround: list[Networks]
    masks: list[Masks]
    samples: int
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
        self._fallbacks: list[str] = []

    @functools.cached_property
    def network(self) -> OnnxNetwork:
        is_on_gpu = self.device.type == "cuda" and has_provider(CUDA)
        provider = (CUDA, {"device_id": self.device.index, "use_tf32": 0}) if is_on_gpu else (CPU, {})
        return OnnxNetwork(self.bundle.graphs, self._spec.dropout, [provider])

    @property
    def fallbacks(self) -> list[str]:
        if self.device.type == "cuda" and not has_provider(CUDA):
            return ["The adopted network runs on the CPU, because onnxruntime-gpu is not installed"]
        return self._fallbacks

    def to(self, device: torch.device, precision: str = "float32") -> "AdoptedModel":
        if precision == "float16":
            raise ConfigError(
                "An adopted network runs as it was signed off, not in float16. Choose the precision auto."
            )
        return super().to(device, precision)

    def fastest_on_cpu(self) -> "AdoptedModel":
        """The network is on ONNX Runtime already, and the trunk joins it. The rest is faster in torch."""
        model = copy.copy(self)
        try:
            model.trunk = on_onnx_runtime(self.bundle.load_trunk(), self.bundle.manifest.trunk, int8=False)
        except DeviceError as error:
            model._fallbacks = [str(error)]
        else:
            model._precision = "float32, trunk on ONNX Runtime"
        return model

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Drawn:
        surround = drawn_networks(self.bundle.surround.posteriors(), seed, samples, deterministic=deterministic)
        return Drawn(surround, self.network.draw(seed, samples), samples, deterministic)

    def prepare(self, frames: Tensor, networks: Drawn, lap: Lap) -> Inputs:
        """The network runs here, as it was signed off, whichever backend runs the rest."""
        images = self._resized(frames)
        lap("resize")
        size = self.map_size((images.shape[2] // self.trunk.stride, images.shape[3] // self.trunk.stride))
        answers = [self.answer(frames[n : n + 1], size, networks.masks) for n in range(len(frames))]
        own, passes = torch.cat([own for own, _ in answers]), torch.stack([passes for _, passes in answers])
        lap("network")
        seen = self.seen((frames.shape[1], frames.shape[2]), size).to(self.device).expand(len(frames), -1, -1, -1)
        return Inputs([images, passes, seen], own if self.bundle.manifest.has_own_mask else None)

    def run(self, inputs: Inputs, networks: Drawn, lap: Lap) -> ModelOutputs:
        images, passes, seen = inputs.tensors
        features = self.trunk(images)
        lap("trunk")
        if not self._spec.angles and not self.bundle.surround.opinion:
            passes = _sampled(passes, networks)
            outputs = ModelOutputs(features, self.bundle.surround.sample(features, images, passes, networks.surround))
        else:
            outputs = self.judge(features, passes, seen, networks)
        lap("head")
        return outputs

    def judge(self, features: Tensor, passes: Tensor, seen: Tensor, networks: Drawn) -> ModelOutputs:
        """Sample the posterior, from the trunk's features and what `answer` and `seen` give for each frame."""
        surround, own, passes = self.bundle.surround, passes[:, :1], _sampled(passes, networks)
        term = surround.distance_term(features, networks.surround[0])
        if not isinstance(surround.opinion, SegmentationOpinion):
            return self._steering(features, own, passes, term, networks)
        logits = surround.opinion.sample(
            features, networks.surround[1], term, own=own, passes=passes, seen=seen, samples=networks.samples
        )
        return ModelOutputs(features, logits)

    def map_size(self, grid: Sequence[int]) -> tuple[int, int]:
        """Give the height and width of the maps, for a grid of so many rows and columns of the trunk's cells."""
        scale = opinion.map_scale if (opinion := self.bundle.manifest.second_opinion) else MAP_SCALE
        return scale * grid[0], scale * grid[1]

    def seen(self, camera: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Give a `1 x 1 x h x w` map that is 1 within the network's crop, and else 0."""
        box = self._spec.input.seen(camera).scaled(camera, size)
        return box.within(torch.ones(1, 1, box.height, box.width), size)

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
        return self.own_mask(scores, camera) if self.bundle.manifest.has_own_mask else super().labels(scores, camera)

    def own_mask(self, logits: Tensor, camera: tuple[int, int]) -> Tensor:
        seen = self._spec.input.seen(camera)
        return seen.within(self._spec.mask(logits, (seen.height, seen.width)), camera, self._unseen)

    def _on_map(self, logits: Tensor, camera: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Where the network saw nothing, every class is as likely as any other."""
        box = self._spec.input.seen(camera).scaled(camera, size)
        corners = self._spec.output.enlarge == "align_corners" and logits.shape[2] < box.height
        fitted = functional.interpolate(logits, (box.height, box.width), mode="bilinear", align_corners=corners)
        placed = box.within(fitted, size)
        lean = [_TIE_BREAK * (label == self._unseen) for label in range(len(self.description.drivable))]
        return placed + placed.new_tensor(lean).view(-1, 1, 1)

    def _steering(
        self, features: Tensor, ordinary: Tensor, passes: Tensor, term: Tensor, networks: Drawn
    ) -> ModelOutputs:
        """The samples are centred on the network's own angle, so that their mean is exactly that."""
        angles = self._spec.angles
        assert angles
        own, (means, noise) = angles.in_radians(ordinary)[:, 0], angles.in_radians(passes).unbind(1)
        means = means + term.mean(dim=(2, 3, 4))
        if isinstance(opinion := self.bundle.surround.opinion, SteeringOpinion):
            means, noise = opinion.sample(features, networks.surround[1], own=own, spread=means - own, noise=noise)
        sampled = means[:, :-1] if networks.deterministic else means
        means = sampled - sampled.mean(dim=1, keepdim=True) + own
        if networks.deterministic:
            means = torch.cat([means, own], dim=1)
        steering = torch.stack([means, noise.expand_as(means)], dim=1)
        bins = passes if angles.bins and networks.masks else None
        return ModelOutputs(features, steering=steering, bin_logits=bins)


def _sampled(passes: Tensor, networks: Drawn) -> Tensor:
    """Order the passes as the drawn networks are. Without dropout of its own, the ordinary pass stands for all."""
    if not networks.masks:
        return passes
    return torch.cat([passes[:, 1:], passes[:, :1]], dim=1) if networks.deterministic else passes[:, 1:]
