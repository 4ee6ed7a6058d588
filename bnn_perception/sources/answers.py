"""The answers of a team's own node: decoding them, and pairing them with images by stamp.

Messages are read by attribute, so those of rclpy and of rosbags serve alike.
"""

import io
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from heapq import merge
from numbers import Real
from operator import indexOf
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from bnn_perception.answers import ANSWER_TIMEOUT, Answer, AnswerTopic, Detection
from bnn_perception.errors import FrameError, one_line
from bnn_perception.sources.images import check_size, decode_message, fail, is_compressed, opened, raw_rows
from bnn_perception.sources.source import Frame

ImageT = TypeVar("ImageT")
AnswerT = TypeVar("AnswerT")
CAPACITY = 64
"""The most images, and the most answers, that wait at once."""
_USUAL_BYTES = 35_000_000
"""Images wait for their answers in about this much memory: five raw ones at 1080p."""
_MOST_BYTES = 100_000_000
"""That grows to this at most, if their node lags."""
_FEWEST_HELD = 4
_REMEMBERED = 2000
"""The stamps of this many images are kept, to tell a late answer from one that belongs to no image."""
_INDEX_TYPES = {"mono8": "u1", "8uc1": "u1", "mono16": "u2", "16uc1": "u2", "16sc1": "i2", "32sc1": "i4", "32fc1": "f4"}
_RUN = np.dtype([("index", "u1"), ("length", "<i4")])
_DARKEST_GREY = 64
"""A JPEG with nothing but greys below this holds indices."""
_AUTOWARE_CLASSES = ("unknown", "car", "truck", "bus", "trailer", "motorcycle", "bicycle", "pedestrian")


def answer_stamp(message: Any) -> int:
    """Give `header.stamp` or `stamp` in nanoseconds, or zero if the message has neither."""
    stamp = getattr(getattr(message, "header", message), "stamp", None)
    return int(getattr(stamp, "sec", 0)) * 10**9 + int(getattr(stamp, "nanosec", 0))


def decode_answer(message: Any, topic: AnswerTopic) -> Answer:
    """Raises `FrameError` if the message holds no usable answer of the topic's kind."""
    try:
        if topic.kind == "mask":
            return compressed_mask(message) if is_compressed(message) else _raw_mask(message)
        if topic.kind == "detections":
            return _detections(message)
        if not math.isfinite(angle := field_value(message, topic.field or "")):
            raise FrameError(f"The angle is {angle}.")
    except AttributeError as error:
        raise FrameError(f"{topic.topic} holds {type(message).__name__}, which is no {topic.kind} message.") from error
    except FrameError as error:
        raise FrameError(f"The answer on {topic.topic} cannot be used. {error}") from error
    return angle


def field_value(message: Any, field: str) -> float:
    """`field` is a dotted path, such as `twist.angular.z` or `position.0`."""
    value = message
    try:
        for part in field.replace("[", ".").replace("]", "").split("."):
            value = value[int(part)] if part.isdecimal() else getattr(value, part)
    except (AttributeError, IndexError, TypeError):
        value = None
    if not isinstance(value, Real):
        is_rclpy = hasattr(message, "get_fields_and_field_types")
        names = message.get_fields_and_field_types() if is_rclpy else vars(message)
        fields = ", ".join(name for name in names if name.islower() and not name.startswith("_"))
        kind = getattr(message, "__msgtype__", type(message).__name__)
        raise FrameError(f"{kind} has no number at {field!r}. Correct `field`; it has {fields}.")
    return float(value)


def _raw_mask(message: Any) -> NDArray[Any]:
    if (code := _INDEX_TYPES.get(message.encoding.strip().lower())) is None:
        return decode_message(message)
    check_size(height := int(message.height), width := int(message.width))
    data = np.frombuffer(message.data, np.uint8)
    # Autoware replaces a mono8 mask's data by runs, and leaves its other fields as they were.
    if code == "u1" and len(data) != height * message.step and len(data) % _RUN.itemsize == 0:
        runs = data.view(_RUN)
        if (runs["length"] >= 0).all() and runs["length"].sum(dtype=np.int64) == height * width:
            return np.repeat(runs["index"], runs["length"]).reshape(height, width)
    stored = np.dtype((">" if message.is_bigendian else "<") + code)
    values = raw_rows(message, height, width * stored.itemsize).view(stored).astype(code)
    if code != "f4":
        return values
    if not ((np.abs(values) < 2**24).all() and np.array_equal(values, values.round())):
        raise FrameError("Its 32FC1 values are not whole numbers. Publish each pixel's class, and not a probability.")
    return values.astype(np.int32)


