"""The node's topics: what each carries for a frame, and the way back. The node and `--record` both use these."""

import dataclasses
import functools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bnn_perception.answers import AnswerTopic, Detection
from bnn_perception.inference.parameters import Parameters
from bnn_perception.inference.prediction import FrameMeans, Prediction, ReportedObject, Result, State
from bnn_perception.messages import standard
from bnn_perception.messages.legend import to_jpeg
from bnn_perception.messages.overlays import fit_width
from bnn_perception.messages.standard import Fields, Message, header
from bnn_perception.model.manifest import Description
from bnn_perception.ood.masks import IgnoreMask
from bnn_perception.ood.novelty import OutOfDistribution
from bnn_perception.sources.answers import decode_answer
from bnn_perception.sources.images import Rgb
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_IMAGE, DETECTIONS, IMAGE, stamp_ns
from bnn_perception.tasks import Tasks
from bnn_perception.tasks.task import MEASURES, Scene

_OBJECTS = AnswerTopic(kind="detections", topic="objects")


class Topics:
    def __init__(self, manifest: Description, parameters: Parameters | None = None, *, objects: bool = False) -> None:
        """Ask for `objects` only where their message type can be had, since `vision_msgs` is optional."""
        self.tasks, self.parameters = Tasks(manifest), parameters or Parameters()
        self.has_objects = objects and "objects" in self.tasks.overlays

    def types(self) -> dict[str, str]:
        """Return the message type of each topic that this bundle can fill."""
        types = {"status": "bnn_msgs/msg/Status"} | ({"objects": DETECTIONS} if self.has_objects else {})
        for task in self.tasks:
            types |= task.types
        for name in self.tasks.overlays:
            types |= {f"overlay/{name}": IMAGE, f"overlay/{name}/compressed": COMPRESSED_IMAGE}
            types |= {"overlay/camera_info": CAMERA_INFO}
        return types

    def results(self, result: Result, status: Callable[[], Fields], camera_info: Any) -> Iterator[Message]:
        """Everything but the overlays, most urgent first. A `camera_info` comes before the images that need it."""
        header, tasks = standard.header(result.stamp_ns, result.frame_id), self.tasks.shown
        messages = dict(message for task in tasks for message in task.messages(result, self.parameters))
        yield from ((topic, messages.pop(topic)) for task in tasks for topic in task.urgent)
        yield "status", status
        if camera_info is not None:
            for name, size in ChainMap(*(task.image_sizes(result.prediction) for task in tasks)).items():
                yield f"{name}/camera_info", functools.partial(standard.scaled_camera_info, header, camera_info, *size)
        yield from messages.items()
        if self.has_objects:
            yield "objects", functools.partial(detections_message, header, result.prediction.objects)

    def published_result(self, messages: Mapping[str, Any], rgb: Rgb, boxes: Sequence[Detection] = ()) -> Result:
        """Undo `results`, from the messages that `Task.with_published` takes. `boxes` are their detector's."""
        status, scene = messages["status"], Scene((len(rgb), rgb.shape[1]), IgnoreMask(), boxes)
        ood = OutOfDistribution(status.ood_score, status.ood_p_value, status.ood_flagged)
        means = None if math.isnan(status.entropy) else FrameMeans(*(getattr(status, name) for name in MEASURES))
        objects = _reported_objects(messages["objects"]) if "objects" in messages else ()
        prediction = Prediction(None, None, None, ood, means, objects=objects)
        for task in self.tasks:
            prediction = task.with_published(prediction, messages, scene)
        return Result(
            stamp_ns(status.header),
            status.header.frame_id,
            rgb,
            prediction,
            status.alarm,
            State(status.state),
            status.samples,
            status.inference_time,
            flagged_by=self.tasks.flagged_by(prediction, self.parameters.alarm_on),
            detail=status.detail if status.state != State.OK else "",
        )

    def overlays(self, result: Result, camera_info: Any) -> Iterator[Message]:
        """Each picture is drawn once, for whichever of its two topics asks first."""
        header = standard.header(result.stamp_ns, result.frame_id)
        draw = functools.cache(lambda name: self.tasks.draw(name, result, width=self.parameters.overlay_width))

        def info() -> Fields:
            height, width, _ = fit_width(result.rgb, self.parameters.overlay_width).shape
            with_key = {"height": height + self.tasks.key_height(width)}
            return standard.scaled_camera_info(header, camera_info, height, width) | with_key

        def picture(name: str, *, compressed: bool) -> Fields:
            return standard.jpeg(header, to_jpeg(draw(name))) if compressed else standard.image(header, draw(name))

        if camera_info is not None and self.tasks.overlays:
            yield "overlay/camera_info", info
        for name in self.tasks.overlays:
            yield f"overlay/{name}/compressed", functools.partial(picture, name, compressed=True)
            yield f"overlay/{name}", functools.partial(picture, name, compressed=False)

    def recorded_types(self) -> dict[str, str]:
        """Return what a recording holds: every topic but the raw overlays, whose JPEG twins stand for them."""
        types = self.types()
        return {topic: kind for topic, kind in types.items() if f"{topic}/compressed" not in types}

    def label_info(self) -> Fields:
        """`vision_msgs/LabelInfo`, for the mask."""
        names = self.tasks.manifest.class_names
        return {"class_map": [{"class_id": index, "class_name": name} for index, name in enumerate(names)]}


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


def _reported_objects(message: Any) -> tuple[ReportedObject, ...]:
    boxes = decode_answer(message, _OBJECTS)
    assert isinstance(boxes, list)
    return tuple(ReportedObject(**vars(box), kind=each.id) for box, each in zip(boxes, message.detections, strict=True))


_NO_MEANS = dict.fromkeys(MEASURES, math.nan)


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
