"""One backend for several cameras, each of which calls it from its own thread."""

import threading
import time
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bnn_perception.backends.interface import Backend, Measures


@dataclass(eq=False)
class _Request:
    frames: Tensor
    draw: tuple[int, int]
    """The seed and the number of samples."""
    answer: Future[Measures] = field(default_factory=Future)


class _Queue:
    """Whichever thread finds the backend free runs the frames that are waiting. None waits for a camera to send one."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.running = threading.Lock()
        self._changed = threading.Condition()
        self._waiting: list[_Request] = []
        self._draw: tuple[int, int] | None = None

    def run(self, request: _Request) -> Measures:
        with self._changed:
            self._waiting.append(request)
            self._changed.wait_for(lambda: request.answer.done() or self._is_turn_of(request))
            batch = [] if request.answer.done() else self._take_batch()
        if batch:
            try:
                self._answer(batch)
            finally:
                with self._changed:
                    self.running.release()
                    self._changed.notify_all()
        return request.answer.result()

    def _is_turn_of(self, request: _Request) -> bool:
        return self._waiting[:1] == [request] and self.running.acquire(blocking=False)

    def _take_batch(self) -> list[_Request]:
        first = self._waiting[0]
        alike = [each for each in self._waiting if (each.frames.shape, each.draw) == (first.frames.shape, first.draw)]
        batch = alike[: max(1, self.backend.batch_size // len(first.frames))]
        self._waiting = [each for each in self._waiting if each not in batch]
        return batch

    def _answer(self, batch: list[_Request]) -> None:
        try:
            if self._draw != batch[0].draw:
                self.backend.resample(*batch[0].draw)
                self._draw = batch[0].draw
            size = len(batch[0].frames)
            measures = self.backend(torch.cat([each.frames for each in batch]) if len(batch) > 1 else batch[0].frames)
            for number, each in enumerate(batch):
                each.answer.set_result(measures.map(lambda tensor, at=number * size: tensor[at : at + size]))  # type: ignore[misc]
        except Exception as error:  # Each camera reports it for its own frame.
            for each in batch:
                each.answer.set_exception(error)


class CameraBackend:
    """This is one camera's use of a shared backend."""

    def __init__(self, queue: _Queue) -> None:
        self._queue = queue

    @property
    def name(self) -> str:
        return f"{self._queue.backend.name}, shared"

    @property
    def fallbacks(self) -> list[str]:
        return self._queue.backend.fallbacks

    @property
    def batch_size(self) -> int:
        return self._queue.backend.batch_size

    def resample(self, seed: int, samples: int) -> None:
        self._draw = seed, samples

    def __call__(self, frames: Tensor) -> Measures:
        return self._queue.run(_Request(frames, self._draw))

    def time_stages(self, frames: Tensor) -> dict[str, float]:
        start = time.perf_counter()
        self(frames)
        return {"shared": time.perf_counter() - start}


class SharedBackends:
    """A backend is freed with the last camera that uses it."""

    def __init__(self, cameras: int) -> None:
        self.cameras = cameras
        self._queues: weakref.WeakValueDictionary[Hashable, _Queue] = weakref.WeakValueDictionary()

    def for_camera(self, key: Hashable, make: Callable[[], Backend]) -> CameraBackend:
        queue = self._queues[key] = self._queues.get(key) or _Queue(make())
        return CameraBackend(queue)