def compressed_mask(message: Any) -> NDArray[Any]:
    with opened(io.BytesIO(bytes(message.data))) as image:
        is_jpeg, is_single = image.format == "JPEG", len(image.getbands()) == 1
        if is_single and not is_jpeg:
            try:
                return np.array(image, np.uint8 if image.mode == "1" else None)
            except Exception as error:  # Pillow reports damaged pixels in many ways.
                raise FrameError(f"The compressed mask is broken: {one_line(error)}.") from error
    rgb = decode_message(message)
    is_from_indices = is_single or message.format.partition(";")[0].strip().lower() in _INDEX_TYPES
    if is_jpeg and (is_from_indices or (0 < rgb.max() < _DARKEST_GREY and (rgb == rgb[:, :, :1]).all())):
        raise FrameError("It holds class indices as JPEG, which changes them along every edge. Use PNG, or raw images.")
    return rgb[:, :, 0] if is_from_indices else rgb


def _detections(message: Any) -> list[Detection]:
    if hasattr(message, "feature_objects"):
        found = [_autoware_box(each) for each in message.feature_objects]
    else:
        found = [_centred_box(each.bbox, *_best_class(each)) for each in message.detections]
    for box in found:
        if not math.isfinite(box.probability + box.x + box.y + box.width + box.height):
            raise FrameError("A box has a score, place or size that is not a number.")
    return found


def _best_class(detection: Any) -> tuple[str, float]:
    if hasattr(detection, "class_name"):  # yolo_ros
        return detection.class_name or str(detection.class_id), float(detection.score)
    # Before Galactic, vision_msgs had no `hypothesis`, and called the class `id`.
    hypotheses = [getattr(result, "hypothesis", result) for result in detection.results]
    if (best := max(hypotheses, key=lambda each: each.score, default=None)) is None:
        return "", 1.0
    return str(best.class_id if hasattr(best, "class_id") else best.id), float(best.score)


def _centred_box(box: Any, name: str, probability: float) -> Detection:
    """A turned box becomes the upright one round it."""
    centre = getattr(box.center, "position", box.center)
    across, down = (box.size.x, box.size.y) if hasattr(box, "size") else (box.size_x, box.size_y)
    theta = box.center.theta if math.isfinite(box.center.theta) else math.nan
    cos, sin = abs(math.cos(theta)), abs(math.sin(theta))
    width, height = abs(across) * cos + abs(down) * sin, abs(across) * sin + abs(down) * cos
    return Detection(name, probability, centre.x - width / 2, centre.y - height / 2, width, height)


def _autoware_box(found: Any) -> Detection:
    best = max(found.object.classification, key=lambda each: each.probability, default=None)
    label, roi = best.label if best else 0, found.feature.roi
    name = _AUTOWARE_CLASSES[label] if label < len(_AUTOWARE_CLASSES) else str(label)
    return Detection(name, float(found.object.existence_probability), roi.x_offset, roi.y_offset, roi.width, roi.height)


@dataclass(frozen=True)
class Pair(Generic[ImageT, AnswerT]):
    stamp_ns: int
    image: ImageT
    answer: AnswerT


@dataclass(frozen=True)
class Fault:
    """This says why images are getting no answers."""

    kind: Literal["silent", "late", "stuck", "unmatched"]
    text: str


