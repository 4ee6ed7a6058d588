"""Video packets to pictures, for files, bags and the node. What rests on a lost or damaged picture is rejected."""

import re
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import av
import numpy as np

from bnn_perception.errors import FrameError, one_line
from bnn_perception.sources import h264
from bnn_perception.sources.images import MAX_PIXELS, Rgb, decode_picture, fail

_MOST_DELAY = 40
"""Packets. No encoder holds a picture back for longer, so one that has not come out by then never will."""
_NUMBERED = ("h264", "hevc")
"""These number their pictures, so the packets themselves show a loss."""
_NO_KEY_FRAME = "The video packet gives no picture. The stream needs a key frame first, or is damaged."
_DAMAGED = "The video frame is damaged, or follows a packet that was lost."
_CODECS = {"h264": r"[hx]\.?264|avc", "hevc": r"[hx]\.?265|hevc", "vp8": "vp8", "vp9": "vp9", "libdav1d": "av1"}
_UNITS = {"h264": (0x1F, range(6, 32)), "hevc": (0x7E, range(64, 128))}
"""The bits of a NAL unit's first byte that give its type, and their values in a unit that is no part of a picture."""
T = TypeVar("T")


@dataclass
class Coded(Generic[T]):
    """This is one packet on its way through the decoder, and then its picture."""

    tag: T
    time: int | None
    """When it is to be shown, in any unit."""
    header: h264.Header | None = None
    picture: Any = None
    transfer: int = 0
    """The picture's transfer function, as ITU-T H.273 numbers them."""
    place: int | None = None
    """Its place in the order of showing, once it has come out or has been given up."""
    fault: str = ""
    is_dropped: bool = False
    """H.265's decoder gave no picture, which is all that it says of a missing reference."""
    is_judged: bool = False
    is_before_start: bool = False
    """It comes before the first picture that could be decoded whole."""
    is_extra: bool = False
    """It is a further picture of a packet, as DivX packs them, and shares that packet's tag."""

    def rgb(self) -> Rgb:
        if self.fault or self.picture is None:
            raise FrameError(self.fault or _NO_KEY_FRAME)
        rgb = decode_picture(self.picture, self.transfer)
        return np.ascontiguousarray(np.rot90(rgb, round(self.picture.rotation / 90)), np.uint8)


class Decoder(Generic[T]):
    """Give it every packet, in order. Each that stands for a picture comes back once, in the order of showing.

    Damage spreads in the order of decoding, so a picture is held until all that were decoded before it have come out.
    That delays only a stream that reorders its pictures. A live one is held only while there is a sign of damage.
    """

    def __init__(self, context: Any, *, is_sent: bool, is_live: bool = False) -> None:
        """`is_sent` says that the packets came as messages, which can be lost, and not from a file."""
        self._context, self._is_live, self._headers = context, is_live, None
        if context.name == "h264":
            context.thread_count = 1  # With threads for its slices, FFmpeg does not notice that one is missing.
            self._headers = h264.HeaderReader(context.extradata or b"")
        is_numbered = context.name in _NUMBERED
        self._damage = _Damage(needs_key_frame=is_sent or is_numbered, is_pause_loss=is_sent and not is_numbered)
        self._unjudged: dict[int, Coded[T]] = {}
        self._shown: list[Coded[T]] = []
        self._count = self._places = 0
        self._last: Coded[T] | None = None

    def feed(self, packet: Any, tag: T, time: int | None) -> Iterator[Coded[T]]:
        self._count += 1
        coded = self._last = Coded(tag, time, self._headers.read(bytes(packet)) if self._headers else None)
        packet.pts, pictures = self._count, []
        try:
            pictures = self._context.decode(packet)
        except av.FFmpegError as error:
            coded.fault = f"The video packet is damaged: {one_line(error)}."
        if packet.is_corrupt:
            coded.fault = _DAMAGED
        if packet.is_discard and not coded.fault:  # An edit list hides it, so FFmpeg gives no picture.
            coded.place = -1
        if not (coded.header and coded.header.is_second_field):
            self._unjudged[self._count] = coded
        yield from self._take(pictures)
        self._give_up(self._count - _MOST_DELAY if self._context.has_b_frames or not coded.fault else self._count + 1)
        yield from self._released()

    def flush(self) -> Iterator[Coded[T]]:
        """Give what is still held back, at the end of a stream."""
        with suppress(av.FFmpegError):
            yield from self._take(self._context.decode(None))
        self._give_up(self._count + 1)
        yield from self._released()

    def _take(self, pictures: list[Any]) -> Iterator[Coded[T]]:
        for picture in pictures:
            coded = self._unjudged.get(picture.pts)
            if picture.key_frame or not self._context.has_b_frames:
                self._give_up(picture.pts or 0)
            if coded is None or coded.place is not None:
                assert self._last
                coded = Coded(self._last.tag, None, is_judged=True, is_extra=True)
                coded.fault = _DAMAGED if self._damage.is_present else ""
            coded.picture, coded.transfer = picture, self._context.color_trc
            if picture.is_corrupt:
                coded.fault = _DAMAGED
            self._damage.clock.note(coded.time)
            self._place(coded, len(self._shown))
            yield from self._released()

    def _give_up(self, before: int) -> None:
        for number, coded in self._unjudged.items():
            if number < before and coded.place is None:
                later = (at for at, each in enumerate(self._shown) if (each.time or 0) > (coded.time or 0))
                coded.is_dropped = self._context.name == "hevc"
                self._place(coded, next(later, len(self._shown)))

    def _place(self, coded: Coded[T], at: int) -> None:
        coded.place = self._places = self._places + 1
        self._shown.insert(at, coded)

    def _released(self) -> Iterator[Coded[T]]:
        for number, coded in list(self._unjudged.items()):
            if coded.place is None:
                break
            self._damage.judge(self._unjudged.pop(number))
        while self._shown and (self._shown[0].is_judged or (self._is_live and self._looks_sound())):
            yield replace(self._shown.pop(0))  # A copy, which a later verdict cannot change.

    def _looks_sound(self) -> bool:
        """Say whether nothing speaks against the pictures that are still to be judged."""
        waiting = self._unjudged.values()
        headers = [coded.header for coded in waiting if coded.header]
        has_gap = any(header.follows_gap or header.slices != headers[0].slices for header in headers)
        return not (self._damage.is_present or has_gap or any(coded.fault or coded.is_dropped for coded in waiting))


