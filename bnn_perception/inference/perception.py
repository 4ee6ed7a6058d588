"""`Perception`: a bundle, or the user's own network, ready to run."""

import dataclasses
import math
import operator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.errors import ConfigError, FrameError, InferenceError
from bnn_perception.inference.cuda import choose_device, cuda_candidates
from bnn_perception.inference.custom import ModuleRunner
from bnn_perception.inference.int8 import INT8, quantise
from bnn_perception.inference.pipeline import Outputs, Pipeline
from bnn_perception.inference.prediction import (
    Deterministic,
    FrameMeans,
    Map,
    OutOfDistribution,
    Prediction,
    Segmentation,
    Steering,
)
from bnn_perception.inference.runner import CheckedRunner, Runner, check_agreement
from bnn_perception.network.bundle import Bundle, is_factory, load_bundle
from bnn_perception.network.custom import Network, load_network
from bnn_perception.network.manifest import Description
from bnn_perception.network.novelty import IgnoreMask, frame_score
from bnn_perception.network.trunk import blotches
from bnn_perception.samples import MAX_SAMPLES, checked_samples
from bnn_perception.samples import MIN_SAMPLES as MIN_SAMPLES
from bnn_perception.uncertainty.alarm import p_value
from bnn_perception.uncertainty.regression import regression_measures


class Perception:
    """Call it with a frame to get a `Prediction`. One instance serves one thread at a time."""

    def __init__(
        self,
        bundle: Bundle | Network,
        *,
        device: str = "auto",
        samples: int = 32,
        seed: int = 0,
        steering: bool = True,
        ignore: NDArray[np.generic] | None = None,
        deterministic: bool = False,
    ) -> None:
        self.device = choose_device("cpu" if device == INT8 else device)
        self._samples, self._seed = checked_samples(samples), _checked_seed(seed)
        self._ignore = IgnoreMask(ignore)
        self._deterministic = deterministic
        self._runner: CheckedRunner | ModuleRunner
        self.manifest: Description
        if isinstance(bundle, Network):
            if deterministic or (not steering and bundle.task == "steering"):
                raise ConfigError(
                    "A network of your own has no deterministic pass, and its task cannot be switched off."
                )
            if device == INT8:
                raise ConfigError(f"{INT8} runs a bundle's trunk. For a network of your own, choose the device cpu.")
            self._runner = ModuleRunner(bundle, self.device, self._ignore)
            self.manifest, reference, self._most = (
                bundle.describe(self._runner.novelty),
                self._runner.reference,
                MAX_SAMPLES,
            )
        else:
            if not steering:
                manifest = bundle.manifest.model_copy(update={"steering": None})
                bundle = dataclasses.replace(bundle, manifest=manifest, steering=None)
            self._runner = _bundle_runner(bundle, self.device, deterministic, int8=device == INT8)
            self.manifest, reference = bundle.manifest, bundle.novelty
            heads = bundle.manifest.segmentation, bundle.manifest.steering
            self._most = max((head.networks for head in heads if head), default=MAX_SAMPLES)
        self._calibration = None if reference is None else reference.calibration.cpu().numpy()
        self._runner.resample(self._seed, self._samples)

    @classmethod
    def load(
        cls,
        model: str | Path = "road",
        *,
        device: str = "auto",
        samples: int = 32,
        seed: int = 0,
        steering: bool = True,
        ignore: NDArray[np.generic] | None = None,
        deterministic: bool = False,
    ) -> "Perception":
        """Load a shipped bundle by name, any other by its folder, or a `Network` as `package.module:factory`.

        `ignore` is a mask of any size that covers the frame. Where it is not zero, as on the bonnet, pixels
        still get results but stay out of the alarm's score and the frame means. `deterministic` adds
        `Prediction.deterministic`.
        """
        return cls(
            load_network(str(model)) if is_factory(model) else load_bundle(model),
            device=device,
            samples=samples,
            seed=seed,
            steering=steering,
            ignore=ignore,
            deterministic=deterministic,
        )

    @property
    def samples(self) -> int:
        """T: as many as were asked for, or as an ensemble has. Changing it keeps the networks that both share."""
        return min(self._samples, self._most)

    @samples.setter
    def samples(self, samples: int) -> None:
        if checked_samples(samples) != self._samples:
            self._samples = int(samples)
            self._runner.resample(self._seed, self._samples)

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        """Draw new networks: those that loading with this seed would give."""
        self._seed = _checked_seed(seed)
        self._runner.resample(self._seed, self._samples)

    @property
    def backend(self) -> str:
        """The way that frames are being run. On CUDA it is settled by the first frame."""
        return self._runner.name

    @property
    def fallbacks(self) -> tuple[str, ...]:
        """Why each faster way of running was given up."""
        return tuple(self._runner.fallbacks)

    def warm_up(self, height: int = 480, width: int = 640) -> None:
        """Do the first frame's one-off work now: on CUDA, compiling, capturing and the check against the plain path."""
        self(blotches(height, width)[0].permute(1, 2, 0).numpy())

    def __call__(self, rgb: NDArray[np.uint8]) -> Prediction:
        """`rgb` is uint8, `height x width x 3`."""
        return self._predict(self._runner(_checked_frame(rgb)))

    def check_against(self, reference: "Perception", rgb: NDArray[np.uint8]) -> None:
        """Raise `DeviceError` if the two differ on this frame by more than half precision explains."""
        frame = _checked_frame(rgb)
        check_agreement(self._runner(frame), reference._runner(frame))

    def time_stages(self, rgb: NDArray[np.uint8]) -> dict[str, float]:
        """Seconds in each stage of the plain path, for this frame. A network of your own has no stages."""
        return self._runner.time_stages(_checked_frame(rgb)) if isinstance(self._runner, CheckedRunner) else {}

    def _predict(self, outputs: Outputs) -> Prediction:
        if not all(
            np.isfinite(tensor.numpy()).all() for tensor in outputs if tensor is not None and tensor.is_floating_point()
        ):
            raise InferenceError("The network's output for this frame is not finite.")
        novelty = None if outputs.novelty is None else outputs.novelty.numpy()
        segmentation = means = deterministic = None
        if outputs.maps is not None and outputs.labels is not None:
            maps = outputs.maps.numpy()
            segmentation = Segmentation(outputs.labels.numpy(), maps[:-3], *maps[-3:])
            means = FrameMeans(*map(self._mean, maps[-3:]))
        elif outputs.bin_measures is not None:
            means = FrameMeans(*outputs.bin_measures.tolist())
        if self._deterministic:
            point = None if outputs.point_probabilities is None else outputs.point_probabilities.numpy()
            doubt = None if point is None else 1 - self._mean(point.max(axis=0))
            deterministic = Deterministic(point, doubt, _steering(outputs.point_steering))
        return Prediction(segmentation, _steering(outputs.steering), novelty, self._ood(novelty), means, deterministic)

    def _mean(self, values: Map) -> float:
        return float(values[self._ignore.counted(values.shape)].mean(dtype=np.float64))

    def _ood(self, novelty: Map | None) -> OutOfDistribution:
        if novelty is None or self._calibration is None or self.manifest.novelty is None:
            return OutOfDistribution(math.nan, math.nan, False)
        score = frame_score(novelty[self._ignore.counted(novelty.shape)])
        p = p_value(score, self._calibration)
        return OutOfDistribution(score, p, p < self.manifest.novelty.false_alarm_rate)