class Matcher(Generic[ImageT, AnswerT]):
    """This pairs an image with the answer that has exactly its stamp, whichever comes first.

    Each waits `ANSWER_TIMEOUT` for the other. `now` is the time of arrival in seconds, on any one clock. A stamp that
    is zero, or that two images in a row share, names no image and is never paired. It takes no lock.
    """

    def __init__(self, topic: str, *, newest_only: bool = False) -> None:
        """With `newest_only`, a pair drops the images before its own, so pairs never go back in time."""
        self._topic, self._newest_only = topic, newest_only
        self._image_bytes = 1
        self._lag = 0
        """Their node's longest lag so far, in images. It is 1 for an answer to the newest image."""
        self._silence = Fault("silent", f"No answer has come on {topic} for {ANSWER_TIMEOUT:g} s. Check their node.")
        self.pairs = 0
        self._images: dict[int, tuple[float, ImageT]] = {}
        self._answers: dict[int, tuple[float, AnswerT]] = {}
        self._seen: dict[int, float] = {}
        """When each recent image came."""
        self._image_stamp = self._answer_stamp = 0
        self._image_time, self._answer_time = 0.0, -math.inf
        self._unanswered_since: float | None = None
        self._image_fault: Fault | None = None
        self._answer_fault: Fault | None = None

    @property
    def capacity(self) -> int:
        """How many images may wait. It follows their node's lag, so that its silence costs little memory."""
        usual = max(_FEWEST_HELD, _USUAL_BYTES // self._image_bytes)
        most = max(2 * _FEWEST_HELD, _MOST_BYTES // self._image_bytes)
        return min(max(usual, 2 * self._lag), most, CAPACITY)

    @property
    def fault(self) -> Fault | None:
        """It is set while images have come for `ANSWER_TIMEOUT` with no pair. A silent camera is no fault here."""
        if self._unanswered_since is None or self._image_time - self._unanswered_since < ANSWER_TIMEOUT:
            return None
        is_silent = not self._image_fault and self._image_time - self._answer_time >= ANSWER_TIMEOUT
        return self._silence if is_silent else self.cause

    @property
    def cause(self) -> Fault:
        """This is what was last wrong with an image or an answer since the last pair, however long ago."""
        return self._image_fault or self._answer_fault or self._silence

    def add_image(self, stamp_ns: int, image: ImageT, now: float, size: int = 1) -> Pair[ImageT, AnswerT] | None:
        """`size` is the bytes that the image holds."""
        self._image_bytes = max(size, 1)
        is_sound = stamp_ns not in (0, self._image_stamp)
        self._image_stamp, self._image_time = stamp_ns, now
        if self._unanswered_since is None or now < self._unanswered_since:
            self._unanswered_since = now
        self._images.pop(stamp_ns, None)
        self._seen.pop(stamp_ns, None)
        self._seen[stamp_ns] = now
        if len(self._seen) > _REMEMBERED:
            del self._seen[next(iter(self._seen))]
        if is_sound:
            self._images[stamp_ns], self._image_fault = (now, image), None
        else:
            text = f"The camera's stamps are zero or repeat, so {self._topic} cannot be matched. Stamp each image."
            self._image_fault = Fault("unmatched", text)
        return self._pair(stamp_ns, now)

    def add_answer(self, stamp_ns: int, answer: AnswerT, now: float) -> Pair[ImageT, AnswerT] | None:
        self._answer_time, self._answer_fault = now, self._why_unpaired(stamp_ns, now)
        if stamp_ns not in (0, self._answer_stamp):
            if stamp_ns in self._seen:
                self._lag = max(self._lag, 1 + indexOf(reversed(self._seen), stamp_ns))
            self._answers.pop(stamp_ns, None)
            self._answers[stamp_ns] = (now, answer)
        self._answer_stamp = stamp_ns
        return self._pair(stamp_ns, now)

    def _pair(self, stamp_ns: int, now: float) -> Pair[ImageT, AnswerT] | None:
        for waiting in (self._images, self._answers):
            for position, (stamp, (since, _)) in enumerate(reversed(list(waiting.items()))):
                if position >= self.capacity or abs(now - since) > ANSWER_TIMEOUT:
                    del waiting[stamp]
        if stamp_ns not in self._images or stamp_ns not in self._answers:
            return None
        while self._newest_only and (oldest := next(iter(self._images))) != stamp_ns:
            del self._images[oldest]
        self._unanswered_since = self._answer_fault = None
        self.pairs += 1
        return Pair(stamp_ns, self._images.pop(stamp_ns)[1], self._answers.pop(stamp_ns)[1])

    def _why_unpaired(self, stamp_ns: int, now: float) -> Fault:
        answers, remedy = f"The answers on {self._topic}", "Their node must copy each image's stamp to its answer."
        if not stamp_ns:
            return Fault("unmatched", f"{answers} have no header, or a stamp of zero. {remedy}")
        if stamp_ns == self._answer_stamp:
            return Fault("stuck", f"{answers} are stuck: they repeat one stamp. {remedy}")
        if stamp_ns in self._seen:
            delay = now - self._seen[stamp_ns]
            limit = f"{ANSWER_TIMEOUT:g} s or {self.capacity} images"
            return Fault("late", f"{answers} are late: they come {delay:.1f} s after their image, which waits {limit}.")
        gap = (stamp_ns - self._image_stamp) / 1e9
        return Fault(
            "unmatched",
            f"The stamps on {self._topic} do not match the camera's: one is {gap:+.3f} s from the newest image's. "
            f"Check that it is the same camera. {remedy}",
        )


@dataclass
class _Slot:
    frame: Frame
    fault: Fault | None = None


def with_answers(
    frames: Iterable[Frame], messages: Iterable[tuple[int, Any]], topic: AnswerTopic, matcher: Matcher[Any, Any]
) -> Iterator[Frame]:
    """Give recorded frames in order, each with its answer. `messages` come with their time of recording.

    A frame that their node skipped is left out, but one that came during a fault has an `answer` that raises.
    """
    slots: deque[_Slot] = deque()
    for time_ns, event in merge(((frame.time_ns, frame) for frame in frames), messages, key=lambda each: each[0]):
        if isinstance(event, Frame):
            slots.append(slot := _Slot(event))
            pair = matcher.add_image(event.stamp_ns, slot, time_ns / 1e9)
            slot.fault = matcher.fault
        else:
            pair = matcher.add_answer(answer_stamp(event), event, time_ns / 1e9)
        if pair:
            answer = partial(decode_answer, pair.answer, topic)
            pair.image.frame = replace(pair.image.frame, answer=answer, answer_message=pair.answer)
        while slots and (
            slots[0].frame.answer
            or len(slots) > CAPACITY
            or abs(time_ns - slots[0].frame.time_ns) > ANSWER_TIMEOUT * 1e9
        ):
            yield from _settled(slots.popleft())
    for slot in slots:
        yield from _settled(slot)


def _settled(slot: _Slot) -> Iterator[Frame]:
    if slot.frame.answer:
        yield slot.frame
    elif slot.fault:
        yield replace(slot.frame, answer=partial(fail, slot.fault.text))
