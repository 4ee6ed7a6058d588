"""`Perception` is the predictor as a function from NumPy frames to predictions."""

import itertools
import operator
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.answers import Answer
from bnn_perception.errors import ConfigError, FrameError, InferenceError
from bnn_perception.inference.prediction import Prediction
from bnn_perception.model.interface import Samples
from bnn_perception.model.kinds import ModelSource, make_model, read_model
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.runtime.checked import Runtime, check_agreement
from bnn_perception.runtime.predictor import Predictor
from bnn_perception.runtime.runtimes import choose_placement, choose_runtime, turn_on
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.schema import checked_samples
from bnn_perception.uncertainty.tensors import Tensors, dummy_image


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
        shared: SharedBackbones | None = None,
    ) -> None:
        self.device = choose_placement(device, precision)
        self._samples, self._seed = checked_samples(samples), _checked_seed(seed)
        self.ignore = IgnoreMask(ignore)
        self.model = make_model(bundle, steering=steering, calibration=calibration, ignore=self.ignore)
        self.predictor = Predictor(self.model, self.ignore, deterministic=deterministic)
        self.manifest = self.model.description
        self._is_shared = shared is not None
        with turn_on(self.device):
            self.runtime = choose_runtime(
                self.predictor, device=device, precision=precision, backend=backend, shared=shared
            )
        self._redraw()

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
        shared: SharedBackbones | None = None,
    ) -> "Perception":
        """Load a shipped bundle by name, any other by its folder, or a `Network` as `package.module:factory`.

        `ignore` is a mask of any size that covers the frame. Where it is not zero, as on the bonnet, pixels
        still get results but stay out of the alarm's score and the frame means. `calibration` is a folder that
        `bnn calibrate` wrote for this model. `deterministic` adds `Prediction.deterministic`. Instances that are given
        the same `shared` run on one copy of the backbone.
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
            self._redraw()

    @property
    def seed(self) -> int:
        return self._seed

    def reseed(self, seed: int) -> None:
        """Draw new networks: those that loading with this seed would give."""
        self._seed = _checked_seed(seed)
        self._redraw()

    @property
    def backend(self) -> str:
        """Return the way that frames are being run. On CUDA it is settled by the first frame."""
        return ", ".join(filter(None, [self.runtime.name, self.model.execution, "shared" if self._is_shared else ""]))

    @property
    def fallbacks(self) -> tuple[str, ...]:
        """Why each faster way of running was given up."""
        return (*self.runtime.fallbacks, *self.model.fallbacks)

    @property
    def batch_size(self) -> int:
        """Return the most frames that are worth giving to `batch` at once."""
        return self.runtime.batch_size

    def warm_up(self, height: int = 480, width: int = 640, frames: int = 1) -> None:
        """Do the first frame's one-off work now: on CUDA, compiling, capturing and the check against the plain path."""
        self._outputs(
            dummy_image(height, width).permute(0, 2, 3, 1).repeat(frames, 1, 1, 1), [self.model.any_answer()] * frames
        )

    def __call__(self, rgb: NDArray[np.uint8], answer: Answer | None = None) -> Prediction:
        """`rgb` is uint8, `height x width x 3`. A bundle that listens to a topic needs their `answer` for it."""
        return self.batch([rgb], [answer])[0]

    def batch(self, frames: Iterable[NDArray[np.uint8]], answers: Iterable[Answer | None] = ()) -> list[Prediction]:
        """Give the prediction of each frame, as single calls would. The frames may differ in size."""
        pairs = zip(map(_checked_frame, frames), itertools.chain(answers, itertools.repeat(None)), strict=False)
        predictions = []
        for shape, alike in itertools.groupby(pairs, key=lambda pair: pair[0].shape):
            while chunk := list(itertools.islice(alike, self.batch_size)):
                pictures, heard = zip(*chunk, strict=True)
                outputs = self._outputs(pictures[0] if len(chunk) == 1 else torch.cat(pictures), heard)
                arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
                if not all(np.isfinite(each).all() for each in arrays.values() if each.dtype.kind == "f"):
                    raise InferenceError("The network's output for this frame is not finite.")
                for number, answer in enumerate(heard):
                    own = {name: each[number] for name, each in arrays.items()}
                    predictions.append(self.predictor.prediction(own, (shape[1], shape[2]), answer))
        return predictions

    def check_against(self, reference: "Perception", rgb: NDArray[np.uint8]) -> None:
        """Raise `DeviceError` if the two differ on this frame by more than half precision explains."""
        frame, answers = _checked_frame(rgb), [self.model.any_answer()]
        check_agreement(self._outputs(frame, answers), reference._outputs(frame, answers))

    def time_stages(self, rgb: NDArray[np.uint8], answer: Answer | None = None) -> dict[str, float]:
        """Give the seconds in each stage, for this frame."""
        ends = {"start": time.perf_counter()}

        def note_end(stage: str) -> None:
            if self.device.type == "cuda":
                torch.cuda.current_stream(self.device).synchronize()
            ends[stage] = time.perf_counter()

        self._outputs(_checked_frame(rgb), [self.model.any_answer() if answer is None else answer], note_end)
        return {stage: ends[stage] - ends[before] for before, stage in itertools.pairwise(ends)}

    @torch.no_grad()
    def features(self, rgb: NDArray[np.uint8]) -> Tensor:
        """Give what novelty is fitted to, `channels x rows x columns` on the host."""
        return self.model.features(_checked_frame(rgb).to(self.device), self.runtime.plain.encode)[0].cpu()

    @torch.no_grad()
    def sample(self, rgb: NDArray[np.uint8], answer: Answer | None = None) -> tuple[Tensors, Samples]:
        """Give the predictor's inputs and each task's samples before they are reduced, for fitting."""
        frame, draw = _checked_frame(rgb).to(self.device), self.draw
        inputs = self.model.images(frame) | self.model.answers([self.model.ask(frame, answer, draw)], rgb.shape[:2])
        inputs = self.predictor.encoded(inputs, self.runtime.plain.encode)
        return inputs, self.model.sample(inputs, draw.networks, deterministic=draw.deterministic)

    def _redraw(self) -> None:
        with turn_on(self.device):
            self.draw = self.model.draw(self._seed, self._samples, deterministic=self.predictor.deterministic)

    @torch.no_grad()
    def _outputs(
        self, frames: Tensor, answers: Sequence[Answer | None], note_end: Callable[[str], None] = lambda stage: None
    ) -> Tensors:
        """Take the steps of `Predictor.forward`, each in its turn on the device. The outputs are on the host."""
        model, predictor, camera = self.model, self.predictor, (frames.shape[1], frames.shape[2])
        with turn_on(self.device):
            frames = frames.to(self.device)
            if images := model.images(frames):
                note_end("resize")
            said = [model.ask(frames[n : n + 1], answer, self.draw) for n, answer in enumerate(answers)]
            if theirs := model.answers(said, camera):
                note_end("network")
        labels = theirs.pop("labels", None)

        def outputs_of(runtime: Runtime) -> Tensors:
            inputs = predictor.encoded(images | theirs, runtime.encode)
            if images:
                note_end("trunk")
            outputs = runtime.predict(inputs, self.draw.networks)
            note_end("samples")
            with turn_on(self.device):
                outputs = {name: each.cpu() for name, each in predictor.with_labels(outputs, labels, camera).items()}
            note_end("labels")
            return outputs

        return self.runtime.run(outputs_of, (frames.shape, self._samples))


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
