"""A video file as a camera."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, cast

import cv2
from numpy.typing import NDArray

from bnn_perception.errors import InputError
from bnn_perception.sources.images import Rgb, check_size
from bnn_perception.sources.source import IMAGE, Frame, Source, Topic

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".wmv", ".gif")

_LOGGING: Any = getattr(cv2.utils, "logging", cv2)
"""OpenCV 4.11, the last for NumPy 1, has these functions at its top level."""
_SILENT = 0


class Video(Source):
    """Stamps are the presentation times, from zero. The count is the container's, which can be an estimate."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        capture = self._open()
        try:
            check_size(int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT)), int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)))
            count = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            if count <= 0:
                count = sum(1 for _ in iter(capture.grab, False))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        finally:
            capture.release()
        self.topics = [Topic("image", IMAGE, count)]

    def camera(self, name: str | None = None) -> Topic:
        """There is one camera, whatever topic the bags beside it are read from."""
        return self.topics[0]

    def _open(self) -> cv2.VideoCapture:
        os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg would print its own lines beside our error.
        level = _LOGGING.getLogLevel()
        _LOGGING.setLogLevel(_SILENT)
        capture = cv2.VideoCapture(str(self.path.resolve()), cv2.CAP_FFMPEG)
        _LOGGING.setLogLevel(level)
        if not capture.isOpened():
            raise InputError(f"{self.path} cannot be decoded as video. If it is whole, convert it to H.264 in MP4.")
        return capture

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        capture = self._open()
        period = round(1e9 / (capture.get(cv2.CAP_PROP_FPS) or 30))
        count, stamp = 0, -period
        try:
            while (read := capture.read())[0]:
                shown_at = round(capture.get(cv2.CAP_PROP_POS_MSEC) * 1e6)
                stamp = shown_at if shown_at > stamp and shown_at >= 0 else stamp + period
                count += 1
                yield Frame(stamp, stamp, partial(_rgb, read[1]), key=str(count - 1))
        finally:
            capture.release()
        if count < topic.count:
            self.warn(f"{self.path} ends after {count} of the {topic.count} frames that it lists; it may be cut short.")


def _rgb(bgr: NDArray[Any]) -> Rgb:
    return cast(Rgb, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
