"""What each task puts out for a frame: its topics with their messages, its overlays, and its columns."""

import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.geometry import small_grey
from bnn_perception.inference.loop import Result
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import Map, Prediction, Segmentation
from bnn_perception.messages import standard
from bnn_perception.messages.markers import steering_markers
from bnn_perception.messages.standard import Fields, Message
from bnn_perception.model.manifest import Description
from bnn_perception.render import legend, overlays
from bnn_perception.render.legend import Picture
from bnn_perception.render.overlays import Drawn
from bnn_perception.sources.source import CAMERA_INFO, IMAGE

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
SEGMENTATION_MAPS = ("entropy", "mutual_information", "variation_ratio", "error_probability")
"""The maps of a `Segmentation`, each of which has a topic below `uncertainty`."""

Draw = Callable[[Picture, Result], Drawn]
"""It is given the camera's picture, at the overlay's size."""
_DEFAULTS = Parameters()
Columns = dict[str, float | None]


@dataclass(frozen=True)
class Output(ABC):
    manifest: Description
    parameters: Parameters
    types: ClassVar[Mapping[str, str]] = {}
    """The message type of each of its topics."""

    def urgent(self, result: Result) -> Iterator[Message]:
        """Give the messages that go out even before the status."""
        return iter(())

    def messages(self, result: Result) -> Iterator[Message]:
        return iter(())

    def image_sizes(self, prediction: Prediction) -> dict[str, tuple[int, ...]]:
        """Give the height and width of its images, by the namespace that has their `camera_info`."""
        return {}

    def overlays(self) -> dict[str, Draw]:
        return {}

    def key_lines(self, width: int) -> int:
        """Count the lines of the longest key of its overlays."""
        return 1

    @abstractmethod
    def columns(self, prediction: Prediction) -> Columns:
        """Give its part of `frames.csv`."""


class SteeringOutput(Output):
    types: ClassVar = {"steering": "bnn_msgs/msg/Steering", "markers": "visualization_msgs/msg/MarkerArray"}

    def urgent(self, result: Result) -> Iterator[Message]:
        yield "steering", lambda: {"header": self._header(result), **vars(result.prediction.steering)}

    def messages(self, result: Result) -> Iterator[Message]:
        steering, spec = result.prediction.steering, self.manifest.steering
        assert steering
        assert spec
        wheelbase = self.parameters.wheelbase or spec.wheelbase
        yield (
            "markers",
            lambda: steering_markers(self._header(result), steering, wheelbase=wheelbase, alarm=result.alarm),
        )

    def columns(self, prediction: Prediction) -> Columns:
        names = "mean", "aleatoric_variance", "epistemic_variance"
        return {f"steering_{name}": getattr(prediction.steering, name) for name in names}

    def _header(self, result: Result) -> Fields:
        return standard.header(result.stamp_ns, self.parameters.base_frame)


class SegmentationOutput(Output):
    types: ClassVar = {
        "risk": "bnn_msgs/msg/Risk",
        "segmentation/distribution": "bnn_msgs/msg/Segmentation",
        **{f"segmentation/{name}": IMAGE for name in ("mask", "confidence", "picture")},
        **{f"uncertainty/{name}": IMAGE for name in SEGMENTATION_MAPS},
        "segmentation/camera_info": CAMERA_INFO,
        "uncertainty/camera_info": CAMERA_INFO,
    }

    def messages(self, result: Result) -> Iterator[Message]:
        header, segmentation, risk = _header(result), _segmentation(result.prediction), result.prediction.risk
        if risk:
            yield "risk", lambda: {"header": header, **{name: getattr(risk, name) for name in RISK_FIELDS}}
        yield "segmentation/picture", lambda: standard.image(header, small_grey(result.rgb))
        yield "segmentation/distribution", lambda: self._distribution(header, result.prediction)
        yield "segmentation/mask", lambda: standard.image(header, segmentation.labels)
        yield "segmentation/confidence", lambda: standard.image(header, _confidence(segmentation))
        for name in SEGMENTATION_MAPS:
            yield f"uncertainty/{name}", functools.partial(standard.image, header, getattr(segmentation, name))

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

    def columns(self, prediction: Prediction) -> Columns:
        if not (risk := prediction.risk):
            return {}
        names = "expected_error", "error_bound", "drivable_expected_error", "drivable_error_bound"
        return {name: getattr(risk, name) for name in names} | {"risk_flagged": int(risk.flagged)}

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

    def _colours(self) -> dict[str, legend.Colour]:
        return {entry.name: entry.colour for entry in self.manifest.classes}

    def _draw_mask(self, camera: Picture, result: Result) -> Drawn:
        """The steering gauge has no overlay of its own, and goes under this one."""
        colours = [entry.colour for entry in self.manifest.classes]
        picture = overlays.painted(camera, _segmentation(result.prediction).labels, colours)
        key = legend.swatches(camera.shape[1], self._colours())
        if not result.prediction.steering:
            return Drawn(picture, "segmentation", key)
        title, gauge = overlays.gauge(camera.shape[1], result.prediction.steering)
        return Drawn(picture, title, [gauge, *key])

    def _draw_errors(self, camera: Picture, result: Result) -> Drawn:
        risk, ends = result.prediction.risk, {"surely right 0": 0.0, "1 surely wrong": 1.0}
        title = f"error probability   expected error {risk.expected_error:.1%}" if risk else "error probability"
        return overlays.heat(camera, _segmentation(result.prediction).error_probability, title, ends)

    def _draw_entropy(self, camera: Picture, result: Result) -> Drawn:
        most = math.log(len(self.manifest.classes))
        ends = {"sure 0": 0, f"{most:.2f} nat unsure": most}
        return overlays.heat(camera, _segmentation(result.prediction).entropy, "uncertainty: entropy", ends)


