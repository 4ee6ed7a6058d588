"""The frames of one camera of a bag, whether its messages are images or video packets."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.calibration import calibration_mismatch
from bnn_perception.sources.images import Rgb, decode_message, fail
from bnn_perception.sources.packets import (
    PacketDecoder,
    codec_of,
    header_of,
    holds_picture,
)
from bnn_perception.sources.source import CAMERA_INFO, COMPRESSED_VIDEO, FFMPEG_PACKET, Frame, Source, Topic
from bnn_perception.sources.storage.record import Record


class BagCamera:
    def __init__(self, bag: Source, topic: Topic, message: Callable[[Record], Any]) -> None:
        self._bag, self._topic, self._message = bag, topic, message
        self._camera_info: Any = None
        self._decoder = PacketDecoder[tuple[int, str]](is_live=False)
        self._times: list[int] = []
        """When the packets that the decoder still holds were recorded."""
        self._skipped = 0

    def frames(self, records: Iterable[Record]) -> Iterator[Frame]:
        """`records` are those of the topic and of its camera_info."""
        for record in records:
            if record.channel.type == CAMERA_INFO:
                with suppress(FrameError):
                    self._camera_info = self._message(record)
            elif (record.channel.topic, record.channel.type) == (self._topic.name, self._topic.type):
                try:
                    message = self._message(record)
                except FrameError as error:
                    yield Frame(record.time_ns, record.time_ns, partial(fail, str(error)))
                    continue
                if self._topic.type in (FFMPEG_PACKET, COMPRESSED_VIDEO) or codec_of(message):
                    if holds_picture(message):
                        heapq.heappush(self._times, record.time_ns)
                    yield from self._of_video(self._decoder.feed(message, header_of(message)))
                else:
                    decode = partial(decode_message, message, self._bag.pixel_range)
                    yield self._frame(header_of(message), record.time_ns, decode, message)
        yield from self._of_video(self._decoder.flush())
        if self._skipped and not self._decoder.has_started:
            raise InputError(f"{self._topic.name} in {self._bag.path} has no key frame that can be decoded.")

    def _of_video(self, pictures: Iterable[tuple[tuple[int, str], Callable[[], Rgb]]]) -> Iterator[Frame]:
        """Pictures come in the order of their stamps, so each takes the earliest time of recording that is left."""
        for header, decode in pictures:
            time_ns = heapq.heappop(self._times)
            if not self._decoder.has_started:
                self._skipped += 1
                continue
            if self._skipped:
                start = f"{self._skipped} packets of {self._topic.name} in {self._bag.path}"
                self._bag.warn(f"{start} come before its first key frame, and were skipped.")
            yield self._frame(header, time_ns, decode, None)

    def _frame(self, header: tuple[int, str], time_ns: int, decode: Callable[[], Rgb], message: Any) -> Frame:
        (stamp, frame_id), info = header, self._camera_info

        def checked() -> Rgb:
            rgb = decode()
            if info and (mismatch := calibration_mismatch(info, len(rgb), rgb.shape[1])):
                self._bag.warn(f"{self._topic.name} in {self._bag.path}: {mismatch}")
            return rgb

        return Frame(stamp, time_ns, checked, frame_id=frame_id, message=message, camera_info=info, key=str(stamp))
