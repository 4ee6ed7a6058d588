"""Novelty: how strange the frame is and where. A model with classes reports the novel regions as objects."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from bnn_perception.datasets.labels import resized
from bnn_perception.inference.objects import unknown_objects
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import (
    Map,
    Prediction,
    Result,
)
from bnn_perception.messages import overlays, standard
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.overlays import Drawn
from bnn_perception.messages.standard import Message
from bnn_perception.metrics.histogram import Histogram
from bnn_perception.metrics.objects import count_unknown, object_notes, object_scores
from bnn_perception.metrics.table import Need
from bnn_perception.ood.novelty import NoveltySpec, OutOfDistribution
from bnn_perception.sources.source import CAMERA_INFO, IMAGE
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
)
from bnn_perception.uncertainty.tensors import Tensors


class NoveltyTask(Task):
    """It is not sampled. The model's detector gives its measures."""

    name = flag = "novelty"
    cause = "the scene or the camera is unlike the training data (novelty)"
    types: ClassVar = {"uncertainty/novelty": IMAGE, "uncertainty/camera_info": CAMERA_INFO}
    peak, terms = "ood_score", "p flagged alarm novelty"
    truth = "anomalies"
    sections: ClassVar = {
        "missed": Section("Out of distribution, but least strange", lambda score: f"novelty {-score:.3f}"),
        "strange": Section("In distribution, but strangest", lambda score: f"novelty {score:.3f}"),
    }

    @property
    def _spec(self) -> NoveltySpec:
        assert self.manifest.novelty
        return self.manifest.novelty

    @staticmethod
    def tolerances(expected: Tensors) -> dict[str, float]:
        return {"novelty": 0.005} if "novelty" in expected else {}

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        novelty, ranks = outputs["novelty"], self._spec.calibration_frames + 1
        exact = round(float(outputs["ood_p_value"]) * ranks) / ranks
        ood = OutOfDistribution(float(outputs["ood_score"]), exact, bool(outputs["ood_flagged"]))
        counted = scene.ignore.counted(novelty.shape)
        objects = tuple(unknown_objects(novelty, self._spec, scene.camera, counted)) if self.manifest.classes else ()
        return dataclasses.replace(
            prediction, novelty=novelty, ood=ood, embedding=outputs["embedding"], objects=objects
        )

    def flags(self, prediction: Prediction) -> bool:
        return prediction.ood.flagged

    def messages(self, result: Result, parameters: Parameters) -> Iterator[Message]:
        header = standard.header(result.stamp_ns, result.frame_id)
        yield "uncertainty/novelty", lambda: standard.image(header, _map(result.prediction))

    def with_published(self, prediction: Prediction, messages: Mapping[str, Any], scene: Scene) -> Prediction:
        return dataclasses.replace(prediction, novelty=standard.pixels(messages["uncertainty/novelty"], "<f4"))

    def image_sizes(self, prediction: Prediction) -> dict[str, tuple[int, ...]]:
        return {"uncertainty": _map(prediction).shape}

    def overlays(self) -> dict[str, Draw]:
        objects = functools.partial(overlays.objects, kinds=["unknown"])
        return {"novelty": self._draw, "objects": objects} if self.manifest.classes else {"novelty": self._draw}

    def _draw(self, camera: Picture, result: Result) -> Drawn:
        title, (low, high) = f"novelty   frame p = {result.prediction.ood.p_value:.3f}", self._spec.display_range
        ends = {f"familiar {low:.2f}": low, f"{high:.2f} novel": high}
        return overlays.heat(camera, _map(result.prediction), title, ends)

    def columns(self, prediction: Prediction) -> Columns:
        return {"ood_score": prediction.ood.score, "ood_p_value": prediction.ood.p_value}

    def panels(self, drive: History) -> Iterator[Panel]:
        rate, least = self._spec.least_p_value, 0.6 / (self._spec.calibration_frames + 1)
        title = f"Frame p-value: {self._limit_words(drive, f'below {rate:g}')}"
        yield Panel(title, "p", drive.series("ood_p_value"), limit=rate, bottom=least, is_logarithmic=True)
        title = "Novelty score: mean distance from the training features"
        yield Panel(title, "score", drive.series("ood_score"), bottom=None)

    def worth(self, prediction: Prediction) -> float:
        return prediction.ood.score

    def reason(self, prediction: Prediction) -> str:
        return (
            f"{'Unlike' if prediction.ood.flagged else 'Like'} the familiar frames (p = {prediction.ood.p_value:.3f})."
        )

    def offers(self) -> set[Need]:
        return {Need.NOVELTY, Need.UNKNOWN_OBJECTS} if self.manifest.classes else {Need.NOVELTY}

    def families(self) -> dict[str, Family]:
        return {"objects.unknown": Family(object_scores, notes=object_notes)} if self.manifest.classes else {}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction = case.result.prediction
        found.maps["novelty"], found.measures["novelty"] = _map(prediction), prediction.ood.score
        found.flags["flagged"] = prediction.ood.flagged
        found.faults |= {"missed": -prediction.ood.score} if case.is_out else {"strange": prediction.ood.score}
        if self.manifest.classes and case.truth.anomalies is not None:
            counts = count_unknown(prediction, resized(case.truth.anomalies, case.result.rgb.shape))
            found.accumulators["objects.unknown"] = {"unknown": Histogram.single(1, *counts)}


def _map(prediction: Prediction) -> Map:
    assert prediction.novelty is not None
    return prediction.novelty