class NoveltyOutput(Output):
    """A model with classes also reports the novel regions as objects."""

    types: ClassVar = {"uncertainty/novelty": IMAGE, "uncertainty/camera_info": CAMERA_INFO}

    def messages(self, result: Result) -> Iterator[Message]:
        yield "uncertainty/novelty", lambda: standard.image(_header(result), _novelty(result.prediction))

    def image_sizes(self, prediction: Prediction) -> dict[str, tuple[int, ...]]:
        return {"uncertainty": _novelty(prediction).shape}

    def overlays(self) -> dict[str, Draw]:
        objects = functools.partial(overlays.objects, kinds=["unknown"])
        return {"novelty": self._draw, "objects": objects} if self.manifest.classes else {"novelty": self._draw}

    def columns(self, prediction: Prediction) -> Columns:
        return {"ood_score": prediction.ood.score, "ood_p_value": prediction.ood.p_value}

    def _draw(self, camera: Picture, result: Result) -> Drawn:
        assert self.manifest.novelty
        low, high = self.manifest.novelty.display_range
        title, ends = (
            f"novelty   frame p = {result.prediction.ood.p_value:.3f}",
            {f"familiar {low:.2f}": low, f"{high:.2f} novel": high},
        )
        return overlays.heat(camera, _novelty(result.prediction), title, ends)


class DetectionOutput(Output):
    def overlays(self) -> dict[str, Draw]:
        return {"objects": functools.partial(overlays.objects, kinds=list(overlays.BOXES))}

    def key_lines(self, width: int) -> int:
        return len(legend.swatches(width, overlays.BOXES))

    def columns(self, prediction: Prediction) -> Columns:
        return {"missed_area": prediction.detections.missed_area if prediction.detections else None}


_OUTPUTS: dict[str, type[Output]] = {
    "segmentation": SegmentationOutput,
    "novelty": NoveltyOutput,
    "detection": DetectionOutput,
    "steering": SteeringOutput,
}
"""Each has its name in a manifest. Their messages go out in this order, and a later overlay replaces its namesake."""


def outputs_of(manifest: Description, parameters: Parameters | None = None) -> list[Output]:
    return [kind(manifest, parameters or _DEFAULTS) for name, kind in _OUTPUTS.items() if getattr(manifest, name)]


def overlay_names(manifest: Description) -> tuple[str, ...]:
    return tuple(_overlays(manifest))


def key_height(manifest: Description, width: int) -> int:
    """Give the rows below the camera's picture. All of a bundle's overlays have as many, and so share a calibration."""
    return legend.LINE * (1 + max(output.key_lines(width) for output in outputs_of(manifest)))


def draw_overlay(name: str, result: Result, manifest: Description, *, width: int) -> Picture:
    """Draw one of `overlay_names`, as RGB, at most `width` wide."""
    drawn = _overlays(manifest)[name](camera := overlays.fit_width(result.rgb, width), result)
    return legend.with_key(*drawn, alarm=result.alarm, height=key_height(manifest, camera.shape[1]))


def columns_of(prediction: Prediction, manifest: Description) -> Columns:
    """A value that is not a number is left out."""
    columns: Columns = dataclasses.asdict(prediction.means) if prediction.means else {}
    for output in outputs_of(manifest):
        columns |= output.columns(prediction)
    return {name: value for name, value in columns.items() if value is not None and not math.isnan(value)}


def _overlays(manifest: Description) -> dict[str, Draw]:
    return {name: draw for output in outputs_of(manifest) for name, draw in output.overlays().items()}


def _header(result: Result) -> Fields:
    return standard.header(result.stamp_ns, result.frame_id)


def _segmentation(prediction: Prediction) -> Segmentation:
    assert prediction.segmentation
    return prediction.segmentation


def _novelty(prediction: Prediction) -> Map:
    assert prediction.novelty is not None
    return prediction.novelty


def _confidence(segmentation: Segmentation) -> NDArray[np.uint8]:
    """Return the top class's mean probability, with 255 for 1, at the camera's size."""
    top = np.rint(255 * segmentation.probabilities.max(axis=0)).astype(np.uint8)
    return np.asarray(cv2.resize(top, segmentation.labels.shape[::-1], interpolation=cv2.INTER_LINEAR), np.uint8)