def _bundle_runner(bundle: Bundle, device: torch.device, deterministic: bool, *, int8: bool) -> CheckedRunner:
    trunk = bundle.load_trunk()
    pipeline = Pipeline(quantise(trunk) if int8 else trunk, bundle, device, deterministic=deterministic)
    if device.type == "cuda":
        return CheckedRunner(Runner(pipeline), "plain CUDA, float32", cuda_candidates(pipeline))
    return CheckedRunner(Runner(pipeline), "CPU, 8-bit trunk" if int8 else "CPU, float32")


def _steering(sampled: Tensor | None) -> Steering | None:
    if sampled is None:
        return None
    mean, aleatoric, epistemic = (float(value) for value in regression_measures(*sampled))
    return Steering(mean, aleatoric, epistemic, *sampled.numpy())


def _checked_frame(rgb: NDArray[np.uint8]) -> Tensor:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,) or not rgb.size:
        found = f"{rgb.dtype} of shape {rgb.shape}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise FrameError(f"A frame must be a uint8 array of height x width x 3 in RGB order, not {found}.")
    if not rgb.flags.c_contiguous or not rgb.flags.writeable or min(rgb.strides) < 0:
        rgb = rgb.copy()
    return torch.from_numpy(rgb)


def _checked_seed(seed: int) -> int:
    if operator.index(seed) < 0:
        raise ConfigError(f"seed must not be negative, but is {seed}.")
    return int(seed)
