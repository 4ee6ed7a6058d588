"""The whole computation for one frame, on one device. It never waits for the host, so a CUDA graph can hold it."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.network.bundle import Bundle
from bnn_perception.network.segmentation import MAP_SCALE, to_map
from bnn_perception.network.trunk import Trunk, resize
from bnn_perception.posterior.networks import Networks, Posterior
from bnn_perception.uncertainty.classification import class_measures

Reduction = Callable[[Tensor, Tensor], Tensor]
"""`T x classes x rows x columns` logits and `classes x h x w` detail to float32 `(classes + 3) x h x w`:
the mean probabilities, then entropy, mutual information and variation ratio."""

_LABEL_SCALE = 4
_BAND_LOGITS = 400_000


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default cuDNN rounds the inputs of float32 convolutions to TF32, which is no finer than half precision."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def reduce_with_torch(logits: Tensor, detail: Tensor) -> Tensor:
    """On a CPU it takes a band of rows at a time, so that the T maps stay in the cache and never exist whole."""
    logits = logits.float()
    if logits.device.type != "cpu":
        return _stacked_measures(to_map(logits).add_(detail.contiguous()))
    samples, classes, rows, columns = logits.shape
    down, across = _stretch(rows).T, _stretch(columns)
    band = max(1, _BAND_LOGITS // (samples * classes * across.shape[1]))
    # Stretching down is done whole: for a band of one row, torch would take a path that is five times as slow.
    bands = zip((down @ logits).split(band, dim=2), detail.contiguous().split(band, dim=1), strict=True)
    return torch.cat([_stacked_measures((tall.contiguous() @ across).add_(fine)) for tall, fine in bands], dim=1)


def _stretch(cells: int) -> Tensor:
    """`to_map` along one axis, as a matrix of `cells x pixels`."""
    return functional.interpolate(torch.eye(cells)[None], scale_factor=MAP_SCALE, mode="linear")[0]


def _stacked_measures(logits: Tensor) -> Tensor:
    probabilities, *measures = class_measures(logits)
    return torch.cat([probabilities, torch.stack(measures)])


class Outputs(NamedTuple):
    novelty: Tensor | None
    """`h x w`."""
    maps: Tensor | None
    """As a `Reduction` gives them."""
    labels: Tensor | None
    """uint8, at the camera's size."""
    steering: Tensor | None
    """`2 x T`: means, then noise variances."""
    point_probabilities: Tensor | None = None
    """`classes x h x w`, from one deterministic pass, if that was asked for."""
    point_steering: Tensor | None = None
    """`2 x 1`, likewise."""
    bin_measures: Tensor | None = None
    """Entropy, mutual information and variation ratio, if the steering angle is classified."""


@dataclass(frozen=True)
class Draw:
    """The sampled networks of both heads."""

    segmentation: list[Networks]
    steering: list[Networks]

    def tensors(self) -> list[Tensor]:
        return [tensor for networks in self.segmentation + self.steering for tensor in networks.tensors()]


class Pipeline:
    def __init__(self, trunk: Trunk, bundle: Bundle, device: torch.device, *, deterministic: bool = False) -> None:
        """`deterministic` adds the heads' ordinary pass, as one more network after the samples."""
        self.device = device
        self._deterministic = deterministic
        self._pixels = bundle.manifest.trunk.pixels
        self._trunk = trunk.to(device)
        self._segmentation = bundle.segmentation.to(device) if bundle.segmentation else None
        self._steering = bundle.steering.to(device) if bundle.steering else None
        self._novelty = bundle.novelty.to(device)

    def in_half_precision(self) -> "Pipeline":
        """A copy whose trunk and segmentation head use float16. Steering and novelty stay in float32."""
        half = copy.deepcopy(self)
        half._trunk.half()
        if half._segmentation:
            half._segmentation.half()
        return half

    def draw(self, seed: int, samples: int) -> Draw:
        """A head with fewer than `samples` networks gives all that it has."""

        def completed(networks: Networks, posterior: Posterior) -> Networks:
            return networks + posterior.point() if self._deterministic else networks

        segmentation, steering = [], []
        if self._segmentation:
            classifier = self._segmentation.classifier
            segmentation = [completed(classifier.draw(seed, samples), classifier)]
        if self._steering:
            steering = list(map(completed, self._steering.draw(seed, samples), self._steering.posteriors()))
        return Draw(segmentation, steering)

    @torch.no_grad()
    @without_tf32()
    def __call__(
        self,
        frame: Tensor,
        draw: Draw,
        reduce: Reduction = reduce_with_torch,
        lap: Callable[[str], None] = lambda stage: None,
    ) -> Outputs:
        """`frame` is uint8 RGB, `H x W x 3`, on this device. `lap` is told of each stage as it ends."""
        height, width, _ = frame.shape
        image = resize(frame[None].permute(0, 3, 1, 2), self._trunk.input_size(height, width, self._pixels))
        lap("resize")
        features = self._trunk(image)
        lap("trunk")
        maps = labels = steering = point_probabilities = point_steering = None
        if self._segmentation:
            logits, detail = self._segmentation.sample(features, image, draw.segmentation[0])
            lap("segmentation")
            if self._deterministic:
                logits, point_probabilities = logits[:-1], reduce(logits[-1:], detail)[:-3]
            maps = reduce(logits, detail)
            lap("reduction")
            labels = labels_of(maps[:-3], height, width)
            lap("labels")
        if self._steering:
            steering = torch.stack(self._steering.sample(self._steering.pool(features), draw.steering))[:, :, 0]
            if self._deterministic:
                steering, point_steering = steering[:, :-1], steering[:, -1:]
            lap("steering")
        novelty = to_map(self._novelty(features))[0, 0]
        lap("novelty")
        return Outputs(novelty, maps, labels, steering, point_probabilities, point_steering)


def labels_of(probabilities: Tensor, height: int, width: int) -> Tensor:
    """The likeliest class of the interpolated mean. Past `_LABEL_SCALE`, finer interpolation only costs time."""
    size = min(height, _LABEL_SCALE * probabilities.shape[1]), min(width, _LABEL_SCALE * probabilities.shape[2])
    stacked = probabilities[None].contiguous(memory_format=torch.channels_last)
    labels = functional.interpolate(stacked, size, mode="bilinear").max(dim=1, keepdim=True).indices.to(torch.uint8)
    # Copying whole rows is several times as fast as interpolating both ways.
    rows = (2 * torch.arange(height, device=labels.device) + 1) * size[0] // (2 * height)
    return functional.interpolate(labels, (size[0], width), mode="nearest-exact")[0, 0].index_select(0, rows)
