"""A video file as a camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import av

from bnn_perception.errors import FrameError, InputError
from bnn_perception.sources.decoder import Coded, Decoder
from bnn_perception.sources.images import MAX_PIXELS, check_size
from bnn_perception.sources.source import IMAGE, Frame, Source, Topic

_TEXT_FORMATS = {"tty", "bin", "xbin", "adf", "idf", "concat", "hls"}
"""FFmpeg would draw these as pictures of text, or follow them to other files."""
_MISSING_FRAMES = 2.5


class Video(Source):
    """Stamps are the presentation times, from zero. The count is of packets, since a header's can be wrong."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opened() as (container, stream):
            try:
                check_size(stream.height, stream.width)
            except FrameError as error:
                raise InputError(f"{path}: {error}") from error
            count = sum(packet.stream.index == stream.index for packet in self._packets(container))
        self.topics = [Topic("image", IMAGE, count)]

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        complaint = f"{self.path} is not a bag (.mcap, .db3, .bag), an image, or a whole video that can be decoded."
        options = {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
        try:
            container = av.open(f"file:{self.path.resolve()}", options=options, metadata_errors="replace")
        except av.FFmpegError as error:
            raise InputError(complaint) from error
        with container:
            stream: Any = container.streams.best("video")
            if container.format.name in _TEXT_FORMATS or not (stream and stream.codec_context and stream.width):
                raise InputError(complaint)
            yield container, stream

    def _packets(self, container: Any) -> Iterator[Any]:
        """Give the packets of all streams, and warn if the file ends before they do."""
        is_damaged, end = False, 0.0
        try:
            for packet in (packet for packet in container.demux() if packet.size):
                is_damaged |= packet.is_corrupt
                end = max(end, float(((packet.pts or 0) + (packet.duration or 0)) * packet.time_base))
                yield packet
        except (av.FFmpegError, IndexError):  # PyAV cannot index a stream that damage makes appear midway.
            is_damaged = True
        # Matroska's reader stops at a cut without a word.
        missing = ((container.duration or 0) / 1e6 - end) * (container.streams.best("video").guessed_rate or 25)
        is_short = "matroska" in container.format.name and missing > _MISSING_FRAMES
        if is_damaged or is_short:
            self._note_damage()

    def _frames(self, topic: Topic, rate: float | None) -> Iterator[Frame]:
        with self._opened() as (container, stream):
            period, first = round(1e9 / (stream.guessed_rate or 25)), None
            stamp, number = -period, 0
            for coded in self._pictures(container, stream):
                if coded.fault and (coded.picture or not coded.is_before_start):
                    self._note_damage()
                elif coded.picture is None:  # It lies before the first key frame, or was never meant to be shown.
                    continue
                time = None if coded.time is None else round(10**9 * coded.time * stream.time_base)
                if coded.picture is None:  # Labelling tools number only the pictures that come out.
                    stamp = stamp if time is None or first is None else max(stamp, time - first)
                    yield Frame(max(stamp, 0), max(stamp, 0), coded.rgb)
                    continue
                first = time if first is None else first
                stamp = time - first if time is not None and time - first > max(stamp, -1) else stamp + period
                yield Frame(stamp, stamp, coded.rgb, key=str(number))
                number += 1

    def _pictures(self, container: Any, stream: Any) -> Iterator[Coded[None]]:
        decoder = Decoder[None](stream.codec_context, is_sent=False)
        for packet in self._packets(container):
            if packet.stream.index == stream.index:
                yield from decoder.feed(packet, None, packet.pts)
        yield from decoder.flush()

    def _note_damage(self) -> None:
        self.warn(f"{self.path} is cut short or damaged; using the frames that can be decoded.")
