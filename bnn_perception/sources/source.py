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

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
CAMERA_INFO = "sensor_msgs/msg/CameraInfo"
DETECTIONS = "vision_msgs/msg/Detection2DArray"
FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
TWINS = ("/compressed", "/ffmpeg", "/foxglove")
"""image_transport publishes a camera under its own name, and under that with one of these."""
_Self = TypeVar("_Self", bound="Source")
_TOLERANCE = 0.02


@dataclass(frozen=True)
class Topic:
    name: str
    type: str
    count: int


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
    answer_message: Any = None


def stamp_ns(header: Any) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


def camera_info_topic(image_topic: str) -> str:
    """Return the sibling that image_transport pairs with an image topic or a twin of it."""
    namespace, slash, _ = base_topic(image_topic).rpartition("/")
    return f"{namespace}{slash}camera_info"


def base_topic(image_topic: str) -> str:
    return next((image_topic.removesuffix(end) for end in TWINS if image_topic.endswith(end)), image_topic)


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

    def camera(self, name: str | None = None, answers: AnswerTopic | None = None) -> Topic:
        """Only a bag has several cameras. Any other source has one, whatever topic is named for the bags beside it."""
        return self.topics[0]

    def frames(
        self, topic: Topic, *, rate: float | None = None, limit: int | None = None, answers: AnswerTopic | None = None
    ) -> Iterator[Frame]:
        """Return the first `limit` frames, thinned to about `rate` frames for each second of the recording.

        With `answers`, each frame has an `answer`, and those that their node skipped are left out first.
        """
        frames = self._answered_frames(topic, rate, answers) if answers else self._frames(topic, rate)
        return itertools.islice(self._thinned(frames, rate) if rate else frames, limit)

    def messages(self, topic: Topic) -> Iterator[tuple[int, Any]]:
        """Give each message of a bag's topic, with its time of recording. Damaged ones are left out with a warning."""
        raise InputError(f"{self.path} is not a bag, so it has no {topic.name}.")

    @abstractmethod
    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        """Every frame. `rate` is for a source with no clock of its own."""

    def _answered_frames(self, topic: Topic, rate: float | None, answers: AnswerTopic) -> Iterator[Frame]:
        raise InputError(
            f"{self.path} is not a bag, so it has no answers on {answers.topic}. Record the camera and that topic."
        )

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


def calibration_mismatch(info: Any, height: int, width: int) -> str:
    """Say so if it has other proportions than the images. Images that were only scaled are fine."""
    across = (info.roi.width or info.width) // max(1, info.binning_x)
    down = (info.roi.height or info.height) // max(1, info.binning_y)
    if not (across and down and height and width) or abs(across * height / (down * width) - 1) <= _TOLERANCE:
        return ""
    return (
        f"The camera_info is for {across}x{down}, but the images are {width}x{height}. They are taken to be stretched. "
        "If they are cropped, the grid will be wrong: set the roi, or calibrate again."
    )


class Clock:
    """This counts the seconds of recording since the first frame.

    They never go back, even if the recording's clock does.
    """

    def __init__(self) -> None:
        self._last_ns: int | None = None
        self._elapsed_ns = 0

    @property
    def time(self) -> float:
        return self._elapsed_ns / 1e9

    def advance(self, frame: Frame) -> float:
        if self._last_ns is not None:
            self._elapsed_ns += max(0, frame.time_ns - self._last_ns)
        self._last_ns = frame.time_ns
        return self.time
