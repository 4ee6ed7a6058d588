"""`Perception` joins a model, a backend and a detector into a function from frames to predictions."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.backends.checked import check_agreement
from bnn_perception.backends.interface import Backend, Measures
from bnn_perception.backends.kinds import choose_placement, make_backend
from bnn_perception.backends.plain import novelty_measures
from bnn_perception.backends.shared import SharedBackends
from bnn_perception.errors import ConfigError, FrameError, InferenceError
from bnn_perception.inference.prediction import (
    Deterministic,
    FrameMeans,
    Map,
    OutOfDistribution,
    Prediction,
    Segmentation,
    Steering,
)
from bnn_perception.model.kinds import ModelSource, make_model, read_model
from bnn_perception.ood.detector import IgnoreMask
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.ood.risk import NOT_FAMILIAR, PixelDoubts
from bnn_perception.samples import checked_samples
from bnn_perception.tasks.images import blotches
from bnn_perception.uncertainty.regression import regression_measures


class Perception:
    """Call it with a frame to get a `Prediction`. One instance serves one thread at a time."""

    def __init__(
        self,
        bundle: ModelSource,
        *,
        device: str = "auto",
        precision: str = "auto",
        samples: int = 32,
        seed: int = 0,
        steering: bool = True,
        ignore: NDArray[np.generic] | None = None,
        calibration: str | Path | None = None,
        deterministic: bool = False,
        backend: str = "auto",
        shared: SharedBackends | None = None,
    ) -> None:
        self.device, precision = choose_placement(device, precision)
        self._samples, self._seed = checked_samples(samples), _checked_seed(seed)
        self.ignore = IgnoreMask(ignore)
        self._deterministic = deterministic
        model = make_model(bundle, steering=steering, calibration=calibration, ignore=self.ignore)
        place = functools.partial(
            make_backend, device=self.device, precision=precision, kind=backend, deterministic=deterministic
        )
        self._backend: Backend
        if shared and (common := model.uncalibrated()):
            key = common[0], self.device, precision, backend, deterministic, self._samples, self._seed
            self.model, self._backend = model, shared.for_camera(key, lambda: place(common[1], novelty=False)[1])
            if isinstance(model.detector, NoveltyDetector):
                model.detector.reference.to(self.device)
        else:
            self.model, self._backend = place(model)
        self.manifest = self.model.description
        self._backend.resample(self._seed, self._samples)

    @classmethod
    def load(
        cls,
        model: str | Path = "road",
        *,
        device: str = "auto",
        precision: str = "auto",
        samples: int = 32,
        seed: int = 0,
        steering: bool = True,
        ignore: NDArray[np.generic] | None = None,
        calibration: str | Path | None = None,
        deterministic: bool = False,
        backend: str = "auto",
        shared: SharedBackends | None = None,
    ) -> "Perception":
        """Load a shipped bundle by name, any other by its folder, or a `Network` as `package.module:factory`.

        `ignore` is a mask of any size that covers the frame. Where it is not zero, as on the bonnet, pixels
        still get results but stay out of the alarm's score and the frame means. `calibration` is a folder that
        `bnn calibrate` wrote for this model. `deterministic` adds `Prediction.deterministic`. Instances that are given
        the same `shared` run on one copy of the network.
        """
        return cls(
            read_model(model),
            device=device,
            precision=precision,
            calibration=calibration,
            samples=samples,
            seed=seed,
            steering=steering,
            ignore=ignore,
            deterministic=deterministic,
            backend=backend,
            shared=shared,
        )

    @property
    def samples(self) -> int:
        """T: as many as were asked for, or as an ensemble has. Changing it keeps the networks that both share."""
        return min(self._samples, self.model.most_samples)

    @samples.setter
    def samples(self, samples: int) -> None:
        if checked_samples(samples) != self._samples:
            self._samples = int(samples)
            self._backend.resample(self._seed, self._samples)

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        """Draw new networks: those that loading with this seed would give."""
        self._seed = _checked_seed(seed)
        self._backend.resample(self._seed, self._samples)

    @property
    def backend(self) -> str:
        """Return the way that frames are being run. On CUDA it is settled by the first frame."""
        return self._backend.name

    @property
    def fallbacks(self) -> tuple[str, ...]:
        """Why each faster way of running was given up."""
        return tuple(self._backend.fallbacks)

    @property
    def batch_size(self) -> int:
        """Return the most frames that are worth giving to `batch` at once."""
        return self._backend.batch_size

    def warm_up(self, height: int = 480, width: int = 640) -> None:
        """Do the first frame's one-off work now: on CUDA, compiling, capturing and the check against the plain path."""
        self(blotches(height, width)[0].permute(1, 2, 0).numpy())

    def __call__(self, rgb: NDArray[np.uint8]) -> Prediction:
        """`rgb` is uint8, `height x width x 3`."""
        return self.batch([rgb])[0]

    def batch(self, frames: Iterable[NDArray[np.uint8]]) -> list[Prediction]:
        """Give the prediction of each frame, as single calls would. The frames may differ in size."""
        predictions = []
        for _, alike in itertools.groupby(map(_checked_frame, frames), key=Tensor.size):
            while chunk := list(itertools.islice(alike, self._backend.batch_size)):
                measures = self._backend(chunk[0] if len(chunk) == 1 else torch.cat(chunk))
                if measures.features is not None and self.model.detector:
                    found = novelty_measures(self.model.detector, measures.features.to(self.device))
                    measures = measures._replace(features=None, **{name: each.cpu() for name, each in found.items()})
                predictions += [self._predict(measures.map(operator.itemgetter(n))) for n in range(len(chunk))]
        return predictions

    def check_against(self, reference: "Perception", rgb: NDArray[np.uint8]) -> None:
        """Raise `DeviceError` if the two differ on this frame by more than half precision explains."""
        frame = _checked_frame(rgb)
        check_agreement(self._backend(frame), reference._backend(frame))

    def time_stages(self, rgb: NDArray[np.uint8]) -> dict[str, float]:
        """Give the seconds in each stage of the plain path, for this frame."""
        return self._backend.time_stages(_checked_frame(rgb))

    def _predict(self, measures: Measures) -> Prediction:
        """`measures` are those of one frame, without the batch axis."""
        values = [tensor.numpy() for tensor in measures if tensor is not None and tensor.is_floating_point()]
        if not all(np.isfinite(each).all() for each in values):
            raise InferenceError("The network's output for this frame is not finite.")
        segmentation = means = deterministic = novelty = risk = None
        ood = OutOfDistribution(math.nan, math.nan, False)
        if measures.novelty is not None and self.model.detector:
            novelty = measures.novelty.numpy()
            ood = self.model.detector.assess(novelty, self.ignore)
        if measures.maps is not None and measures.labels is not None:
            maps = measures.maps.numpy()
            judges, mask = maps[:-3], None
            if measures.opinion is not None:
                judges, mask = measures.opinion.numpy(), measures.labels.numpy()
            spec, doubts = self.manifest.valid_risk, PixelDoubts.of(judges, self.manifest.drivable, mask)
            entropy, information, variation = maps[-3:]
            wrong = spec.error_probability(doubts)
            segmentation = Segmentation(measures.labels.numpy(), maps[:-3], entropy, information, variation, wrong)
            means = FrameMeans(*map(self._mean, maps[-3:]))
            reason = NOT_FAMILIAR if ood.flagged or self._is_unlike_the_labelled(measures) else ""
            risk = spec.assess(doubts, self.manifest.drivable, self.ignore.counted(maps.shape[1:]), why_no_bound=reason)
        elif measures.bin_measures is not None:
            means = FrameMeans(*measures.bin_measures.tolist())
        if self._deterministic:
            point = None if measures.point_probabilities is None else measures.point_probabilities.numpy()
            doubt = None if point is None else 1 - self._mean(point.max(axis=0))
            deterministic = Deterministic(point, doubt, _steering(measures.point_steering))
        steering = _steering(measures.steering) if self.manifest.steering else None  # A shared backend always steers.
        embedding = None if measures.embedding is None else measures.embedding.numpy()
        return Prediction(segmentation, steering, novelty, ood, means, deterministic, risk, embedding)

    def _is_unlike_the_labelled(self, measures: Measures) -> bool:
        labelled, novelty = self.manifest.novelty and self.manifest.novelty.labelled, measures.labelled_novelty
        return bool(labelled and novelty is not None and self._mean(novelty.numpy()) > labelled.limit)

    def _mean(self, values: Map) -> float:
        return float(values[self.ignore.counted(values.shape)].mean(dtype=np.float64))


def _steering(sampled: Tensor | None) -> Steering | None:
    if sampled is None:
        return None
    mean, aleatoric, epistemic = (float(value) for value in regression_measures(*sampled))
    return Steering(mean, aleatoric, epistemic, *sampled.numpy())


def _checked_frame(rgb: NDArray[np.uint8]) -> Tensor:
    """Give the frame as a batch of one."""
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        found = f"{rgb.dtype} of shape {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise FrameError(f"A frame must be a uint8 array of height x width x 3 in RGB order, not {found}.")
    if not rgb.flags.c_contiguous or not rgb.flags.writeable or min(rgb.strides) < 0:
        rgb = rgb.copy()
    return torch.from_numpy(rgb)[None]


def _checked_seed(seed: int) -> int:
    if operator.index(seed) < 0:
        raise ConfigError(f"seed must not be negative, but is {seed}.")
    return int(seed)
