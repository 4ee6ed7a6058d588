"""Each task's way from its samples to named measures, and from those to its part of a `Prediction`."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.answers import Detection
from bnn_perception.inference.objects import doubted_objects, missed_objects, unknown_objects
from bnn_perception.inference.prediction import (
    Detections,
    Deterministic,
    FrameMeans,
    Prediction,
    ReportedObject,
    Segmentation,
    Steering,
)
from bnn_perception.model.manifest import Description
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.risk import pixel_doubts
from bnn_perception.tasks.reduction import Reduction, reduce_whole
from bnn_perception.tasks.segmentation import SampledLogits
from bnn_perception.tasks.steering import SampledAngles
from bnn_perception.uncertainty.regression import regression_measures
from bnn_perception.uncertainty.tensors import Tensors, frame_mean

Outputs = Mapping[str, NDArray[Any]]
"""One frame's measures, on the host and without the batch axis."""

_MAPS = ("entropy", "mutual_information", "variation_ratio")


@dataclass(frozen=True)
class Scene:
    """This is what a result needs of its frame, beside the measures."""

    camera: tuple[int, int]
    """Its height and width."""
    ignore: IgnoreMask
    boxes: Sequence[Detection]
    """Their detector's."""


@dataclass(frozen=True)
class Task(ABC):
    manifest: Description
    deterministic: bool
    """Whether the last of the networks is the ordinary pass, and no sample."""

    @abstractmethod
    def measures(self, sampled: Any, known: Tensors, reduce: Reduction) -> Tensors:
        """`known` holds the predictor's inputs, the novelty's measures, and `counted` for the size of the maps."""

    @abstractmethod
    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction: ...

    def _unknown(self, outputs: Outputs, scene: Scene) -> list[ReportedObject]:
        if not self.manifest.novelty:
            return []
        novelty = outputs["novelty"]
        return list(unknown_objects(novelty, self.manifest.novelty, scene.camera, scene.ignore.counted(novelty.shape)))

    def _samples(self, networks: Tensor) -> Tensor:
        return networks[:, :-1] if self.deterministic else networks


class SegmentationTask(Task):
    def measures(self, sampled: SampledLogits, known: Tensors, reduce: Reduction) -> Tensors:
        risk, drivable, counted = self.manifest.valid_risk, self.manifest.drivable, known["counted"]
        logits, detail = sampled.at_temperature(risk.temperature)
        found = reduce(self._samples(logits), detail)._asdict()
        found |= {f"mean_{name}": frame_mean(found[name], counted) for name in _MAPS}
        if sampled.opinion:
            frame, on_road = pixel_doubts(sampled.opinion.probabilities(logits), drivable, counted, known["mask"])
        else:
            frame, on_road = pixel_doubts(found["probabilities"], drivable, counted)
        found |= risk.measures(frame, on_road if any(drivable) else None, known.get("unfamiliar", 0))
        if self.deterministic:
            found["point_probabilities"] = point = reduce(logits[:, -1:], detail).probabilities
            found["point_doubt"] = 1 - frame_mean(point.amax(dim=1), counted)
        return found

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        segmentation = Segmentation(*(outputs[field.name] for field in dataclasses.fields(Segmentation)))
        point = None
        if self.deterministic:
            point = Deterministic(outputs["point_probabilities"], float(outputs["point_doubt"]), None)
        risk, objects = self.manifest.valid_risk.result(outputs), tuple(self._unknown(outputs, scene))
        return dataclasses.replace(
            prediction,
            segmentation=segmentation,
            means=_means(outputs),
            risk=risk,
            deterministic=point,
            objects=objects,
        )


class SteeringTask(Task):
    def measures(self, sampled: SampledAngles, known: Tensors, reduce: Reduction) -> Tensors:
        found = _angle_measures("steering", self._samples(sampled.means), self._samples(sampled.variances))
        if self.deterministic:
            found |= _angle_measures("point_steering", sampled.means[:, -1:], sampled.variances[:, -1:])
        if sampled.bin_logits is not None:
            measures = reduce_whole(self._samples(sampled.bin_logits))._asdict()
            found |= {f"mean_{name}": measures[name] for name in _MAPS}
        return found

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        point = prediction.deterministic
        if self.deterministic:
            steering = _steering("point_steering", outputs)
            point = dataclasses.replace(point, steering=steering) if point else Deterministic(None, None, steering)
        return dataclasses.replace(
            prediction, steering=_steering("steering", outputs), means=_means(outputs), deterministic=point
        )


class DetectionTask(Task):
    def measures(self, sampled: SampledLogits, known: Tensors, reduce: Reduction) -> Tensors:
        return {"object_probabilities": reduce(self._samples(sampled.learned), sampled.detail).probabilities}

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        spec, probabilities = self.manifest.detection, outputs["object_probabilities"]
        camera, boxes = scene.camera, scene.boxes
        assert spec
        counted = scene.ignore.counted(probabilities.shape[1:])
        missed, area = missed_objects(probabilities, boxes, spec, camera, counted)
        objects = (
            *missed,
            *doubted_objects(probabilities, boxes, spec, camera, counted),
            *self._unknown(outputs, scene),
        )
        detections = Detections(tuple(boxes), probabilities, area, area > spec.limit)
        return dataclasses.replace(prediction, detections=detections, objects=objects)


TASKS: dict[str, type[Task]] = {"segmentation": SegmentationTask, "steering": SteeringTask, "detection": DetectionTask}
"""Each has its name in a manifest, and among a model's samples."""


def _means(outputs: Outputs) -> FrameMeans | None:
    return FrameMeans(*(float(outputs[f"mean_{name}"]) for name in _MAPS)) if "mean_entropy" in outputs else None


def _angle_measures(prefix: str, means: Tensor, variances: Tensor) -> Tensors:
    found = regression_measures(means.T, variances.T)._asdict() | {"samples": means, "sample_variances": variances}
    return {f"{prefix}_{name}": value for name, value in found.items()}


def _steering(prefix: str, outputs: Outputs) -> Steering:
    mean, aleatoric, epistemic, samples, noise = (outputs[f"{prefix}_{f.name}"] for f in dataclasses.fields(Steering))
    return Steering(float(mean), float(aleatoric), float(epistemic), samples, noise)
