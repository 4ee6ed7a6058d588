"""A user's torch module as a model, sampled through its own dropout, and its calibration on disk."""

import functools
import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from bnn_perception.answers import Answer
from bnn_perception.errors import BundleError, ConfigError, one_line
from bnn_perception.heads.segmentation import SampledLogits
from bnn_perception.heads.steering import SampledAngles
from bnn_perception.model.bundle import read_tensors, write_tensors
from bnn_perception.model.interface import Draw, Encode, Model, Samples
from bnn_perception.model.manifest import Description
from bnn_perception.model.network import Network
from bnn_perception.model.sessions import Providers
from bnn_perception.ood.fitting import CENTRES, check_enough_frames, fit_novelty
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.novelty import NoveltyDetector, NoveltyReference, NoveltySpec
from bnn_perception.ood.risk import RiskSpec
from bnn_perception.posterior.monte_carlo import MonteCarlo
from bnn_perception.posterior.networks import Networks
from bnn_perception.posterior.switching import MAIN, chosen_output, ordinary_pass
from bnn_perception.schema import Schema, explain
from bnn_perception.staging import flush_to_disk
from bnn_perception.uncertainty.tensors import Tensors

_FOLDS = 5


class LiveModel(Model):
    """The module is given one frame at a time, so that every frame meets the same dropout masks."""

    def __init__(self, network: Network, calibration: Path | None, ignore: IgnoreMask) -> None:
        self._network, self._calibration, self._ignore = network, calibration, ignore
        self._output = MAIN if network.output is None else network.output
        self._sampler = MonteCarlo(network.module, samples=1, seed=0, output=self._output)
        self._feature_layer: nn.Module | None = None
        self.device = next((parameter.device for parameter in network.module.parameters()), self.device)

    @functools.cached_property
    def description(self) -> Description:
        description = self._network.describe(self.detector.spec if self.detector else None)
        risk = self._stored[1] if self._stored else None
        return description.model_copy(update={"risk": risk, "sha256": {"network": self._identity}})

    @property
    def fingerprint(self) -> str:
        """This leaves out what is fitted at start-up, whose rounding can differ from one machine to the next."""
        network, digest = self._network, hashlib.sha256(self._identity.encode())
        digest.update(network.model_dump_json(exclude={"module", "preprocess", "familiar"}).encode())
        for rgb in network.familiar:
            digest.update(rgb.tobytes())
        if self._calibration and self.detector:
            digest.update(self.detector.spec.model_dump_json().encode() + _bytes(self.detector.reference.centres))
        if self.description.risk:
            digest.update(self.description.risk.model_dump_json().encode())
        return digest.hexdigest()

    @functools.cached_property
    def _stored(self) -> tuple[NoveltyDetector, RiskSpec | None] | None:
        classes = len(self._network.classes)
        return read_calibration(self._calibration, self._identity, classes) if self._calibration else None

    @functools.cached_property
    def detector(self) -> NoveltyDetector | None:
        """It comes from the calibration if there is one, and otherwise is fitted to the network's familiar frames."""
        if self._stored:
            return self._stored[0]
        if not (familiar := self._network.familiar):
            return None
        check_enough_frames(len(familiar), rate := self._network.false_alarm_rate)
        features = [self.features(torch.from_numpy(rgb.copy())[None])[0].cpu() for rgb in familiar]
        folds = np.arange(len(features)) * _FOLDS // len(features)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            return fit_novelty(features.__getitem__, folds, centres=CENTRES, false_alarm_rate=rate, ignore=self._ignore)

    @property
    def execution(self) -> str:
        return "a plain loop" if self._sampler.fallback else "the shared part once"

    @property
    def fallbacks(self) -> list[str]:
        return list(filter(None, [self._sampler.fallback, self._sampler.unsampled]))

    def to(self, device: torch.device, providers: Providers | None = None) -> None:
        self._network.module.to(device)
        self.device = device
        if self.detector:
            self.detector.reference.to(device)

    def features(self, frames: Tensor, encode: Encode | None = None) -> Tensor:
        batches = [self._input(frame) for frame in frames]
        with self._recording_features(batches[0]) as features:
            for inputs in batches:
                ordinary_pass(self._network.module, inputs)
        return torch.cat(features)

    def draw(self, seed: int, samples: int, *, deterministic: bool = False) -> Draw:
        return Draw(seed, samples, deterministic)

    def ask(self, frame: Tensor, answer: Answer | None, draw: Draw) -> Iterable[Tensor]:
        """Give the stacked outputs, and then the features if they are needed."""
        super().ask(frame, answer, draw)
        inputs, features = self._input(frame[0]), []
        self._sampler.seed, self._sampler.samples = draw.seed, draw.samples
        with ExitStack() as stack, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* (cannot be traced|not sampled)")  # `fallbacks` says so.
            if self.detector:
                features = stack.enter_context(self._recording_features(inputs))
            sampled = self._sampler(inputs)
        if draw.deterministic:
            ordinary = chosen_output(ordinary_pass(self._network.module, inputs), self._output)
            sampled = torch.cat([sampled, ordinary[None]])
        return [sampled[None], *features[-1:]]

    def answers(self, said: Sequence[Iterable[Tensor]], camera: tuple[int, int]) -> Tensors:
        return dict(zip(("passes", "features"), map(torch.cat, zip(*said, strict=True)), strict=False))

    def sample(self, inputs: Tensors, networks: list[Networks], *, deterministic: bool = False) -> Samples:
        outputs = inputs["passes"]
        if self._network.task == "steering":
            values = outputs.flatten(2).float()
            means, variances = self._network.in_radians(values).unbind(1)
            return {"steering": SampledAngles(means, variances, values if self._network.bins else None)}
        if outputs.ndim != 6 or outputs.shape[2:4] != (1, len(self._network.classes)):
            raise ConfigError(
                f"The module must give logits of 1 x {len(self._network.classes)} classes x h x w, "
                f"but gave {list(outputs.shape[2:])}."
            )
        return {"segmentation": SampledLogits(outputs[:, :, 0])}

    def write_calibration(self, calibrated: Description, reference: NoveltyReference, folder: Path) -> str:
        manifest = _Manifest(
            network=self._identity,
            channels=reference.centres.shape[1],
            sha256=write_tensors(reference, folder / "novelty.safetensors"),
            **calibrated.model_dump(include={"novelty", "risk"}),
        )
        (folder / "calibration.json").write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        flush_to_disk(folder)
        return "Calibration, to pass as --calibration beside --model"

    def _input(self, frame: Tensor) -> Tensor:
        return self._network.preprocess(frame.cpu().numpy().copy()).to(self.device)

    @functools.cached_property
    def _identity(self) -> str:
        """Return a checksum of the weights and the feature layer's name. It cannot cover the code."""
        network, digest = self._network, hashlib.sha256(str(self._network.feature_layer).encode())
        for tensor in network.module.state_dict().values():
            digest.update(_bytes(tensor) if isinstance(tensor, Tensor) else b"")
        return digest.hexdigest()

    def _recording_features(self, inputs: Tensor) -> AbstractContextManager[list[Tensor]]:
        if self._feature_layer is None:
            self._feature_layer = self._find_feature_layer(inputs)
        return _recording(self._feature_layer, inputs=self._network.feature_layer is None)

    def _find_feature_layer(self, inputs: Tensor) -> nn.Module:
        """If the network names no layer, the features are the input of its first dropout layer."""
        module, name = self._network.module, self._network.feature_layer
        if name is None:
            called: list[nn.Module] = []
            with ExitStack() as stack:
                for layer in module.modules():
                    if isinstance(layer, nn.modules.dropout._DropoutNd):
                        stack.enter_context(layer.register_forward_pre_hook(lambda layer, _: called.append(layer)))
                ordinary_pass(module, inputs)
            if not called:
                raise ConfigError("This network has no dropout layer to take features from. Name its feature_layer.")
        layer = called[0] if name is None else module.get_submodule(name)
        with _recording(layer, inputs=name is None) as once:
            ordinary_pass(module, inputs)
        with _recording(layer, inputs=name is None) as sampled, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._sampler(inputs)
        if len(once) != 1 or not once[0].allclose(sampled[-1], atol=1e-5):
            raise ConfigError("The feature_layer must run once in a pass, before any dropout.")
        return layer


