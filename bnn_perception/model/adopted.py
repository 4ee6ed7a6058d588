"""An adopted network as a model: it gives the answer, and a head on a frozen backbone gives a second opinion."""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.answers import Answer
from bnn_perception.heads.reduction import resized_labels
from bnn_perception.heads.second_opinion import SegmentationOpinion, SteeringOpinion
from bnn_perception.heads.segmentation import MAP_SCALE
from bnn_perception.heads.steering import SampledAngles
from bnn_perception.model.bundle import AdoptedBundle
from bnn_perception.model.interface import Draw, Samples
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.model.sessions import Providers
from bnn_perception.model.stored import StoredModel
from bnn_perception.posterior.networks import Networks, drawn_networks
from bnn_perception.uncertainty.tensors import Tensors, constant

_TIE_BREAK = 1e-3


class AdoptedModel(StoredModel[AdoptedBundle]):
    def __init__(self, bundle: AdoptedBundle, calibration: Path | None = None) -> None:
        super().__init__(bundle, calibration)
        self._spec, self.has_own_mask = bundle.manifest.network, bundle.manifest.has_own_mask
        self._providers: Providers | None = None

    def with_own_head(self) -> "AdoptedModel":
        """Give a copy whose second opinion can be trained apart from this one's."""
        return type(self)(
            dataclasses.replace(self.bundle, uncertainty_head=copy.deepcopy(self.bundle.uncertainty_head))
        )

    @functools.cached_property
    def network(self) -> OnnxNetwork:
        return OnnxNetwork(self.bundle.graphs, self._spec.dropout, self._providers)

    def to(self, device: torch.device, providers: Providers | None = None) -> None:
        super().to(device)
        self._providers = providers

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Draw:
        networks = drawn_networks(self.bundle.uncertainty_head.posteriors(), seed, samples, deterministic=deterministic)
        return Draw(
            seed, samples, deterministic, networks, self.network.draw(seed, samples) if self._spec.dropout else ()
        )

    def ask(self, frame: Tensor, answer: Answer | None, draw: Draw) -> Iterable[Tensor]:
        """The network runs as it was signed off, whichever runtime has the rest. Its ordinary pass comes first."""
        super().ask(frame, answer, draw)
        return self.network(self._spec.input.of(frame), draw.masks)

    def _sampled_passes(self, passes: Tensor, *, deterministic: bool) -> Tensor:
        """Put them in the order of the networks. If there is only the ordinary one, it stands for all."""
        if passes.shape[1] == 1:
            return passes
        return torch.cat([passes[:, 1:], passes[:, :1]], dim=1) if deterministic else passes[:, 1:]


class AdoptedMasks(AdoptedModel):
    @functools.cached_property
    def _unseen(self) -> int:
        """Return the label of what the crop cuts away."""
        drivable = self.description.drivable
        return drivable.index(False) if False in drivable else 0

    def answers(self, said: Sequence[Iterable[Tensor]], camera: tuple[int, int]) -> Tensors:
        """`passes` is `batch x passes x classes x h x w`: each one's logits for the whole frame."""
        size, seen = self.map_size(camera), self._spec.input.seen(camera)
        labels, passes = [], []
        for outputs in said:
            mask, logits = self._mask_and_logits(outputs, camera)
            labels.append(seen.within(mask, camera, self._unseen))
            passes.append(torch.cat([self._on_map(each, camera, size) for each in logits]))
        box, whole = seen.scaled(camera, size), torch.cat(labels)
        inside = box.within(torch.ones(len(said), 1, box.height, box.width, device=self.device), size)
        return {"passes": torch.stack(passes), "seen": inside, "mask": resized_labels(whole, size), "labels": whole}

    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        head, features, own = self.bundle.uncertainty_head, inputs["features"], inputs["passes"][:, :1]
        passes = self._sampled_passes(inputs["passes"], deterministic=deterministic)
        if not isinstance(head.opinion, SegmentationOpinion):
            return {"segmentation": head.sample(features, inputs["images"], passes, networks)}
        term = head.distance_term(features, networks[0])
        count, seen = term.shape[1] - deterministic, inputs["seen"]
        logits = head.opinion.sample(features, networks[1], term, own=own, passes=passes, seen=seen, samples=count)
        return {"segmentation": logits}

    def _mask_and_logits(self, outputs: Iterable[Tensor], camera: tuple[int, int]) -> tuple[Tensor, Iterable[Tensor]]:
        """Give the mask of the part of the frame that the network saw, and each pass's logits for that part."""
        logits, seen = (self._spec.seen_logits(values, camera) for values in outputs), self._spec.input.seen(camera)
        own = next(logits)
        return self._spec.mask(own, (seen.height, seen.width)), itertools.chain([own], logits)

    def map_size(self, camera: tuple[int, int]) -> tuple[int, int]:
        scale = opinion.map_scale if (opinion := self.bundle.manifest.second_opinion) else MAP_SCALE
        height, width = self.input_size(camera)
        return scale * height // self.stride, scale * width // self.stride

    def _on_map(self, logits: Tensor, camera: tuple[int, int], size: tuple[int, int]) -> Tensor:
        """Where the network saw nothing, every class is as likely as any other."""
        box = self._spec.input.seen(camera).scaled(camera, size)
        corners = self._spec.output.enlarge == "align_corners" and logits.shape[2] < box.height
        fitted = functional.interpolate(logits, (box.height, box.width), mode="bilinear", align_corners=corners)
        lean = tuple(_TIE_BREAK * (label == self._unseen) for label in range(len(self.description.drivable)))
        return box.within(fitted, size) + constant(lean, fitted.device).view(-1, 1, 1)


class AdoptedAngles(AdoptedModel):
    def answers(self, said: Sequence[Iterable[Tensor]], camera: tuple[int, int]) -> Tensors:
        """`passes` is `batch x passes x numbers`."""
        numbers = [[self._spec.output.logits(values.reshape(1, -1)) for values in outputs] for outputs in said]
        return {"passes": torch.stack([torch.cat(passes) for passes in numbers])}

    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        """The samples are centred on the network's own angle, so that their mean is exactly that."""
        head, features, angles = self.bundle.uncertainty_head, inputs["features"], self._spec.angles
        assert angles
        passes = self._sampled_passes(inputs["passes"], deterministic=deterministic)
        own, (means, noise) = angles.in_radians(inputs["passes"][:, :1])[:, 0], angles.in_radians(passes).unbind(1)
        means = means + head.distance_term(features, networks[0]).mean(dim=(2, 3, 4))
        if isinstance(head.opinion, SteeringOpinion):
            samples = means.shape[1] - deterministic
            means, noise = head.opinion.sample(
                features, networks[1], own=own, spread=means - own, noise=noise, samples=samples
            )
        sampled = means[:, :-1] if deterministic else means
        means = sampled - sampled.mean(dim=1, keepdim=True) + own
        if deterministic:
            means = torch.cat([means, own], dim=1)
        has_bins = angles.bins and inputs["passes"].shape[1] > 1
        return {"steering": SampledAngles(means, noise.expand_as(means), passes if has_bins else None)}
