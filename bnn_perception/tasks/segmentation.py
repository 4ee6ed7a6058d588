"""Segmentation: a class for each pixel, the maps of its uncertainty, and the frame's expected error."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID, resized
from bnn_perception.geometry import small_grey
from bnn_perception.heads.reduction import Reduction
from bnn_perception.heads.segmentation import SampledLogits
from bnn_perception.inference.parameters import LoopParameters, Parameters
from bnn_perception.inference.prediction import (
    Deterministic,
    Prediction,
    Result,
    Segmentation,
)
from bnn_perception.messages import legend, overlays, standard
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.overlays import Drawn
from bnn_perception.messages.standard import Fields, Message
from bnn_perception.metrics import segmentation as metrics
from bnn_perception.metrics.table import Need
from bnn_perception.model.interface import Samples
from bnn_perception.ood.risk import NOT_FAMILIAR, NOT_FITTED, Risk, pixel_doubts
from bnn_perception.sources.source import CAMERA_INFO, IMAGE
from bnn_perception.tasks.task import (
    MEASURES,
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
    entropy_panels,
)
from bnn_perception.uncertainty.tensors import Tensors, frame_mean

RISK_FIELDS = (
    "expected_error",
    "error_bound",
    "drivable_expected_error",
    "drivable_error_bound",
    "confidence",
    "limit",
    "flagged",
)
"""What `bnn_msgs/Risk` carries of a `Risk`."""
_MAPS = (*MEASURES, "error_probability")
"""The maps of a `Segmentation`, each of which has a topic below `uncertainty`."""


class SegmentationTask(Task):
    name, flag = "segmentation", "expected_error"
    cause = "the segmentation's expected error is above its limit"
    types: ClassVar = {
        "risk": "bnn_msgs/msg/Risk",
        "segmentation/distribution": "bnn_msgs/msg/Segmentation",
        **{f"segmentation/{name}": IMAGE for name in ("mask", "confidence", "picture")},
        **{f"uncertainty/{name}": IMAGE for name in _MAPS},
        "segmentation/camera_info": CAMERA_INFO,
        "uncertainty/camera_info": CAMERA_INFO,
    }
    peak, terms = "expected_error", "expected error, error probability, entropy, mutual information, nat"
    has_pre_labels = True
    truth, truth_columns = "labels", ("softmax", "true_error")
    sections: ClassVar = {
        "worst_pixels": Section("Worst segmentation", lambda share: f"{share:.0%} of pixels wrong"),
        "confident_pixels": Section(
            "Confident mistakes in segmentation",
            lambda share: f"{share:.1%} of pixels wrong and {metrics.CONFIDENT:.0%} sure",
        ),
        "familiar_but_wrong": Section("Familiar, but wrong", lambda share: f"{share:.0%} of pixels wrong"),
        "strange_but_right": Section("Strange, but right", lambda share: f"{-share:.0%} of pixels wrong"),
    }

    def measures(self, samples: Samples, known: Tensors, reduce: Reduction, *, deterministic: bool) -> Tensors:
        sampled: SampledLogits = samples[self.name]
        risk, drivable, counted = self.manifest.valid_risk, self.manifest.drivable, known["counted"]
        logits, detail = sampled.at_temperature(risk.temperature)
        found = reduce(logits[:, :-1] if deterministic else logits, detail)._asdict()
        found |= {f"mean_{name}": frame_mean(found[name], counted) for name in MEASURES}
        if sampled.opinion:
            frame, on_road = pixel_doubts(sampled.opinion.probabilities(logits), drivable, counted, known["mask"])
        else:
            frame, on_road = pixel_doubts(found["probabilities"], drivable, counted)
        found |= risk.measures(frame, on_road if any(drivable) else None, known.get("unfamiliar", 0))
        if deterministic:
            found["point_probabilities"] = point = reduce(logits[:, -1:], detail).probabilities
            found["point_doubt"] = 1 - frame_mean(point.amax(dim=1), counted)
        return found

    @staticmethod
    def tolerances(expected: Tensors) -> dict[str, float]:
        if "probabilities" not in expected:
            return {}
        return {
            "probabilities": 0.03 / expected["probabilities"].shape[1],
            "mutual_information": 1e-4 + 0.1 * float(expected["mutual_information"].mean()),
            "entropy": 0.02,
            "variation_ratio": 0.02,
            "error_probability": 0.03,
        }

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        segmentation = Segmentation(*(outputs[field.name] for field in dataclasses.fields(Segmentation)))
        risk, point = self.manifest.valid_risk.result(outputs), None
        if "point_doubt" in outputs:
            point = Deterministic(outputs["point_probabilities"], float(outputs["point_doubt"]), None)
        return dataclasses.replace(prediction, segmentation=segmentation, risk=risk, deterministic=point)

    def can_flag(self, parameters: LoopParameters) -> bool:
        limit = parameters.expected_error_limit or self.manifest.valid_risk.limit
        return limit is not None and limit < 1

    def flags(self, prediction: Prediction) -> bool:
        return _risk(prediction).flagged

    def messages(self, result: Result, parameters: Parameters) -> Iterator[Message]:
        header = standard.header(result.stamp_ns, result.frame_id)
        segmentation, risk = _segmentation(result.prediction), _risk(result.prediction)
        yield "risk", lambda: {"header": header, **{name: getattr(risk, name) for name in RISK_FIELDS}}
        yield "segmentation/picture", lambda: standard.image(header, small_grey(result.rgb))
        yield "segmentation/distribution", lambda: self._distribution(header, result.prediction)
        yield "segmentation/mask", lambda: standard.image(header, segmentation.labels)
        yield "segmentation/confidence", lambda: standard.image(header, _confidence(segmentation))
        for name in _MAPS:
            yield f"uncertainty/{name}", functools.partial(standard.image, header, getattr(segmentation, name))

    def _distribution(self, header: Fields, prediction: Prediction) -> Fields:
        segmentation, novelty = _segmentation(prediction), prediction.novelty
        return {
            "header": header,
            "image_height": segmentation.labels.shape[0],
            "image_width": segmentation.labels.shape[1],
            "height": segmentation.entropy.shape[0],
            "width": segmentation.entropy.shape[1],
            "class_names": [entry.name for entry in self.manifest.classes],
            "drivable": self.manifest.drivable,
            "probabilities": segmentation.probabilities.reshape(-1),
            "entropy": segmentation.entropy.reshape(-1),
            "mutual_information": segmentation.mutual_information.reshape(-1),
            "novelty": np.zeros(0, np.float32) if novelty is None else novelty.reshape(-1),
            "novelty_limit": self.manifest.novelty.obstacle_threshold if self.manifest.novelty else 0.0,
        }

    def with_published(self, prediction: Prediction, messages: Mapping[str, Any], scene: Scene) -> Prediction:
        distribution, stated = messages["segmentation/distribution"], messages["risk"]
        segmentation = Segmentation(
            standard.pixels(messages["segmentation/mask"], "u1"),
            np.array(distribution.probabilities, np.float32).reshape(-1, distribution.height, distribution.width),
            **{name: standard.pixels(messages[f"uncertainty/{name}"], "<f4") for name in _MAPS},
        )
        # No message of a frame says why it has no bound, and a diagnostic does so only once a second.
        reason = NOT_FAMILIAR if prediction.ood.flagged else messages["diagnostics"].get("why_no_bound", "")
        reason = NOT_FITTED if self.manifest.valid_risk.frame.bound is None else reason
        fields = {name: getattr(stated, name) for name in RISK_FIELDS}
        risk = Risk(**fields, why_no_bound=reason if stated.error_bound >= 1 else "")
        return dataclasses.replace(prediction, segmentation=segmentation, risk=risk)

    def image_sizes(self, prediction: Prediction) -> dict[str, tuple[int, ...]]:
        segmentation = _segmentation(prediction)
        return {"uncertainty": segmentation.entropy.shape, "segmentation": segmentation.labels.shape}

    def overlays(self) -> dict[str, Draw]:
        return {
            "segmentation": self._draw_mask,
            "error_probability": self._draw_errors,
            "uncertainty": self._draw_entropy,
        }

    def key_lines(self, width: int) -> int:
        return len(legend.swatches(width, self._colours())) + bool(self.manifest.steering)

    def _colours(self) -> dict[str, legend.Colour]:
        return {entry.name: entry.colour for entry in self.manifest.classes}

    def _draw_mask(self, camera: Picture, result: Result) -> Drawn:
        """Any steering gauge goes under this one."""
        colours = [entry.colour for entry in self.manifest.classes]
        picture = overlays.painted(camera, _segmentation(result.prediction).labels, colours)
        key = legend.swatches(camera.shape[1], self._colours())
        if not (self.manifest.steering and result.prediction.steering):
            return Drawn(picture, "segmentation", key)
        title, gauge = overlays.gauge(camera.shape[1], result.prediction.steering)
        return Drawn(picture, title, [gauge, *key])

    def _draw_errors(self, camera: Picture, result: Result) -> Drawn:
        title = f"error probability   expected error {_risk(result.prediction).expected_error:.1%}"
        ends = {"surely right 0": 0.0, "1 surely wrong": 1.0}
        return overlays.heat(camera, _segmentation(result.prediction).error_probability, title, ends)

    def _draw_entropy(self, camera: Picture, result: Result) -> Drawn:
        most = math.log(len(self.manifest.classes))
        ends = {"sure 0": 0, f"{most:.2f} nat unsure": most}
        return overlays.heat(camera, _segmentation(result.prediction).entropy, "uncertainty: entropy", ends)

    def columns(self, prediction: Prediction) -> Columns:
        risk, names = (
            _risk(prediction),
            ("expected_error", "error_bound", "drivable_expected_error", "drivable_error_bound"),
        )
        return {name: getattr(risk, name) for name in names} | {"risk_flagged": int(risk.flagged)}

    def panels(self, drive: History) -> Iterator[Panel]:
        assert drive.risk
        title, bound, limit = "Expected share of wrong pixels", 100 * drive.series("error_bound"), drive.risk.limit
        is_claimed = bound < 100
        title += f", with its {drive.risk.confidence:.0%} bound (shaded)" if is_claimed.any() else ""
        title += " where one is claimed" if is_claimed.any() and not is_claimed.all() else ""
        title += "" if math.isnan(limit) else f": {self._limit_words(drive, f'above {limit:.1%}')}"
        band = np.zeros_like(bound), np.where(is_claimed, bound, np.nan)
        yield Panel(title, "%", 100 * drive.series("expected_error"), limit=100 * limit, band=band)
        yield from entropy_panels(drive, "Segmentation")

    def worth(self, prediction: Prediction) -> float:
        return _risk(prediction).expected_error

    def reason(self, prediction: Prediction) -> str:
        segmentation = _segmentation(prediction)
        chances = segmentation.error_probability
        doubt = np.bincount(resized(segmentation.labels, chances.shape).ravel(), chances.ravel())
        name = self.manifest.class_names[doubt.argmax()]
        return f"It expects {self.worth(prediction):.0%} of pixels to be wrong, and doubts {name} most."

    def pre_label(self, prediction: Prediction) -> NDArray[np.uint8]:
        return _segmentation(prediction).labels

    def offers(self) -> set[Need]:
        return {Need.SEGMENTATION, Need.BOUND} if self.manifest.valid_risk.frame.bound else {Need.SEGMENTATION}

    def families(self) -> dict[str, Family]:
        scores = functools.partial(metrics.pixel_scores, classes=self.manifest.class_names)
        pixels = Family(scores, metrics.pixel_curves)
        risk, harm = Family(metrics.risk_scores, metrics.risk_curves), Family(metrics.harm_scores)
        families = {"segmentation": pixels, "segmentation.deterministic": pixels}
        return families | {"risk": risk, "risk.drivable": risk, "harm": harm}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction, labels, merged = case.result.prediction, case.truth.labels, case.truth.merged
        predicted, risk, plain = _segmentation(prediction), _risk(prediction), prediction.deterministic
        found.maps |= {name: getattr(predicted, name) for name in MEASURES}
        found.measures["expected_error"] = risk.expected_error
        found.flags |= {} if math.isnan(risk.limit) else {"risk_flagged": risk.flagged}
        if labels is not None:
            measures = {"error_probability": predicted.error_probability} | found.maps
            probabilities = metrics.merged_probabilities(predicted.probabilities, merged)
            mask = metrics.published_labels(predicted.labels, labels.shape, merged)
            scored = metrics.ScoredFrame.of(probabilities, labels, measures, mask)
            self._score_mask(case, labels, scored, found)
            self._score_risk(case, labels, mask, found)
        if plain and plain.probabilities is not None and plain.doubt is not None:
            softmax = {"softmax": 1 - plain.probabilities.max(axis=0)}
            found.maps |= softmax
            found.measures["softmax"] = found.columns["softmax"] = plain.doubt
            if labels is not None:
                probabilities = metrics.merged_probabilities(plain.probabilities, merged)
                scored = metrics.ScoredFrame.of(probabilities, labels, softmax)
                found.accumulators["segmentation.deterministic"] = scored.accumulator

    def _score_mask(
        self, case: Case, labels: NDArray[np.uint8], scored: metrics.ScoredFrame, found: FrameScores
    ) -> None:
        wrong = (labels != VOID) & (scored.chosen != labels)
        found.accumulators["segmentation"] = scored.accumulator
        found.pictures["mistakes"] = functools.partial(overlays.draw_mistakes, case.result.rgb, wrong, scored.is_sure)
        if labelled := np.count_nonzero(labels != VOID):
            found.faults["worst_pixels"] = np.count_nonzero(wrong) / labelled
            if sure := np.count_nonzero(wrong & scored.is_sure):
                found.faults["confident_pixels"] = sure / labelled

    def _score_risk(self, case: Case, labels: NDArray[np.uint8], mask: NDArray[np.uint8], found: FrameScores) -> None:
        prediction, drivable, merged = case.result.prediction, self.manifest.drivable, case.truth.merged
        risk, counted = _risk(prediction), (labels != VOID) & case.ignore.counted_at(labels.shape)
        if not counted.any():
            return
        error, drivable_error = (each.share for each in metrics.mistakes(mask, labels, counted, drivable, merged))
        found.columns["true_error"] = error
        found.accumulators["risk"] = metrics.accumulate_risk(risk.expected_error, risk.error_bound, error)
        if metrics.shows_drivable(drivable, merged) and not math.isnan(risk.drivable_expected_error):
            found.accumulators["risk.drivable"] = metrics.accumulate_risk(
                risk.drivable_expected_error, risk.drivable_error_bound, drivable_error
            )
        if self.manifest.novelty:
            strange, wrong = prediction.ood.flagged, error > case.harmful_error
            found.accumulators["harm"] = metrics.accumulate_harm(strange=strange, wrong=wrong, flagged=risk.flagged)
            if strange != wrong:
                found.faults |= {"strange_but_right": -error} if strange else {"familiar_but_wrong": error}


def _segmentation(prediction: Prediction) -> Segmentation:
    assert prediction.segmentation
    return prediction.segmentation


def _risk(prediction: Prediction) -> Risk:
    assert prediction.risk
    return prediction.risk


def _confidence(segmentation: Segmentation) -> NDArray[np.uint8]:
    """Return the top class's mean probability, with 255 for 1, at the camera's size."""
    top = np.rint(255 * segmentation.probabilities.max(axis=0)).astype(np.uint8)
    return np.asarray(cv2.resize(top, segmentation.labels.shape[::-1], interpolation=cv2.INTER_LINEAR), np.uint8)