class _Damage:
    """This follows damage from picture to picture, in the order of decoding, up to the next key frame."""

    def __init__(self, *, needs_key_frame: bool, is_pause_loss: bool) -> None:
        self.is_present, self._is_pause_loss = needs_key_frame, is_pause_loss
        self.clock = _Clock()
        self._has_started = not needs_key_frame
        self._refresh: int | None = None
        """With intra refresh, the reference pictures that are still to come before the whole picture is new."""
        self._mended_at = 0
        """The place of the key frame that ended the last damage."""
        self._key_time: int | None = None

    def judge(self, coded: Coded[Any]) -> None:
        header, picture = coded.header, coded.picture
        if header and (self.clock.shows_loss(header) or header.follows_gap):
            self.is_present, self._refresh = True, None
        if self._is_pause_loss and self.clock.take_missing():
            self.is_present = True
        # In an open GOP, pictures that are decoded after a key frame but shown before it rest on the GOP before.
        is_leading = picture is not None and (coded.place or 0) < self._mended_at
        if picture and picture.key_frame:
            self._key_time = coded.time
        if coded.is_dropped and not coded.fault and (coded.time or 0) >= (self._key_time or 0):
            coded.fault = _DAMAGED
        if coded.fault and not is_leading and (header is None or header.is_reference):
            self.is_present, self._refresh = True, None
        elif self.is_present and not coded.fault and self._mends(coded):
            self._mended_at = 0 if (header.is_idr if header else not self._has_started) else coded.place or 0
            self.is_present, self._refresh, self._has_started = False, None, True
        coded.is_before_start = not self._has_started
        if self.is_present or is_leading:
            coded.fault = (coded.fault or _DAMAGED) if self._has_started else _NO_KEY_FRAME
        coded.is_judged = True

    def _mends(self, coded: Coded[Any]) -> bool:
        if (header := coded.header) is None:
            return bool(coded.picture and coded.picture.key_frame)
        if self._refresh is not None:
            self._refresh -= header.is_reference
        if header.recovery is not None and (self._refresh is None or header.recovery < self._refresh):
            self._refresh = header.recovery
        return self._refresh == 0


class _Clock:
    """H.264's `frame_num` wraps, and restarts at each key frame, so a loss of just the right length leaves no gap.

    A steady clock shows such a loss. A pause of any other length is the camera's own, and does no harm.
    """

    def __init__(self) -> None:
        self._steps: deque[int] = deque(maxlen=5)
        self._time: int | None = None
        self._missing = self._pauses = 0
        self._since_key = self._key_interval = 0

    def note(self, time: int | None) -> None:
        """Take the time of each picture, in the order of showing."""
        if time is not None and self._time is not None:
            period = statistics.median(self._steps) if len(self._steps) > 2 else 0
            if period > 0 and all(abs(step - period) < period / 4 for step in self._steps):
                self._missing += max(0, round((time - self._time) / period) - 1)
            self._steps.append(time - self._time)
        self._time = time

    def take_missing(self) -> int:
        """Give the number of pictures that were due, and did not come, since the last call."""
        missing, self._missing = self._missing, 0
        return missing

    def shows_loss(self, header: h264.Header) -> bool:
        """Take the header of each picture, in the order of decoding."""
        missing, since_key = self.take_missing(), self._since_key
        self._since_key += 1
        if header.is_idr:
            self._key_interval, self._since_key = since_key, 1
        if header.is_idr or not missing:
            return False
        self._pauses += 1
        if not self._key_interval and self._pauses == missing == header.frame_num == 1 < since_key:
            return True  # The second key frame may have been due.
        if 0 < since_key <= self._key_interval < since_key + missing:
            return (since_key + missing) % self._key_interval % header.max_frame_num == header.frame_num
        return missing % header.max_frame_num == 0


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