@contextmanager
def _recording(layer: nn.Module, *, inputs: bool) -> Iterator[list[Tensor]]:
    """Collect the layer's outputs, or its inputs, each as float32 `1 x channels x rows x columns`."""
    found: list[Tensor] = []

    def keep(value: object) -> None:
        if not isinstance(value, Tensor) or value.ndim not in (2, 4):
            raise ConfigError("The feature_layer must give one tensor: 1 x channels, or 1 x channels x h x w.")
        found.append((value if value.ndim == 4 else value[:, :, None, None]).to(torch.float32, copy=True))

    with (
        layer.register_forward_pre_hook(lambda _, arguments: keep(arguments[0]))
        if inputs
        else layer.register_forward_hook(lambda _, __, output: keep(output))
    ):
        yield found


def _bytes(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()


class _Manifest(Schema):
    format_version: Literal[1] = 1
    network: str
    """The checksum of the network that it was made for."""
    channels: Annotated[int, pydantic.Field(ge=1, le=1 << 20)]
    novelty: NoveltySpec
    risk: RiskSpec | None = None
    sha256: str


def read_calibration(folder: Path, network: str, classes: int) -> tuple[NoveltyDetector, RiskSpec | None]:
    path = folder / "calibration.json"
    try:
        manifest = _Manifest.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except pydantic.ValidationError as error:
        raise BundleError(f"{path}: {explain(error)}.") from error
    except (OSError, ValueError) as error:
        raise BundleError(f"{path} cannot be read: {one_line(error)}. `bnn calibrate` writes it.") from error
    if manifest.network != network:
        raise BundleError(f"{folder} was made for other weights or another feature layer. Calibrate again.")
    if manifest.risk and not manifest.risk.fits(classes):
        raise BundleError(f"{folder} was made for another number of classes. Calibrate again.")
    spec = manifest.novelty
    reference = NoveltyReference(spec, manifest.channels)
    read_tensors(reference, folder / "novelty.safetensors", manifest.sha256)
    return NoveltyDetector(spec, reference), manifest.risk
