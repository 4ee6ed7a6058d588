"""The one way from a frame, and their network's answer if there is one, to named outputs.

`encode` and `predict` are pure functions of tensors, and neither depends on the camera's size. Eager torch, a CUDA
graph and ONNX Runtime each run those same two, and `bnn export` saves all of `forward`.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor, nn

from bnn_perception.answers import Answer
from bnn_perception.heads.reduction import Reduction, labels_of, reduce_with_torch
from bnn_perception.heads.segmentation import MAP_SCALE, SampledLogits
from bnn_perception.inference.prediction import FrameMeans, Prediction
from bnn_perception.model.interface import Encode, Model
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.novelty import OutOfDistribution
from bnn_perception.posterior.networks import Networks
from bnn_perception.tasks import Tasks
from bnn_perception.tasks.task import MEASURES, Outputs, Scene
from bnn_perception.uncertainty.tensors import Tensors

Predict = Callable[[Tensors, list[Networks]], Tensors]


class Predictor(nn.Module):
    def __init__(self, model: Model, ignore: IgnoreMask, *, deterministic: bool = False) -> None:
        """`deterministic` adds the measures of the model's ordinary pass, which must be the last of its networks."""
        super().__init__()
        self.model, self.ignore, self.deterministic = model, ignore, deterministic
        self.tasks = Tasks(model.description)

    def forward(
        self,
        frames: Tensor,
        said: Sequence[Iterable[Tensor]],
        networks: list[Networks],
        encode: Encode,
        predict: Predict,
    ) -> Tensors:
        """`frames` are uint8 RGB, `batch x H x W x 3`, and `said` holds what the model's `ask` gave for each."""
        camera = frames.shape[1], frames.shape[2]
        inputs = self.model.images(frames) | self.model.answers(said, camera)
        labels = inputs.pop("labels", None)
        return self.with_labels(predict(self.encoded(inputs, encode), networks), labels, camera)

    def encoded(self, inputs: Tensors, encode: Encode) -> Tensors:
        return inputs | {"features": encode(inputs["images"])} if "images" in inputs else inputs

    def predict(self, inputs: Tensors, networks: list[Networks], reduce: Reduction = reduce_with_torch) -> Tensors:
        """Sample the model, and give every measure but the labels."""
        samples = self.model.sample(inputs, networks, deterministic=self.deterministic)
        sizes = [each.map_size for each in samples.values() if isinstance(each, SampledLogits)]
        if "features" in inputs:
            sizes.append((MAP_SCALE * inputs["features"].shape[2], MAP_SCALE * inputs["features"].shape[3]))
        known, outputs = dict(inputs), {}
        if sizes:
            known["counted"] = self.ignore.weights(sizes[0], self.model.device)
        if self.model.detector:
            outputs = self.model.detector.measures(inputs["features"], known["counted"])
        for task in self.tasks:
            outputs |= task.measures(samples, known | outputs, reduce, deterministic=self.deterministic)
        return outputs

    def with_labels(self, outputs: Tensors, theirs: Tensor | None, camera: tuple[int, int]) -> Tensors:
        if theirs is not None and self.model.has_own_mask:
            return {"labels": theirs} | outputs
        return (
            {"labels": labels_of(outputs["probabilities"], *camera)} | outputs
            if "probabilities" in outputs
            else outputs
        )

    def prediction(self, outputs: Outputs, camera: tuple[int, int], answer: Answer | None) -> Prediction:
        scene = Scene(camera, self.ignore, self.model.boxes(answer, camera))
        means = (
            FrameMeans(*(float(outputs[f"mean_{name}"]) for name in MEASURES)) if "mean_entropy" in outputs else None
        )
        prediction = Prediction(None, None, None, OutOfDistribution(math.nan, math.nan, False), means)
        for task in self.tasks:
            prediction = task.with_result(prediction, outputs, scene)
        return prediction
