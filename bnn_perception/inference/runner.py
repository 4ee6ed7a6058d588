"""Running a pipeline on frames in host memory: plainly, or by a faster way that has been checked against that."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bnn_perception.errors import DeviceError, RestartError, one_line
from bnn_perception.inference.pipeline import Outputs, Pipeline, Reduction, reduce_with_torch


class Runner:
    """The plain path: ordinary torch calls."""

    def __init__(self, pipeline: Pipeline, reduce: Reduction = reduce_with_torch) -> None:
        self.pipeline = pipeline
        self._reduce = reduce

    def resample(self, seed: int, samples: int) -> None:
        self._draw = self.pipeline.draw(seed, samples)

    def __call__(self, frame: Tensor) -> Outputs:
        """From a uint8 `H x W x 3` frame on the host to outputs on the host, which the caller owns."""
        outputs = self.pipeline(frame.to(self.pipeline.device), self._draw, self._reduce)
        return Outputs._make(None if tensor is None else tensor.cpu() for tensor in outputs)

    def time_stages(self, frame: Tensor) -> dict[str, float]:
        device, ends = self.pipeline.device, {}

        def lap(stage: str) -> None:
            if device.type == "cuda":
                torch.cuda.synchronize(device)
            ends[stage] = time.perf_counter()

        lap("start")
        self.pipeline(frame.to(device), self._draw, self._reduce, lap)
        return {stage: ends[stage] - ends[before] for before, stage in itertools.pairwise(ends)}


@dataclass(frozen=True)
class Candidate:
    name: str
    build: Callable[[], Runner]


class CheckedRunner:
    """Uses the first candidate that works and agrees with the plain path, and the plain path if none does.

    The check is repeated whenever the camera's size or the sample count changes, since each needs a new graph.
    """

    def __init__(self, plain: Runner, name: str, candidates: Sequence[Candidate] = ()) -> None:
        self.fallbacks: list[str] = []
        """Why each faster way was given up."""
        self._plain = plain
        self._plain_name = name
        self._candidates = list(candidates)
        self._fast: Runner | None = None
        self._checked: tuple[torch.Size, int] | None = None
        self._lost: RestartError | None = None

    @property
    def name(self) -> str:
        return self._candidates[0].name if self._candidates else self._plain_name

    def resample(self, seed: int, samples: int) -> None:
        self._seed, self._samples = seed, samples
        for runner in (self._plain, self._fast):
            if runner:
                runner.resample(seed, samples)

    def __call__(self, frame: Tensor) -> Outputs:
        if self._lost:
            raise self._lost
        if self._candidates and self._checked != (frame.shape, self._samples):
            self._choose(frame)
        return (self._fast or self._plain)(frame)

    def time_stages(self, frame: Tensor) -> dict[str, float]:
        return self._plain.time_stages(frame)

    def _choose(self, frame: Tensor) -> None:
        expected = self._plain(frame)
        while self._candidates:
            try:
                if self._fast is None:
                    self._fast = self._candidates[0].build()
                    self._fast.resample(self._seed, self._samples)
                check_agreement(self._fast(frame), expected)
            except RestartError as error:
                self._lost = error
                raise
            except Exception as error:  # Triton's compiler and CUDA's capture raise errors of many kinds.
                self.fallbacks.append(f"{self._candidates.pop(0).name} failed: {one_line(error)}")
                self._fast = None
            else:
                self._checked = frame.shape, self._samples
                return


def check_agreement(actual: Outputs, expected: Outputs) -> None:
    """Raise unless the outputs differ by no more than half precision explains. NaN never agrees."""
    # Each entry: its name, the mean difference, and the most that is allowed.
    gaps = []
    if actual.novelty is not None and expected.novelty is not None:
        gaps += [("novelty", (actual.novelty - expected.novelty).abs().mean(), 0.005)]
    if actual.maps is not None and expected.maps is not None:
        gap = (actual.maps - expected.maps).abs().mean(dim=(1, 2))
        gaps += [("probability", gap[:-3].sum(), 0.03), ("entropy", gap[-3], 0.02), ("variation ratio", gap[-1], 0.02)]
        gaps += [("mutual information", gap[-2], 1e-4 + 0.1 * float(expected.maps[-2].mean()))]
    if actual.labels is not None and expected.labels is not None:
        gaps += [("labels", (actual.labels != expected.labels).float().mean(), 0.05)]
    if actual.steering is not None and expected.steering is not None:
        means, variances = (actual.steering - expected.steering).abs().mean(dim=1)
        noise = float(expected.steering[1].mean())
        deviation = (noise + float(expected.steering[0].var(correction=0))) ** 0.5
        gaps += [("steering", means, 0.2 * deviation), ("steering noise", variances, 0.1 * noise)]
    for name, difference, limit in gaps:
        if not difference <= limit:
            raise DeviceError(f"{name} differs from the plain path by {float(difference):.3g}, more than {limit:.3g}")
