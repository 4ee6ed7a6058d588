"""Video that a camera sends as a message for each packet, such as H.264 and H.265, for the node and for bags."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar

import av
import numpy as np

from bnn_perception.errors import FrameError, one_line
from bnn_perception.sources.images import MAX_PIXELS, Rgb

FFMPEG_PACKET = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
COMPRESSED_VIDEO = "foxglove_msgs/msg/CompressedVideo"
_CODECS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc", "vp8": "vp8", "vp9": "vp9", "libdav1d": "av1"}
_MOST_DELAY = 17
"""Packets. No codec holds a picture back for longer, so one that has not come out by then never will."""
_NO_KEY_FRAME = "The video packet gives no picture. The stream needs a key frame first, or is damaged."
T = TypeVar("T")


def format_of(message: Any) -> str:
    return str(message.format if hasattr(message, "format") else message.encoding)


def codec_of(message: Any) -> str | None:
    """Give the decoder for a message, if it is a video packet. Its format may name an encoder, such as h264_nvenc."""
    name = format_of(message).partition(";")[0]
    return next((codec for codec, pattern in _CODECS.items() if re.search(pattern, name, re.IGNORECASE)), None)


def header_of(message: Any) -> tuple[int, str]:
    """Give the stamp in nanoseconds and the frame. Foxglove's message has no header."""
    header = getattr(message, "header", message)
    stamp = header.stamp if header is not message else message.timestamp
    return int(stamp.sec) * 10**9 + int(stamp.nanosec), str(header.frame_id)


def to_rgb(picture: av.VideoFrame) -> Rgb:
    if picture.is_corrupt:
        raise FrameError("The video frame is damaged, or follows a packet that was lost.")
    return np.ascontiguousarray(np.rot90(picture.to_ndarray(format="rgb24"), round(picture.rotation / 90)), np.uint8)


class PacketDecoder(Generic[T]):
    """Give it every packet, in order, each with a tag. Every tag comes back once, with a function for its picture.

    That can be after later packets, since codecs reorder pictures. The function raises if there is no picture.
    """

    def __init__(self) -> None:
        self.has_started = False
        """Whether any picture has come out."""
        self._codec: str | None = None
        self._context: Any = None
        self._waiting: dict[int, T] = {}
        self._count = 0

    def feed(self, message: Any, tag: T) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        if (codec := codec_of(message)) is None or not len(message.data):
            yield (
                tag,
                partial(_fail, f"The packet is empty, or {format_of(message)!r} is not H.264, H.265, VP9 or AV1."),
            )
            return
        if codec != self._codec:
            yield from self.flush()
            self._codec, self._context = codec, av.CodecContext.create(codec, "r")
            self._context.options = {"max_pixels": str(MAX_PIXELS)}
        packet, self._count = av.Packet(bytes(message.data)), self._count + 1
        packet.pts, self._waiting[self._count] = self._count, tag
        try:
            pictures = self._context.decode(packet)
        except av.FFmpegError as error:
            cause = f"The video packet is damaged: {one_line(error)}." if self.has_started else _NO_KEY_FRAME
            yield self._waiting.pop(self._count), partial(_fail, cause)
        else:
            yield from self._matched(pictures)
        yield from self._given_up(self._count - _MOST_DELAY)

    def flush(self) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        """Give what is still held back, at the end of a stream."""
        with suppress(av.FFmpegError):
            yield from self._matched(self._context.decode(None) if self._context else [])
        self._codec = self._context = None
        yield from self._given_up(self._count + 1)

    def _matched(self, pictures: list[Any]) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        for picture in pictures:
            if picture.key_frame:
                yield from self._given_up(picture.pts or 0)
            if picture.pts in self._waiting:
                # H.265's decoder invents what comes before the first key frame.
                self.has_started = self.has_started or bool(picture.key_frame)
                yield (
                    self._waiting.pop(picture.pts),
                    partial(to_rgb, picture) if self.has_started else partial(_fail, _NO_KEY_FRAME),
                )

    def _given_up(self, before: int) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        for number in [number for number in self._waiting if number < before]:
            yield self._waiting.pop(number), partial(_fail, _NO_KEY_FRAME)


def _fail(cause: str) -> NoReturn:
    raise FrameError(cause)
