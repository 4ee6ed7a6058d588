"""What a bag, a video and a folder of images have in common."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bnn_perception.answers import Answer, AnswerTopic
from bnn_perception.errors import InputError
from bnn_perception.sources.images import PixelRange, Rgb
from bnn_perception.sources.packets import COMPRESSED_VIDEO, FFMPEG_PACKET

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
_CAMERA_TYPES = (IMAGE, COMPRESSED_IMAGE, FFMPEG_PACKET, COMPRESSED_VIDEO)
_TWINS = ("/compressed", "/ffmpeg", "/foxglove")
"""image_transport publishes a camera under its own name, and under that with one of these."""
_NOT_CAMERAS = ("/compressedDepth", "/labels", "/labels/compressed")
_Self = TypeVar("_Self", bound="Source")


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    count: int

    def expected(self, *, rate: float | None, limit: int | None) -> int | None:
        """Return how many frames `Source.frames` will give, for a progress bar. Thinning makes that unknown."""
        return None if rate else min(self.count, limit or self.count)


@dataclass(frozen=True)
class Frame:
    """This is one picture, not yet decoded. `decode` raises `FrameError` if it is unusable."""

    stamp_ns: int
    """The header's stamp, which results carry. It may be zero, repeat or jump back."""
    time_ns: int
    """When it was recorded, which sets the pace of playback."""
    decode: Callable[[], Rgb]
    name: str = ""
    """The image's file name, if it has one."""
    frame_id: str = "camera"
    message: Any = None
    """The recorded message, if it came from a bag."""
    camera_info: Any = None
    key: str = ""
    """What files of truth call it: an image's name without its suffix, a message's stamp, or a video's frame number."""
    answer: Callable[[], Answer] | None = None
    """What their node answered, if it is listened to. It raises `FrameError` if that is unusable or never came."""


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def camera_info_topic(image_topic: str) -> str:
    """Return the sibling that image_transport pairs with an image topic or a twin of it."""
    namespace, slash, _ = _base(image_topic).rpartition("/")
    return f"{namespace}{slash}camera_info"


def _base(image_topic: str) -> str:
    return next((image_topic.removesuffix(end) for end in _TWINS if image_topic.endswith(end)), image_topic)


class Source(ABC):
    """This is an open input. `warnings` gathers damage that was worked round, some of it only while reading."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = [path]
        self.topics: list[Topic] = []
        self.warnings: list[str] = []
        self.pixel_range: PixelRange = None
        self.msg_path: Sequence[Path] = ()
        """Folders of `.msg` files, for types that a bag does not define."""
        self.was_thinned = False
        """Whether a `rate` has left any frame out so far."""
        self._resources = ExitStack()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def camera(self, name: str | None = None) -> Topic:
        """Return the image topic called `name`, or else the only one."""
        if not (cameras := self._cameras()):
            raise InputError(f"{self.path} has no image topic with messages. It holds: {listing(self.topics)}.")
        by_name = {topic.name.lstrip("/"): topic for topic in cameras}
        if name is not None:
            if topic := next(filter(None, (by_name.get(name.lstrip("/") + end) for end in ("", *_TWINS))), None):
                return topic
            raise InputError(f"{self.path} has no image topic {name}. Pass --topic with one of: {listing(cameras)}.")
        by_base = {_base(topic.name): topic for topic in sorted(cameras, key=lambda topic: topic.name, reverse=True)}
        distinct = [topic for topic in by_base.values() if not topic.name.endswith(_NOT_CAMERAS)]
        if len(distinct) > 1:
            distinct = [topic for topic in distinct if not self._is_depth(topic)]
        if len(distinct or cameras) > 1:
            raise InputError(f"{self.path} has several cameras. Pass --topic with one of: {listing(cameras)}.")
        return (distinct or cameras)[0]

    def frames(
        self, topic: Topic, *, rate: float | None = None, limit: int | None = None, answers: AnswerTopic | None = None
    ) -> Iterator[Frame]:
        """Return the first `limit` frames, thinned to about `rate` frames for each second of the recording.

        With `answers`, each frame has an `answer`, and those that their node skipped are left out first.
        """
        frames = self._answered_frames(topic, answers) if answers else self._frames(topic, rate)
        return itertools.islice(self._thinned(frames, rate) if rate else frames, limit)

    @abstractmethod
    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        """Every frame. `rate` is for a source with no clock of its own."""

    def _answered_frames(self, topic: Topic, answers: AnswerTopic) -> Iterator[Frame]:
        raise InputError(
            f"{self.path} is not a bag, so it has no answers on {answers.topic}. Record the camera and that topic."
        )

    def _cameras(self) -> list[Topic]:
        return [topic for topic in self.topics if topic.type in _CAMERA_TYPES and topic.count]

    def _is_depth(self, topic: Topic) -> bool:
        return False

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def _thinned(self, frames: Iterator[Frame], rate: float) -> Iterator[Frame]:
        period = 1e9 / rate
        start, last_slot = None, None
        for frame in frames:
            start = frame.time_ns if start is None else start
            # The allowance stops a camera that runs at `rate` from losing frames to jitter.
            slot = (frame.time_ns - start + 0.1 * period) // period
            if slot != last_slot:
                last_slot = slot
                yield frame
            else:
                self.was_thinned = True


def listing(topics: list[Topic]) -> str:
    shown = [f"{topic.name} ({topic.type}, {topic.count})" for topic in topics[:20]]
    return ", ".join([*shown, "and more; see `bnn info`"] if len(topics) > 20 else shown) or "no topics"
