"""The plain backend: ordinary torch calls, on any device."""

import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.backends.interface import Measures
from bnn_perception.model.interface import Inputs, Lap, Model
from bnn_perception.ood.detector import Detector
from bnn_perception.tasks.reduction import Reduction, reduce_samples, reduce_with_torch
from bnn_perception.tasks.segmentation import MAP_SCALE

_GPU_BATCH = 8


@contextmanager
def without_tf32() -> Iterator[None]:
    """Switch TF32 off.

    cuDNN rounds the inputs of float32 convolutions to it, and it is no finer than half precision.
    """
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def novelty_measures(detector: Detector, features: Tensor, size: Sequence[int] | None = None) -> dict[str, Tensor]:
    """Give `novelty` and any `labelled_novelty` at the size of the maps, and `embedding`."""
    cells = detector.map(features)
    novelty = functional.interpolate(cells, size or [MAP_SCALE * side for side in cells.shape[2:]], mode="bilinear")
    directions = functional.normalize(features.float(), dim=1)
    found = {"novelty": novelty[:, 0], "embedding": (directions * cells[:, :1]).mean(dim=(2, 3))}
    return found | {"labelled_novelty": novelty[:, 1]} if cells.shape[1] > 1 else found


class TorchBackend:
    def __init__(
        self, model: Model, *, deterministic: bool = False, novelty: bool = True, reduce: Reduction = reduce_with_torch
    ) -> None:
        """`deterministic` adds the model's ordinary pass, as one more network after the samples.

        Without `novelty`, it gives the features instead, for each camera to measure against its own reference.
        """
        self.model = model
        self._novelty = novelty
        self._deterministic = deterministic
        self._reduce = reduce
        self._networks: Any = None

    @property
    def name(self) -> str:
        return f"{'CPU' if self.model.device.type == 'cpu' else 'plain CUDA'}, {self.model.execution}"

    @property
    def fallbacks(self) -> list[str]:
        return self.model.fallbacks

    @property
    def batch_size(self) -> int:
        """One frame already keeps a CPU busy, and a larger batch would change the order of its sums."""
        return 1 if self.model.device.type == "cpu" else _GPU_BATCH

    def resample(self, seed: int, samples: int) -> None:
        self._networks = self.model.draw(seed, samples, deterministic=self._deterministic)

    def __call__(self, frames: Tensor) -> Measures:
        return self.measure(frames.to(self.model.device)).map(Tensor.cpu)

    @torch.no_grad()
    @without_tf32()
    def measure(self, frames: Tensor, lap: Lap = lambda stage: None) -> Measures:
        """This is the whole computation, on the model's device. It adds no waiting for the host."""
        inputs = self.model.prepare(frames, self._networks, lap)
        measures = self.compute(inputs, lap)
        if measures.maps is None:
            return measures
        scores = measures.maps[:, :-3] if inputs.mask_logits is None else inputs.mask_logits
        labels = self.model.labels(scores, (frames.shape[1], frames.shape[2]))
        lap("labels")
        return measures._replace(labels=labels)

    def compute(self, inputs: Inputs, lap: Lap) -> Measures:
        """Give all but the labels. This part does not depend on the camera's size."""
        outputs = self.model.run(inputs, self._networks, lap)
        sampled = slice(-1 if self._deterministic else None)
        found = {}
        if outputs.segmentation:
            risk = self.model.description.risk
            logits, detail = outputs.segmentation.at_temperature(risk.temperature if risk else 1)
            found["maps"] = self._maps(logits[:, sampled], detail)
            if outputs.segmentation.opinion:
                found["opinion"] = outputs.segmentation.opinion.probabilities(logits)
            if self._deterministic:
                found["point_probabilities"] = self._maps(logits[:, -1:], detail)[:, :-3]
            lap("reduction")
        if outputs.steering is not None:
            found["steering"] = outputs.steering[:, :, sampled]
            if self._deterministic:
                found["point_steering"] = outputs.steering[:, :, -1:]
        if outputs.bin_logits is not None:
            found["bin_measures"] = reduce_samples(outputs.bin_logits[:, sampled])[:, -3:]
        if self.model.detector and outputs.features is not None:
            features = outputs.features[:, -self.model.detector.channels :]
            size = found["maps"].shape[2:] if "maps" in found else None
            found |= novelty_measures(self.model.detector, features, size) if self._novelty else {"features": features}
            lap("novelty")
        return Measures(**found)

    def time_stages(self, frames: Tensor) -> dict[str, float]:
        device, ends = self.model.device, {}

        def lap(stage: str) -> None:
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            ends[stage] = time.perf_counter()

        lap("start")
        self.measure(frames.to(device), lap)
        return {stage: ends[stage] - ends[before] for before, stage in itertools.pairwise(ends)}

    def _maps(self, logits: Tensor, detail: Tensor | None) -> Tensor:
        return reduce_samples(logits) if detail is None else self._reduce(logits, detail)
