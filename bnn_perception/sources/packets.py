"""Video that a camera sends as a message for each packet, such as H.264 and H.265, for the node and for bags."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, TypeVar

import av

from bnn_perception.sources.decoder import Coded, Decoder
from bnn_perception.sources.images import MAX_PIXELS, Rgb, fail

_CODECS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc", "vp8": "vp8", "vp9": "vp9", "libdav1d": "av1"}
_UNITS = {"h264": (0x1F, range(6, 32)), "hevc": (0x7E, range(64, 128))}
"""The bits of a NAL unit's first byte that give its type, and their values in a unit that is no part of a picture."""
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


def holds_picture(message: Any) -> bool:
    """Some cameras send the codec's parameters as a message of their own, which is no frame."""
    mask, others = _UNITS.get(codec_of(message) or "", (0, ()))
    kinds = re.findall(b"\0\0\1(.)", bytes(message.data), re.DOTALL)
    return not kinds or any(kind[0] & mask not in others for kind in kinds)


class PacketDecoder(Generic[T]):
    """Give it every message, in order, each with a tag. The tag of each picture comes back, with a function for it.

    That can be after later messages, since codecs reorder pictures. The function raises if there is no sound picture.
    """

    def __init__(self, *, is_live: bool = True) -> None:
        self._is_live = is_live
        self.has_started = False
        """Whether any picture has been decoded whole."""
        self._codec: str | None = None
        self._decoder: Decoder[T] | None = None
        self._parameters = deque[bytes](maxlen=8)

    def feed(self, message: Any, tag: T) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        if (codec := codec_of(message)) is None or not len(message.data):
            yield (
                tag,
                partial(fail, f"The packet is empty, or {format_of(message)!r} is not H.264, H.265, VP9 or AV1."),
            )
            return
        if not holds_picture(message):
            self._parameters.append(bytes(message.data))
            return
        if codec != self._codec or self._decoder is None:
            yield from self.flush()
            context = av.CodecContext.create(codec, "r")
            context.options = {"max_pixels": str(MAX_PIXELS)}
            self._codec, self._decoder = codec, Decoder(context, is_sent=True, is_live=self._is_live)
        packet = av.Packet(b"".join([*self._parameters, bytes(message.data)]))
        self._parameters.clear()
        yield from self._tagged(self._decoder.feed(packet, tag, header_of(message)[0]))

    def flush(self) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        """Give what is still held back, at the end of a stream."""
        yield from self._tagged(self._decoder.flush() if self._decoder else [])
        self._decoder = None

    def _tagged(self, pictures: Iterable[Coded[T]]) -> Iterator[tuple[T, Callable[[], Rgb]]]:
        for coded in pictures:
            self.has_started |= not coded.is_before_start
            if not coded.is_extra:
                yield coded.tag, coded.rgb
