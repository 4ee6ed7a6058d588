"""What became of each frame of a drive, and the offline way of finding out."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from bnn_perception.errors import FrameError, InferenceError
from bnn_perception.evaluation.cdr import serialize
from bnn_perception.inference.perception import Perception
from bnn_perception.inference.stream import Result, State, Stream
from bnn_perception.messages.standard import Fields, Message, header
from bnn_perception.messages.status import Counts, failure_status, result_status
from bnn_perception.messages.topics import NODE_NAME, Topics
from bnn_perception.network.manifest import Description
from bnn_perception.sources import Frame
from bnn_perception.sources.images import Rgb


class Serialized(NamedTuple):
    topic: str
    type: str
    data: bytes


@dataclass(frozen=True)
class Step:
    """A frame with a `result` was processed, one with an `error` was rejected, and one with neither was dropped."""

    frame: Frame
    result: Result | None = None
    error: str = ""
    messages: Sequence[Serialized] = ()
    """What the node published, if it is being recorded."""


class Engine(Protocol):
    """Something that frames can be replayed through: the library in this process, or a live node."""

    @property
    def manifest(self) -> Description: ...

    @property
    def backend(self) -> str: ...

    @property
    def fallbacks(self) -> Sequence[str]: ...

    def run(self, frames: Iterable[Frame], *, record: bool) -> Generator[Step, None, None]:
        """One step for each frame, in order, starting from a fresh alarm."""
        ...


class OfflineEngine:
    """Every frame in turn, through the node's own decoder, `Stream` and message builders."""

    def __init__(self, perception: Perception, *, resample: bool = False) -> None:
        self.manifest = perception.manifest
        self._perception = perception
        self._seed = perception.seed
        self._resample = resample
        self._topics = Topics(perception.manifest)

    @property
    def backend(self) -> str:
        return self._perception.backend

    @property
    def fallbacks(self) -> Sequence[str]:
        return self._perception.fallbacks

    def run(self, frames: Iterable[Frame], *, record: bool) -> Generator[Step, None, None]:
        self._perception.reseed(self._seed)
        stream, counts = Stream(self._perception, resample=self._resample), Counts()
        for frame, decoded in _decoded_ahead(frames):
            counts.frames_received += 1
            try:
                result = stream.process(decoded.result(), stamp_ns=frame.stamp_ns, frame_id=frame.frame_id)
            except (FrameError, InferenceError) as error:
                counts.frames_rejected += 1
                status = failure_status(header(frame.stamp_ns, frame.frame_id), State.of(error), str(error), counts, 0)
                yield Step(frame, None, str(error), self._serialized([("status", status.copy)]) if record else ())
            else:
                counts.frames_processed += 1
                yield Step(frame, result, "", self._published(frame, result, counts) if record else ())

    def _published(self, frame: Frame, result: Result, counts: Counts) -> list[Serialized]:
        def status() -> Fields:
            return result_status(result, counts, latency=result.inference_time)

        info = frame.camera_info
        return self._serialized([*self._topics.results(result, status, info), *self._topics.overlays(result, info)])

    def _serialized(self, messages: Iterable[Message]) -> list[Serialized]:
        types = self._topics.recorded_types()
        return [
            Serialized(f"/{NODE_NAME}/{topic}", types[topic], serialize(types[topic], build()))
            for topic, build in messages
            if topic in types
        ]


def _decoded_ahead(frames: Iterable[Frame]) -> Iterator[tuple[Frame, Future[Rgb]]]:
    """The next frame is decoded while this one is inferred."""
    with ThreadPoolExecutor(1, "decoding") as decoder:
        waiting: deque[tuple[Frame, Future[Rgb]]] = deque()
        for frame in frames:
            waiting.append((frame, decoder.submit(frame.decode)))
            if len(waiting) > 1:
                yield waiting.popleft()
        yield from waiting
