"""Steering: the angle of the front wheels, as a mixture of the sampled networks' Gaussians."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bnn_perception.geometry import arc
from bnn_perception.heads.reduction import Reduction, reduce_whole
from bnn_perception.heads.steering import SampledAngles
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import (
    Deterministic,
    Prediction,
    Result,
    Steering,
)
from bnn_perception.messages import overlays, standard
from bnn_perception.messages.legend import Picture
from bnn_perception.messages.overlays import Drawn
from bnn_perception.messages.standard import Fields, Message
from bnn_perception.metrics import steering as metrics
from bnn_perception.metrics.table import Need
from bnn_perception.model.interface import Samples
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
    times_novelty,
)
from bnn_perception.uncertainty.regression import Z_90, regression_measures
from bnn_perception.uncertainty.tensors import Tensors

_DISTANCES = np.linspace(0, 20, 21)
_MAX_ANGLE = 1.0
_LIFETIME_NS = 2 * 10**9
_LINE_STRIP, _TRIANGLE_LIST = 4, 11


class SteeringTask(Task):
    name = truth = "steering"
    types: ClassVar = {"steering": "bnn_msgs/msg/Steering", "markers": "visualization_msgs/msg/MarkerArray"}
    urgent = ("steering",)
    peak, terms = "steering_epistemic_variance", "epistemic aleatoric"
    truth_columns = ("steering_truth",)
    sections: ClassVar = {
        "wrong_angle": Section("Worst steering", lambda angle: f"{math.degrees(angle):.2f}° off"),
        "confident_angle": Section(
            "Confident mistakes in steering", lambda z: f"{z:.1f} standard deviations off, outside its 90% interval"
        ),
    }

    def measures(self, samples: Samples, known: Tensors, reduce: Reduction, *, deterministic: bool) -> Tensors:
        sampled: SampledAngles = samples[self.name]

        def without_point(networks: Tensor) -> Tensor:
            return networks[:, :-1] if deterministic else networks

        found = _angle_measures("steering", without_point(sampled.means), without_point(sampled.variances))
        if deterministic:
            found |= _angle_measures("point_steering", sampled.means[:, -1:], sampled.variances[:, -1:])
        if sampled.bin_logits is not None:
            measures = reduce_whole(without_point(sampled.bin_logits))._asdict()
            found |= {f"mean_{name}": measures[name] for name in MEASURES}
        return found

    @staticmethod
    def tolerances(expected: Tensors) -> dict[str, float]:
        if "steering_samples" not in expected:
            return {}
        noise, doubt = (float(expected[f"steering_{kind}_variance"].mean()) for kind in ("aleatoric", "epistemic"))
        return {"steering_samples": 0.2 * (noise + doubt) ** 0.5, "steering_sample_variances": 0.1 * noise}

    def with_result(self, prediction: Prediction, outputs: Outputs, scene: Scene) -> Prediction:
        point = prediction.deterministic
        if "point_steering_mean" in outputs:
            steering = _of_measures("point_steering", outputs)
            point = dataclasses.replace(point, steering=steering) if point else Deterministic(None, None, steering)
        return dataclasses.replace(prediction, steering=_of_measures("steering", outputs), deterministic=point)

    def messages(self, result: Result, parameters: Parameters) -> Iterator[Message]:
        assert self.manifest.steering
        header, steering = standard.header(result.stamp_ns, parameters.base_frame), _steering(result.prediction)
        wheelbase = parameters.wheelbase or self.manifest.steering.wheelbase
        yield "steering", lambda: {"header": header, **vars(steering)}
        yield "markers", lambda: steering_markers(header, steering, wheelbase=wheelbase, alarm=result.alarm)

    def with_published(self, prediction: Prediction, messages: Mapping[str, Any], scene: Scene) -> Prediction:
        heard = messages["steering"]
        samples = (np.array(each, np.float32) for each in (heard.samples, heard.sample_variances))
        steering = Steering(heard.mean, heard.aleatoric_variance, heard.epistemic_variance, *samples)
        return dataclasses.replace(prediction, steering=steering)

    def overlays(self) -> dict[str, Draw]:
        """If the model has a mask, the gauge goes under that."""
        return {} if self.manifest.classes else {"steering": self._draw}

    def _draw(self, camera: Picture, result: Result) -> Drawn:
        title, gauge = overlays.gauge(camera.shape[1], _steering(result.prediction))
        return Drawn(camera, title, [gauge])

    def columns(self, prediction: Prediction) -> Columns:
        names = "mean", "aleatoric_variance", "epistemic_variance"
        return {f"steering_{name}": getattr(prediction.steering, name) for name in names}

    def panels(self, drive: History) -> Iterator[Panel]:
        if not self.manifest.classes and not np.isnan(drive.series("entropy")).all():
            yield from entropy_panels(drive, "Steering bins'")
        mean, truth = np.degrees(drive.series("steering_mean")), np.degrees(drive.series("steering_truth"))
        noise, doubt = (
            np.degrees(drive.series(f"steering_{kind}_variance") ** 0.5) for kind in ("aleatoric", "epistemic")
        )
        title, reach = "Front-wheel angle, left positive, with its 90% interval", Z_90 * np.hypot(noise, doubt)
        title += "" if np.isnan(truth).all() else ", and the true angle (black)"
        yield Panel(title, "degrees", mean, band=(mean - reach, mean + reach), beside=(truth, "black"), bottom=None)
        title = "Steering deviation: epistemic (orange) and aleatoric (grey)"
        yield Panel(title, "degrees", doubt, "#d9730d", beside=(noise, "grey"))

    def worth(self, prediction: Prediction) -> float:
        return times_novelty(_steering(prediction).epistemic_variance ** 0.5, prediction)

    def reason(self, prediction: Prediction) -> str:
        spread = math.degrees(_steering(prediction).epistemic_variance ** 0.5)
        return f"The sampled angles differ by {spread:.2f} degrees."

    def offers(self) -> set[Need]:
        return {Need.STEERING}

    def families(self) -> dict[str, Family]:
        angles = Family(metrics.angle_scores, metrics.angle_curves)
        return {"steering": angles, "steering.deterministic": angles}

    def score(self, case: Case, found: FrameScores) -> None:
        prediction, truth = case.result.prediction, case.truth.steering
        predicted, plain = _steering(prediction), prediction.deterministic
        found.measures["steering_epistemic"], found.columns["steering_truth"] = predicted.epistemic_variance, truth
        if truth is None:
            return
        accumulate = functools.partial(metrics.accumulate_angle, large_error=case.large_error)
        measures = {"aleatoric": predicted.aleatoric_variance, "epistemic": predicted.epistemic_variance}
        measures["total"] = sum(measures.values())
        measures |= {"novelty": prediction.ood.score} if self.manifest.novelty else {}
        found.accumulators["steering"] = accumulate(predicted, truth, measures)
        if plain and plain.steering:
            noise = {"deterministic": plain.steering.aleatoric_variance}
            found.accumulators["steering.deterministic"] = accumulate(plain.steering, truth, noise)
        found.pictures["camera"] = functools.partial(overlays.draw_steering, case.result, truth=truth)
        found.faults["wrong_angle"] = error = abs(predicted.mean - truth)
        if (deviations := error / max(measures["total"], metrics.LEAST_VARIANCE) ** 0.5) > Z_90:
            found.faults["confident_angle"] = deviations


def _steering(prediction: Prediction) -> Steering:
    assert prediction.steering
    return prediction.steering


def _angle_measures(prefix: str, means: Tensor, variances: Tensor) -> Tensors:
    found = regression_measures(means.T, variances.T)._asdict() | {"samples": means, "sample_variances": variances}
    return {f"{prefix}_{name}": value for name, value in found.items()}


def _of_measures(prefix: str, outputs: Outputs) -> Steering:
    mean, aleatoric, epistemic, samples, noise = (outputs[f"{prefix}_{f.name}"] for f in dataclasses.fields(Steering))
    return Steering(float(mean), float(aleatoric), float(epistemic), samples, noise)


def steering_markers(header: Fields, steering: Steering, *, wheelbase: float, alarm: bool) -> Fields:
    """Give the arc of the mean, and the ground swept by its 90% interval, for RViz."""
    right, middle, left = (
        arc(float(np.clip(angle, -_MAX_ANGLE, _MAX_ANGLE)), wheelbase=wheelbase, distances=_DISTANCES)
        for angle in (steering.interval[0], steering.mean, steering.interval[1])
    )
    band = np.stack([left[:-1], right[:-1], right[1:], left[:-1], right[1:], left[1:]], axis=1).reshape(-1, 2)
    colour = {"r": 0.9, "g": 0.2, "b": 0.15} if alarm else {"r": 0.25, "g": 0.6, "b": 1.0}

    def marker(name: str, kind: int, points: NDArray[np.float64], *, size: float, opacity: float, z: float) -> Fields:
        return {
            "header": header,
            "ns": name,
            "type": kind,
            "pose": {"orientation": {"w": 1.0}},
            "scale": dict.fromkeys("xyz", size),
            "color": colour | {"a": opacity},
            "lifetime": standard.time(_LIFETIME_NS),
            "points": [{"x": x, "y": y, "z": z} for x, y in points.tolist()],
        }

    return {
        "markers": [
            marker("steering", _LINE_STRIP, middle, size=0.12, opacity=1.0, z=0.05),
            marker("spread", _TRIANGLE_LIST, band, size=1.0, opacity=0.35, z=0.02),
        ]
    }
