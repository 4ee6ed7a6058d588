"""Running the user's own network, to the same outputs as a bundle's."""

import warnings
from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bnn_perception.errors import ConfigError
from bnn_perception.inference.pipeline import Outputs, labels_of
from bnn_perception.network.custom import Network
from bnn_perception.network.manifest import NoveltySpec
from bnn_perception.network.novelty import IgnoreMask, NoveltyReference
from bnn_perception.network.reference import check_enough_frames, fit_reference
from bnn_perception.network.segmentation import to_map
from bnn_perception.posterior.monte_carlo import MonteCarlo
from bnn_perception.uncertainty.classification import class_measures

_FOLDS = 5
_CENTRES = 512


class ModuleRunner:
    """It moves the module to `device`. `novelty` and `reference` are `None` unless it names a feature layer."""

    def __init__(self, network: Network, device: torch.device, ignore: IgnoreMask) -> None:
        self._network, self._device = network, device
        self._sampler = MonteCarlo(network.module.to(device), samples=1, seed=0)
        self.novelty: NoveltySpec | None = None
        self.reference: NoveltyReference | None = None
        if network.feature_layer is not None:
            self._fit_novelty(ignore)

    @property
    def name(self) -> str:
        return f"{self._device.type.upper()}, {'a plain loop' if self._sampler.fallback else 'the shared part once'}"

    @property
    def fallbacks(self) -> list[str]:
        return [self._sampler.fallback] if self._sampler.fallback else []

    def resample(self, seed: int, samples: int) -> None:
        self._sampler.seed, self._sampler.samples = seed, samples

    def __call__(self, frame: Tensor) -> Outputs:
        """From a uint8 `H x W x 3` frame to outputs, both on the host."""
        sampled, features = self._run(frame.numpy())
        novelty = None if self.reference is None else self.reference(features[-1])
        if self._network.task == "steering":
            steering, bin_measures = self._steering(sampled.flatten(1).float().cpu())
            novelty = None if novelty is None else to_map(novelty)[0, 0]
            return Outputs(novelty, None, None, steering, bin_measures=bin_measures)
        if sampled.ndim != 5 or sampled.shape[1:3] != (1, len(self._network.classes)):
            raise ConfigError(
                f"The module must give logits of 1 x {len(self._network.classes)} classes x h x w, "
                f"but gave {list(sampled.shape[1:])}."
            )
        probabilities, *measures = class_measures(sampled[:, 0])
        maps, labels = torch.cat([probabilities, torch.stack(measures)]), labels_of(probabilities, *frame.shape[:2])
        if novelty is not None:
            novelty = functional.interpolate(novelty, maps.shape[1:], mode="bilinear")[0, 0]
        return Outputs(novelty, maps.cpu(), labels.cpu(), None)

    def _run(self, rgb: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        """The stacked outputs, and the feature layer's as `1 x channels x rows x columns`, each time that it ran."""
        features: list[Tensor] = []

        def keep(_layer: object, _inputs: object, output: object) -> None:
            if not isinstance(output, Tensor) or output.ndim not in (2, 4):
                raise ConfigError("The feature_layer must give one tensor: 1 x channels, or 1 x channels x h x w.")
            features.append(
                (output if output.ndim == 4 else output[:, :, None, None]).to("cpu", torch.float32, copy=True)
            )

        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* cannot be traced")  # `fallbacks` says so.
            if (layer := self._network.feature_layer) is not None:
                stack.enter_context(self._network.module.get_submodule(layer).register_forward_hook(keep))
            sampled = self._sampler(self._network.preprocess(rgb.copy()).to(self._device))
        if not isinstance(sampled, Tensor):
            raise ConfigError(f"The module must give one tensor, but gave a {type(sampled).__name__}.")
        return sampled, features

    def _steering(self, outputs: Tensor) -> tuple[Tensor, Tensor | None]:
        """From `T x outputs`."""
        network, measures = self._network, None
        if outputs.shape[1] not in ([len(network.bins)] if network.bins else [1, 2]):
            wanted = f"{len(network.bins)} logits" if network.bins else "an angle, and perhaps its log variance"
            raise ConfigError(f"The module must give {wanted}, but gave {outputs.shape[1]} numbers.")
        if network.bins:
            centres, shares = torch.tensor(network.bins), outputs.softmax(dim=1)
            means, within = shares @ centres, torch.gradient(centres)[0] ** 2 / 12
            variances = (shares * ((centres - means[:, None]) ** 2 + within)).sum(dim=1)
            measures = torch.stack(class_measures(outputs)[1:])
        else:
            means = outputs[:, 0]
            variances = outputs[:, 1].exp() if outputs.shape[1] == 2 else torch.full_like(means, network.noise_variance)
        return torch.stack([network.radians * means, network.radians**2 * variances]), measures

    def _fit_novelty(self, ignore: IgnoreMask) -> None:
        familiar, rate = self._network.familiar, self._network.false_alarm_rate
        check_enough_frames(len(familiar), rate)
        # The first call tries the module out, so it has several passes to compare.
        passes = self._run(familiar[0])[1]
        if len(passes) < 2 or passes[0].shape != passes[1].shape or not passes[0].allclose(passes[1], atol=1e-5):
            raise ConfigError("The feature_layer must run once in a pass, before any dropout.")
        features = [self._run(rgb)[1][-1][0] for rgb in familiar]
        folds = np.arange(len(features)) * _FOLDS // len(features)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            self.novelty, self.reference = fit_reference(
                features.__getitem__, folds, centres=_CENTRES, false_alarm_rate=rate, ignore=ignore
            )
