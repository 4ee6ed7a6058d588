"""Detection: a second opinion on their detector's boxes, which reports the objects that it missed or imagined."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from bnn_perception.datasets.description import Labels
from bnn_perception.datasets.labels import resized
from bnn_perception.heads.reduction import Reduction
from bnn_perception.inference.objects import doubted_objects, missed_objects
from bnn_perception.inference.prediction import (
    Detections,
    Prediction,
    ReportedObject,
)
from bnn_perception.messages import legend, overlays
from bnn_perception.metrics.histogram import Histogram
from bnn_perception.metrics.objects import count_objects, object_notes, object_scores
from bnn_perception.metrics.table import Need
from bnn_perception.model.interface import Samples
from bnn_perception.model.manifest import DetectionSpec
from bnn_perception.tasks.task import (
    Case,
    Columns,
    Draw,
    Family,
    FrameScores,
    History,
    Outputs,
    Panel,
    Scene,
    Section,
    Task,
    times_novelty,
)
from bnn_perception.uncertainty.tensors import Tensors


class DetectionTask(Task):
    name, flag = "detection", "missed_objects"
    cause = "the detector is missing objects"
    ros_packages = ("vision_msgs",)
    peak, truth = "missed_area", "labels"
    sections: ClassVar = {
        "unreported": Section("Missed objects that were not reported", lambda count: f"{count:.0f} not reported"),
        "reported": Section("Missed objects that were reported", lambda count: f"{count:.0f} reported"),
        "false_reports": Section("False reports of missed objects", lambda count: f"{count:.0f} false"),
    }

    @property
    def _spec(self) -> DetectionSpec:
        assert self.manifest.detection
        return self.manifest.detection

    def measures(self, samples: Samples, known: Tensors, reduce: Reduction, *, deterministic: bool) -> Tensors:
        logits, detail = samples[self.name].at_temperature()
        return {"object_probabilities": reduce(logits[:, :-1] if deterministic else logits, detail).probabilities}

    @staticmethod
    def tolerances(expected: Tensors) -> dict[str, float]:
        return {"object_probabilities": 0.005} if "object_probabilities" in expected else {}

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        probabilities = outputs["object_probabilities"]
        seen = probabilities, scene.boxes, self._spec, scene.camera, scene.ignore.counted(probabilities.shape[1:])
        missed, area = missed_objects(*seen)
        detections = Detections(tuple(scene.boxes), probabilities, area, area > self._spec.limit)
        objects = *missed, *doubted_objects(*seen), *prediction.objects
        return dataclasses.replace(prediction, detections=detections, objects=objects)

    def flags(self, prediction: Prediction) -> bool:
        return _detections(prediction).flagged

    def with_published(self, prediction: Prediction, messages: Mapping[str, Any], scene: Scene) -> Prediction:
        """The node publishes no map of objects, so the boxes round the missed ones stand for their area."""
        area = sum(each.width * each.height for each in _missed(prediction)) / math.prod(scene.camera)
        no_map = np.zeros((len(self._spec.classes), 0, 0), np.float32)
        detections = Detections(tuple(scene.boxes), no_map, area, area > self._spec.limit)
        return dataclasses.replace(prediction, detections=detections)

    def overlays(self) -> dict[str, Draw]:
        return {"objects": functools.partial(overlays.objects, kinds=list(overlays.BOXES))}

    def key_lines(self, width: int) -> int:
        return len(legend.swatches(width, overlays.BOXES))

    def columns(self, prediction: Prediction) -> Columns:
        return {"missed_area": _detections(prediction).missed_area}

    def panels(self, drive: History) -> Iterator[Panel]:
        title = f"Area of missed objects: {self._limit_words(drive, f'above {self._spec.limit:.1%}')}"
        yield Panel(title, "% of the frame", 100 * drive.series("missed_area"), limit=100 * self._spec.limit)

    def worth(self, prediction: Prediction) -> float:
        return times_novelty(1 + sum(each.probability for each in _missed(prediction)), prediction)

    def reason(self, prediction: Prediction) -> str:
        missed = ", ".join(f"{each.name} ({each.probability:.0%})" for each in _missed(prediction))
        return f"The detector probably missed: {missed}." if missed else "No missed object was seen."

    def completed(self, labels: Labels) -> Labels:
        """The label values that are given no class are the background."""
        if labels.classes and not labels.otherwise:
            return labels.model_copy(update={"otherwise": self.manifest.class_names[0]})
        return labels

    def offers(self) -> set[Need]:
        return {Need.DETECTION}

    def families(self) -> dict[str, Family]:
        return {"objects": Family(object_scores, notes=object_notes)}

    def score(self, case: Case, found: FrameScores) -> None:
        if case.truth.labels is None:
            return
        labels = resized(case.truth.labels, case.result.rgb.shape)
        counts = count_objects(case.result.prediction, labels, self.manifest.class_names, case.truth.merged)
        found.accumulators["objects"] = {"detector": Histogram.single(1, *counts)}
        faults = {"unreported": counts.missed - counts.reported, "reported": counts.reported}
        faults["false_reports"] = counts.false_reports
        found.faults |= {section: count for section, count in faults.items() if count}


def _detections(prediction: Prediction) -> Detections:
    assert prediction.detections
    return prediction.detections


def _missed(prediction: Prediction) -> list[ReportedObject]:
    return [each for each in prediction.objects if each.kind == "missed"]
