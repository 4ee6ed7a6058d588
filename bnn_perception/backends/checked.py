"""Using a faster backend only once it has been shown to agree with the plain one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bnn_perception.backends.interface import Backend, Measures
from bnn_perception.errors import DeviceError, RestartError, one_line


@dataclass(frozen=True)
class Candidate:
    name: str
    build: Callable[[], Backend]


class CheckedBackend:
    """This uses the first candidate that works and agrees with the plain backend, and that one if none does.

    The check is repeated for each new size of frame or batch, and each sample count, since each needs a new graph.
    """

    def __init__(self, plain: Backend, candidates: Sequence[Candidate]) -> None:
        self.fallbacks: list[str] = []
        self._plain = plain
        self._candidates = list(candidates)
        self._fast: Backend | None = None
        self._checked: set[tuple[torch.Size, int]] = set()
        self._lost: RestartError | None = None

    @property
    def name(self) -> str:
        return self._candidates[0].name if self._candidates else self._plain.name

    @property
    def batch_size(self) -> int:
        return self._plain.batch_size

    def resample(self, seed: int, samples: int) -> None:
        self._seed, self._samples = seed, samples
        for backend in (self._plain, self._fast):
            if backend:
                backend.resample(seed, samples)

    def __call__(self, frames: Tensor) -> Measures:
        if self._lost:
            raise self._lost
        if self._candidates and (frames.shape, self._samples) not in self._checked:
            self._choose(frames)
        return (self._fast or self._plain)(frames)

    def time_stages(self, frames: Tensor) -> dict[str, float]:
        return self._plain.time_stages(frames)

    def _choose(self, frames: Tensor) -> None:
        expected = self._plain(frames)
        while self._candidates:
            try:
                if self._fast is None:
                    self._fast = self._candidates[0].build()
                    self._fast.resample(self._seed, self._samples)
                check_agreement(self._fast(frames), expected)
            except RestartError as error:
                self._lost = error
                raise
            except Exception as error:  # Triton's compiler and CUDA's capture raise errors of many kinds.
                self.fallbacks.append(f"{self._candidates.pop(0).name} failed: {one_line(error)}")
                self._fast = None
                self._checked.clear()
            else:
                self._checked.add((frames.shape, self._samples))
                return


def check_agreement(actual: Measures, expected: Measures) -> None:
    """Raise unless the outputs differ by no more than half precision explains. NaN never agrees."""
    # Each entry: its name, the mean difference, and the most that is allowed.
    gaps = []
    if actual.novelty is not None and expected.novelty is not None:
        gaps += [("novelty", (actual.novelty - expected.novelty).abs().mean(), 0.005)]
    if actual.features is not None and expected.features is not None:
        similarity = torch.cosine_similarity(actual.features.float(), expected.features.float())
        gaps += [("the features", 1 - similarity.mean(), 0.005)]
    if actual.maps is not None and expected.maps is not None:
        gap = (actual.maps - expected.maps).abs().mean(dim=(0, 2, 3))
        gaps += [("probability", gap[:-3].sum(), 0.03), ("entropy", gap[-3], 0.02), ("variation ratio", gap[-1], 0.02)]
        gaps += [("mutual information", gap[-2], 1e-4 + 0.1 * float(expected.maps[:, -2].mean()))]
    if actual.opinion is not None and expected.opinion is not None:
        gaps += [("the second opinion", (actual.opinion - expected.opinion).abs().sum(dim=1).mean(), 0.03)]
    if actual.labels is not None and expected.labels is not None:
        gaps += [("labels", (actual.labels != expected.labels).float().mean(), 0.05)]
    if actual.steering is not None and expected.steering is not None:
        means, variances = (actual.steering - expected.steering).abs().mean(dim=(0, 2))
        noise = float(expected.steering[:, 1].mean())
        deviation = (noise + float(expected.steering[:, 0].var(dim=1, correction=0).mean())) ** 0.5
        gaps += [("steering", means, 0.2 * deviation), ("steering noise", variances, 0.1 * noise)]
    for name, difference, limit in gaps:
        if not difference <= limit:
            raise DeviceError(f"{name} differs from the plain path by {float(difference):.3g}, more than {limit:.3g}")
