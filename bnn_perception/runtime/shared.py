"""One backbone for several cameras, each of which calls it from its own thread."""

import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field

import torch
from torch import Tensor

from bnn_perception.model.interface import Encode


@dataclass(eq=False)
class _Request:
    images: Tensor
    features: Future[Tensor] = field(default_factory=Future)


class Batching:
    """Whichever thread finds the backbone free runs the images that are waiting. None waits for another camera."""

    def __init__(self, encode: Encode, batch_size: int) -> None:
        self._encode, self._batch_size = encode, batch_size
        self._changed = threading.Condition()
        self._waiting: list[_Request] = []
        self._is_running = False

    def __call__(self, images: Tensor) -> Tensor:
        request = _Request(images)
        with self._changed:
            self._waiting.append(request)
            self._changed.wait_for(lambda: request.features.done() or self._is_turn_of(request))
            batch = [] if request.features.done() else self._take_batch()
        if batch:
            try:
                self._answer(batch)
            finally:
                with self._changed:
                    self._is_running = False
                    self._changed.notify_all()
        return request.features.result()

    def _is_turn_of(self, request: _Request) -> bool:
        return self._waiting[:1] == [request] and not self._is_running

    def _take_batch(self) -> list[_Request]:
        first = self._waiting[0].images
        batch = [each for each in self._waiting if each.images.shape == first.shape]
        batch = batch[: max(1, self._batch_size // len(first))]
        self._waiting, self._is_running = [each for each in self._waiting if each not in batch], True
        return batch

    def _answer(self, batch: list[_Request]) -> None:
        try:
            features = self._encode(torch.cat([each.images for each in batch]) if len(batch) > 1 else batch[0].images)
        except Exception as error:  # Each camera reports it for its own frame.
            for each in batch:
                each.features.set_exception(error)
        else:
            for each, own in zip(batch, features.chunk(len(batch)), strict=True):
                each.features.set_result(own)


class SharedBackbones:
    """A backbone is freed with the last camera that uses it."""

    def __init__(self, cameras: int) -> None:
        self.cameras = cameras
        self._backbones: weakref.WeakValueDictionary[Hashable, Batching] = weakref.WeakValueDictionary()

    def get(self, key: Hashable, load: Callable[[], Encode], batch_size: int) -> Encode:
        backbone = self._backbones[key] = self._backbones.get(key) or Batching(load(), batch_size)
        return backbone
