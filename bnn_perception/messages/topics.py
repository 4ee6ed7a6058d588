"""The node's topics, and what each carries for a frame. The node and `--record` both publish from here."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import Detection
from bnn_perception.geometry import small_grey
from bnn_perception.inference.loop import Result
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import Map, ReportedObject, Segmentation, Steering
from bnn_perception.messages import standard
from bnn_perception.messages.markers import steering_markers
from bnn_perception.messages.standard import Fields, Message
from bnn_perception.model.manifest import Description
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.render.overlays import draw_overlay, fit_width, key_height, overlay_names
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE

DETECTIONS = "vision_msgs/msg/Detection2DArray"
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


@dataclass(frozen=True)
class Topics:
    manifest: Description
    parameters: Parameters = field(default_factory=Parameters)

    def types(self) -> dict[str, str]:
        """Return the message type of each topic that this bundle can fill."""
        types = {"status": "bnn_msgs/msg/Status"}
        if self.manifest.novelty:
            types |= {"uncertainty/novelty": IMAGE}
        if overlay_names(self.manifest):
            types |= {"uncertainty/camera_info": CAMERA_INFO, "overlay/camera_info": CAMERA_INFO}
        if self.manifest.steering:
            types |= {"steering": "bnn_msgs/msg/Steering", "markers": "visualization_msgs/msg/MarkerArray"}
        if self.manifest.segmentation:
            types |= {"risk": "bnn_msgs/msg/Risk", "segmentation/mask": IMAGE, "segmentation/confidence": IMAGE}
            types |= {"segmentation/distribution": "bnn_msgs/msg/Segmentation", "segmentation/camera_info": CAMERA_INFO}
            types |= {"segmentation/picture": IMAGE}
            types |= {f"uncertainty/{name}": IMAGE for name in SEGMENTATION_MAPS}
        for name in overlay_names(self.manifest):
            types |= {f"overlay/{name}": IMAGE, f"overlay/{name}/compressed": COMPRESSED_IMAGE}
        return types

    def results(self, result: Result, status: Callable[[], Fields], camera_info: Any) -> Iterator[Message]:
        """Everything but the overlays, most urgent first."""
        header = standard.header(result.stamp_ns, result.frame_id)
        on_vehicle = standard.header(result.stamp_ns, self.parameters.base_frame)
        steering, segmentation = result.prediction.steering, result.prediction.segmentation
        novelty = result.prediction.novelty
        if steering:
            yield "steering", functools.partial(_steering, on_vehicle, steering)
        yield "status", status
        if risk := result.prediction.risk:
            yield "risk", lambda: {"header": header, **{name: getattr(risk, name) for name in RISK_FIELDS}}
        if camera_info is not None and (a_map := segmentation.entropy if segmentation else novelty) is not None:
            scaled = functools.partial(standard.scaled_camera_info, header, camera_info)
            yield "uncertainty/camera_info", functools.partial(scaled, *a_map.shape)
            if segmentation:
                yield "segmentation/camera_info", functools.partial(scaled, *segmentation.labels.shape)
        if segmentation:
            yield "segmentation/picture", lambda: standard.image(header, small_grey(result.rgb))
            yield "segmentation/distribution", functools.partial(self._distribution, header, segmentation, novelty)
            yield "segmentation/mask", lambda: standard.image(header, segmentation.labels)
            yield "segmentation/confidence", lambda: standard.image(header, _confidence(segmentation))
            for name in SEGMENTATION_MAPS:
                yield f"uncertainty/{name}", functools.partial(standard.image, header, getattr(segmentation, name))
        if novelty is not None:
            yield "uncertainty/novelty", lambda: standard.image(header, novelty)
        if steering and self.manifest.steering:
            wheelbase = self.parameters.wheelbase or self.manifest.steering.wheelbase
            yield "markers", lambda: steering_markers(on_vehicle, steering, wheelbase=wheelbase, alarm=result.alarm)

    def overlays(self, result: Result, camera_info: Any) -> Iterator[Message]:
        """Each picture is drawn once, for whichever of its two topics asks first."""
        header = standard.header(result.stamp_ns, result.frame_id)
        draw = functools.cache(
            lambda name: draw_overlay(name, result, self.manifest, width=self.parameters.overlay_width)
        )

        def info() -> Fields:
            height, width, _ = fit_width(result.rgb, self.parameters.overlay_width).shape
            with_key = {"height": height + key_height(self.manifest, width)}
            return standard.scaled_camera_info(header, camera_info, height, width) | with_key

        def picture(name: str, *, compressed: bool) -> Fields:
            return standard.jpeg(header, to_jpeg(draw(name))) if compressed else standard.image(header, draw(name))

        if camera_info is not None and overlay_names(self.manifest):
            yield "overlay/camera_info", info
        for name in overlay_names(self.manifest):
            yield f"overlay/{name}/compressed", functools.partial(picture, name, compressed=True)
            yield f"overlay/{name}", functools.partial(picture, name, compressed=False)

    def recorded_types(self) -> dict[str, str]:
        """Return what a recording holds: every topic but the raw overlays, whose JPEG twins stand for them."""
        types = self.types()
        return {topic: kind for topic, kind in types.items() if f"{topic}/compressed" not in types}

    def label_info(self) -> Fields:
        """`vision_msgs/LabelInfo`, for the mask."""
        classes = self.manifest.segmentation.classes if self.manifest.segmentation else []
        return {"class_map": [{"class_id": index, "class_name": entry.name} for index, entry in enumerate(classes)]}

    def _distribution(self, header: Fields, segmentation: Segmentation, novelty: Map | None) -> Fields:
        classes = self.manifest.segmentation.classes if self.manifest.segmentation else []
        return {
            "header": header,
            "image_height": segmentation.labels.shape[0],
            "image_width": segmentation.labels.shape[1],
            "height": segmentation.entropy.shape[0],
            "width": segmentation.entropy.shape[1],
            "class_names": [entry.name for entry in classes],
            "drivable": self.manifest.drivable,
            "probabilities": segmentation.probabilities.reshape(-1),
            "entropy": segmentation.entropy.reshape(-1),
            "mutual_information": segmentation.mutual_information.reshape(-1),
            "novelty": np.zeros(0, np.float32) if novelty is None else novelty.reshape(-1),
            "novelty_limit": self.manifest.novelty.obstacle_threshold if self.manifest.novelty else 0.0,
        }


def detections_message(header: Fields, boxes: Sequence[Detection]) -> Fields:
    """`DETECTIONS`, in which a reported object's `id` is its kind."""
    detections = []
    for each in boxes:
        centre = {"position": {"x": float(each.x + each.width / 2), "y": float(each.y + each.height / 2)}}
        box = {"center": centre, "size_x": float(each.width), "size_y": float(each.height)}
        results = [{"hypothesis": {"class_id": each.name, "score": each.probability}}]
        kind = each.kind if isinstance(each, ReportedObject) else ""
        detections.append({"header": header, "id": kind, "bbox": box, "results": results})
    return {"header": header, "detections": detections}


def _steering(header: Fields, steering: Steering) -> Fields:
    return {"header": header, **vars(steering)}


def _confidence(segmentation: Segmentation) -> NDArray[np.uint8]:
    """Return the top class's mean probability, with 255 for 1, at the camera's size."""
    top = np.rint(255 * segmentation.probabilities.max(axis=0)).astype(np.uint8)
    return np.asarray(cv2.resize(top, segmentation.labels.shape[::-1], interpolation=cv2.INTER_LINEAR), np.uint8)
