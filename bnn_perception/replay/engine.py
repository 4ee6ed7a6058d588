"""What became of each frame of a drive, and the offline way of finding out."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from bnn_perception.errors import BnnError
from bnn_perception.inference.parameters import NODE_NAME, Parameters
from bnn_perception.inference.prediction import Result, State
from bnn_perception.messages.standard import Fields, Message, header
from bnn_perception.model.manifest import Description
from bnn_perception.replay.recording import Serialized, serialize
from bnn_perception.runtime.loop import FrameLoop
from bnn_perception.runtime.topics import Counts, Topics, failure_status, result_status
from bnn_perception.sources import Frame


@dataclass(frozen=True)
class Step:
    """A frame with a `result` was processed, one with an `error` was rejected, and one with neither was dropped."""

    frame: Frame
    result: Result | None = None
    error: str = ""
    messages: Sequence[Serialized] = ()
    """What the node published, if it is being recorded."""


class Engine(Protocol):
    """This is something that frames can be replayed through: the library in this process, or a live node."""

    @property
    def manifest(self) -> Description: ...

    @property
    def backend(self) -> str: ...

    @property
    def fallbacks(self) -> Sequence[str]: ...

    @property
    def has_objects(self) -> bool:
        """Tell whether its results list the objects that are reported."""
        ...

    def run(self, frames: Iterable[Frame], *, record: bool) -> Generator[Step, None, None]:
        """Return one step for each frame, in order, starting from a fresh alarm."""
        ...


class OfflineEngine:
    """This takes every frame in turn through the node's own frame loop and message builders."""

    def __init__(self, loop: FrameLoop, parameters: Parameters | None = None) -> None:
        self.manifest = loop.perception.manifest
        self._loop = loop
        self._topics = Topics(self.manifest, parameters, objects=True)
        self.has_objects = self._topics.has_objects

    @property
    def backend(self) -> str:
        return self._loop.perception.backend

    @property
    def fallbacks(self) -> Sequence[str]:
        return self._loop.perception.fallbacks

    def run(self, frames: Iterable[Frame], *, record: bool) -> Generator[Step, None, None]:
        self._loop.restart()
        counts = Counts()
        for frame, result in self._loop.process_all(frames):
            counts.frames_received += 1
            if isinstance(result, BnnError):
                counts.frames_rejected += 1
                status = failure_status(
                    header(frame.stamp_ns, frame.frame_id), State.of(result), str(result), counts, 0
                )
                yield Step(frame, None, str(result), self._serialized([("status", status.copy)]) if record else ())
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
