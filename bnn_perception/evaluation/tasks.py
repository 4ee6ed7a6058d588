"""How each task is scored. A `Task` holds all that the evaluation knows of it, and `Scoring` joins those of a model."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bnn_perception.datasets.labels import VOID
from bnn_perception.datasets.truth import Truth
from bnn_perception.evaluation.metrics import objects, ood, segmentation, steering
from bnn_perception.evaluation.metrics.histogram import Accumulator, Curves, Histogram, Scores
from bnn_perception.evaluation.metrics.table import ALARM_SOURCES, Need
from bnn_perception.evaluation.suite import Settings, class_names
from bnn_perception.inference.loop import Result, alarm_sources
from bnn_perception.inference.prediction import Map
from bnn_perception.model.manifest import Description
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.render.overlays import draw_mistakes, draw_steering
from bnn_perception.uncertainty.regression import Z_90

COLUMNS = ("steering_truth", "softmax", "true_error")
"""Those that the tasks add to `frames.csv`."""


class Family(NamedTuple):
    """These are the scores that come from one accumulator."""

    scores: Callable[[Accumulator], Scores]
    curves: Callable[[Accumulator], Curves] = lambda _: {}
    notes: Callable[[Accumulator], dict[str, str]] = lambda _: {}
    """What a reader must be told beside a score."""


class Section(NamedTuple):
    """This is a section of the gallery."""

    title: str
    describe: Callable[[float], str]


@dataclass(frozen=True)
class Case:
    result: Result
    truth: Truth
    is_out: bool
    """Whether the frame is out of distribution."""
    ignore: IgnoreMask


@dataclass
class FrameScores:
    """This is what is found on one frame. Each task adds its part."""

    accumulators: dict[str, Accumulator] = field(default_factory=dict)
    """By family."""
    measures: dict[str, float] = field(default_factory=dict)
    maps: dict[str, Map] = field(default_factory=dict)
    """The measures of each pixel."""
    flags: dict[str, bool] = field(default_factory=dict)
    faults: dict[str, float] = field(default_factory=dict)
    """By the gallery's section. Higher is worse."""
    pictures: dict[str, Callable[..., NDArray[np.uint8]]] = field(default_factory=dict)
    """Each draws the truth, at a `width`."""
    columns: dict[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Task(ABC):
    manifest: Description
    settings: Settings
    sections: ClassVar[Mapping[str, Section]] = {}

    @abstractmethod
    def offers(self) -> set[Need]:
        """Give the needs of scores that the model meets. There are none if it lacks this task."""

    @abstractmethod
    def families(self) -> dict[str, Family]: ...

    @abstractmethod
    def score(self, case: Case, found: FrameScores) -> None: ...


class Novelty(Task):
    sections: ClassVar = {
        "missed": Section("Out of distribution, but least strange", lambda score: f"novelty {-score:.3f}"),
        "strange": Section("In distribution, but strangest", lambda score: f"novelty {score:.3f}"),
    }

    def offers(self) -> set[Need]:
        return {Need.NOVELTY} if self.manifest.novelty else set()

    def families(self) -> dict[str, Family]:
        return {}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction = case.result.prediction
        assert prediction.novelty is not None
        found.maps["novelty"], found.measures["novelty"] = prediction.novelty, prediction.ood.score
        found.flags["flagged"] = prediction.ood.flagged
        found.faults |= {"missed": -prediction.ood.score} if case.is_out else {"strange": prediction.ood.score}


class Segmentation(Task):
    sections: ClassVar = {
        "worst_pixels": Section("Worst segmentation", lambda share: f"{share:.0%} of pixels wrong"),
        "confident_pixels": Section(
            "Confident mistakes in segmentation",
            lambda share: f"{share:.1%} of pixels wrong and {segmentation.CONFIDENT:.0%} sure",
        ),
        "familiar_but_wrong": Section("Familiar, but wrong", lambda share: f"{share:.0%} of pixels wrong"),
        "strange_but_right": Section("Strange, but right", lambda share: f"{-share:.0%} of pixels wrong"),
    }

    def offers(self) -> set[Need]:
        if not self.manifest.segmentation:
            return set()
        return {Need.SEGMENTATION, Need.BOUND} if self.manifest.valid_risk.frame.bound else {Need.SEGMENTATION}

    def families(self) -> dict[str, Family]:
        scores = functools.partial(segmentation.pixel_scores, classes=class_names(self.manifest))
        pixels = Family(scores, segmentation.pixel_curves)
        risk, harm = Family(segmentation.risk_scores, segmentation.risk_curves), Family(segmentation.harm_scores)
        families = {"segmentation": pixels, "segmentation.deterministic": pixels}
        return families | {"risk": risk, "risk.drivable": risk, "harm": harm}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction, labels, merged = case.result.prediction, case.truth.labels, case.truth.merged
        predicted, plain = prediction.segmentation, prediction.deterministic
        assert predicted is not None
        found.maps |= {name: getattr(predicted, name) for name in ("entropy", "mutual_information", "variation_ratio")}
        if risk := prediction.risk:
            found.measures["expected_error"] = risk.expected_error
            found.flags |= {} if math.isnan(risk.limit) else {"risk_flagged": risk.flagged}
        if labels is not None:
            measures = {"error_probability": predicted.error_probability} | found.maps
            probabilities = segmentation.merged_probabilities(predicted.probabilities, merged)
            mask = segmentation.published_labels(predicted.labels, labels.shape, merged)
            scored = segmentation.ScoredFrame.of(probabilities, labels, measures, mask)
            self._score_mask(case, labels, scored, found)
            self._score_risk(case, labels, mask, found)
        if plain and plain.probabilities is not None and plain.doubt is not None:
            softmax = {"softmax": 1 - plain.probabilities.max(axis=0)}
            found.maps |= softmax
            found.measures["softmax"] = found.columns["softmax"] = plain.doubt
            if labels is not None:
                probabilities = segmentation.merged_probabilities(plain.probabilities, merged)
                scored = segmentation.ScoredFrame.of(probabilities, labels, softmax)
                found.accumulators["segmentation.deterministic"] = scored.accumulator

    def _score_mask(
        self, case: Case, labels: NDArray[np.uint8], scored: segmentation.ScoredFrame, found: FrameScores
    ) -> None:
        wrong = (labels != VOID) & (scored.chosen != labels)
        found.accumulators["segmentation"] = scored.accumulator
        found.pictures["mistakes"] = functools.partial(draw_mistakes, case.result.rgb, wrong, scored.is_sure)
        if labelled := np.count_nonzero(labels != VOID):
            found.faults["worst_pixels"] = np.count_nonzero(wrong) / labelled
            if sure := np.count_nonzero(wrong & scored.is_sure):
                found.faults["confident_pixels"] = sure / labelled

    def _score_risk(self, case: Case, labels: NDArray[np.uint8], mask: NDArray[np.uint8], found: FrameScores) -> None:
        prediction, drivable, merged = case.result.prediction, self.manifest.drivable, case.truth.merged
        counted = (labels != VOID) & case.ignore.counted_at(labels.shape)
        if not (risk := prediction.risk) or not counted.any():
            return
        error, drivable_error = (each.share for each in segmentation.mistakes(mask, labels, counted, drivable, merged))
        found.columns["true_error"] = error
        found.accumulators["risk"] = segmentation.accumulate_risk(risk.expected_error, risk.error_bound, error)
        if segmentation.shows_drivable(drivable, merged) and not math.isnan(risk.drivable_expected_error):
            found.accumulators["risk.drivable"] = segmentation.accumulate_risk(
                risk.drivable_expected_error, risk.drivable_error_bound, drivable_error
            )
        if self.manifest.novelty:
            strange, wrong = prediction.ood.flagged, error > self.settings.harmful_error
            found.accumulators["harm"] = segmentation.accumulate_harm(
                strange=strange, wrong=wrong, flagged=risk.flagged
            )
            if strange != wrong:
                found.faults |= {"strange_but_right": -error} if strange else {"familiar_but_wrong": error}


class Steering(Task):
    sections: ClassVar = {
        "wrong_angle": Section("Worst steering", lambda angle: f"{math.degrees(angle):.2f}° off"),
        "confident_angle": Section(
            "Confident mistakes in steering", lambda z: f"{z:.1f} standard deviations off, outside its 90% interval"
        ),
    }

    def offers(self) -> set[Need]:
        return {Need.STEERING} if self.manifest.steering else set()

    def families(self) -> dict[str, Family]:
        angles = Family(steering.angle_scores, steering.angle_curves)
        return {"steering": angles, "steering.deterministic": angles}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction, truth = case.result.prediction, case.truth.steering
        predicted, plain = prediction.steering, prediction.deterministic
        assert predicted is not None
        found.measures["steering_epistemic"], found.columns["steering_truth"] = predicted.epistemic_variance, truth
        if truth is None:
            return
        accumulate = functools.partial(steering.accumulate_angle, large_error=self.settings.large_error)
        measures = {"aleatoric": predicted.aleatoric_variance, "epistemic": predicted.epistemic_variance}
        measures["total"] = sum(measures.values())
        measures |= {"novelty": prediction.ood.score} if self.manifest.novelty else {}
        found.accumulators["steering"] = accumulate(predicted, truth, measures)
        if plain and plain.steering:
            noise = {"deterministic": plain.steering.aleatoric_variance}
            found.accumulators["steering.deterministic"] = accumulate(plain.steering, truth, noise)
        found.pictures["camera"] = functools.partial(draw_steering, case.result, truth=truth)
        found.faults["wrong_angle"] = error = abs(predicted.mean - truth)
        if (deviations := error / max(measures["total"], steering.LEAST_VARIANCE) ** 0.5) > Z_90:
            found.faults["confident_angle"] = deviations


class Detection(Task):
    sections: ClassVar = {
        "unreported": Section("Missed objects that were not reported", lambda count: f"{count:.0f} not reported"),
        "reported": Section("Missed objects that were reported", lambda count: f"{count:.0f} reported"),
        "false_reports": Section("False reports of missed objects", lambda count: f"{count:.0f} false"),
    }

    def offers(self) -> set[Need]:
        return {Need.DETECTION} if self.manifest.detection else set()

    def families(self) -> dict[str, Family]:
        return {"objects": Family(objects.object_scores, notes=objects.object_notes)}

    def score(self, case: Case, found: FrameScores) -> None:
        if case.truth.labels is None:
            return
        labels = segmentation.resized(case.truth.labels, case.result.rgb.shape)
        counts = objects.count_objects(case.result.prediction, labels, class_names(self.manifest), case.truth.merged)
        found.accumulators["objects"] = {"detector": Histogram.single(1, *counts)}
        faults = {"unreported": counts.missed - counts.reported, "reported": counts.reported}
        faults["false_reports"] = counts.false_reports
        found.faults |= {section: count for section, count in faults.items() if count}


class UnknownObjects(Task):
    def offers(self) -> set[Need]:
        return {Need.UNKNOWN_OBJECTS} if self.manifest.novelty and class_names(self.manifest) else set()

    def families(self) -> dict[str, Family]:
        return {"objects.unknown": Family(objects.object_scores, notes=objects.object_notes)}

    def score(self, case: Case, found: FrameScores) -> None:
        if case.truth.anomalies is not None:
            anomalies = segmentation.resized(case.truth.anomalies, case.result.rgb.shape)
            counts = objects.count_unknown(case.result.prediction, anomalies)
            found.accumulators["objects.unknown"] = {"unknown": Histogram.single(1, *counts)}


_TASKS: tuple[type[Task], ...] = Novelty, Segmentation, Steering, Detection, UnknownObjects
"""Novelty comes first, since the others score it as a measure of their own errors."""
SECTIONS = {**Segmentation.sections, **Detection.sections, **Steering.sections, **Novelty.sections}


class Scoring:
    """These are the tasks of one model, with what they share: their measures as detectors, and the alarm."""

    def __init__(self, manifest: Description, settings: Settings) -> None:
        self._tasks = [task for kind in _TASKS if (task := kind(manifest, settings)).offers()]
        self.alarm_sources = alarm_sources(settings, manifest)
        self.offers = {need for task in self._tasks for need in task.offers()}
        self.offers |= {need for source in self.alarm_sources for need in (Need.ALARM, ALARM_SOURCES[source])}
        ranked, alarm = Family(ood.ood_scores, ood.ood_curves), Family(ood.alarm_scores, notes=ood.alarm_notes)
        self.families = {name: family for task in self._tasks for name, family in task.families().items()}
        self.families |= {"ood.frame": ranked, "ood.pixel": ranked, "alarm.in": alarm, "alarm.out": alarm}
        self.families["mean"] = Family(ood.mean_scores)

    def frame(self, case: Case) -> FrameScores:
        found = FrameScores(measures=dataclasses.asdict(means) if (means := case.result.prediction.means) else {})
        for task in self._tasks:
            task.score(case, found)
        found.accumulators["mean"] = ood.accumulate_means(found.measures | found.flags)
        found.accumulators["ood.frame"] = ood.accumulate_frame(found.measures, out=case.is_out)
        if case.truth.anomalies is not None:
            found.accumulators["ood.pixel"] = ood.accumulate_anomalies(found.maps, case.truth.anomalies)
        return found
