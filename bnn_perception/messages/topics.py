"""The node's topics, and what each carries for a frame. The node and `--record` both publish from here."""

import dataclasses
import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bnn_perception.answers import Detection
from bnn_perception.inference.loop import Result, State
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import ReportedObject
from bnn_perception.messages import standard
from bnn_perception.messages.outputs import draw_overlay, key_height, outputs_of, overlay_names
from bnn_perception.messages.standard import Fields, Message, header
from bnn_perception.model.manifest import Description
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.render.overlays import fit_width
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE

DETECTIONS = "vision_msgs/msg/Detection2DArray"


@dataclass(frozen=True)
class Topics:
    manifest: Description
    parameters: Parameters = field(default_factory=Parameters)

    def types(self) -> dict[str, str]:
        """Return the message type of each topic that this bundle can fill."""
        types = {"status": "bnn_msgs/msg/Status"}
        for output in outputs_of(self.manifest):
            types |= output.types
        for name in overlay_names(self.manifest):
            types |= {f"overlay/{name}": IMAGE, f"overlay/{name}/compressed": COMPRESSED_IMAGE}
            types |= {"overlay/camera_info": CAMERA_INFO}
        return types

    def results(self, result: Result, status: Callable[[], Fields], camera_info: Any) -> Iterator[Message]:
        """Everything but the overlays, most urgent first. A `camera_info` comes before the images that need it."""
        header, outputs = standard.header(result.stamp_ns, result.frame_id), outputs_of(self.manifest, self.parameters)
        for output in outputs:
            yield from output.urgent(result)
        yield "status", status
        if camera_info is not None:
            for name, size in ChainMap(*(output.image_sizes(result.prediction) for output in outputs)).items():
                yield f"{name}/camera_info", functools.partial(standard.scaled_camera_info, header, camera_info, *size)
        for output in outputs:
            yield from output.messages(result)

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


_NO_MEANS = dict.fromkeys(("entropy", "mutual_information", "variation_ratio"), math.nan)


@dataclass
class Counts:
    frames_received: int = 0
    frames_processed: int = 0
    frames_dropped: int = 0
    frames_rejected: int = 0


def result_status(result: Result, counts: Counts, *, latency: float) -> Fields:
    prediction = result.prediction
    return {
        "header": header(result.stamp_ns, result.frame_id),
        "state": int(result.state),
        "detail": " ".join(filter(None, [result.detail, result.change])),
        **(dataclasses.asdict(prediction.means) if prediction.means else _NO_MEANS),
        "ood_score": prediction.ood.score,
        "ood_p_value": prediction.ood.p_value,
        "ood_flagged": prediction.ood.flagged,
        "alarm": result.alarm,
        "samples": result.samples,
        "inference_time": result.inference_time,
        "latency": float(latency),
        **dataclasses.asdict(counts),
    }


def failure_status(header: Fields, state: State, detail: str, counts: Counts, latency: float) -> Fields:
    """Both flags are set, so that a consumer that reads only the alarm still distrusts the frame."""
    return {
        "header": header,
        "state": int(state),
        "detail": detail,
        **_NO_MEANS,
        "ood_score": math.nan,
        "ood_p_value": math.nan,
        "ood_flagged": True,
        "alarm": True,
        "latency": float(latency),
        **dataclasses.asdict(counts),
    }
