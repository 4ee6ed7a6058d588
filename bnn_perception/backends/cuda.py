"""The CUDA path: pinned upload, half precision and the Triton reduction, replayed as one CUDA graph."""

import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from bnn_perception.backends.checked import Candidate
from bnn_perception.backends.interface import Measures
from bnn_perception.backends.plain import TorchBackend
from bnn_perception.errors import RestartError, one_line
from bnn_perception.model.interface import Model
from bnn_perception.tasks.reduction import Reduction, reduce_with_torch

_WARM_UP_RUNS = 3
_SHAPES_KEPT = 12
# After these, CUDA's runtime fails every call until the process ends.
_STICKY = re.compile(
    r"illegal memory access|illegal instruction|misaligned address|device-side assert|unspecified launch failure"
    r"|launch timed out|hardware stack error|invalid program counter|uncorrectable ECC"
)


def is_lost(device: torch.device, error: Exception) -> bool:
    """Tell whether `error` has left the GPU unusable.

    If it has not, this hands back the memory that torch has spare.
    """
    if isinstance(error, RestartError) or _STICKY.search(str(error)):
        return True
    if device.type == "cuda":
        try:
            torch.cuda.empty_cache()
            torch.ones(1, device=device).item()
        except RuntimeError as again:
            return not isinstance(again, torch.cuda.OutOfMemoryError)
    return False


def cuda_candidates(model: Model, *, deterministic: bool = False, novelty: bool = True) -> list[Candidate]:
    """Give the backends to try, fastest first."""
    half = functools.cache(lambda: model.to(model.device, "float16"))

    def graph(reduce: Reduction) -> GraphBackend:
        return GraphBackend(half(), deterministic=deterministic, novelty=novelty, reduce=reduce)

    def with_triton() -> GraphBackend:
        from bnn_perception.backends.kernel import reduce_with_triton  # Triton is optional.

        return graph(reduce_with_triton)

    return [
        Candidate("CUDA graph, float16, Triton", with_triton),
        Candidate("CUDA graph, float16, no Triton", lambda: graph(reduce_with_torch)),
    ]


@dataclass(frozen=True)
class _Capture:
    graph: "torch.cuda.CUDAGraph"
    pinned_frames: Tensor
    frames: Tensor
    measures: Measures
    pinned_measures: Measures


class GraphBackend(TorchBackend):
    """Buffers are allocated, and the graph captured, once for each shape of batch and each sample count."""

    def __init__(
        self, model: Model, *, deterministic: bool = False, novelty: bool = True, reduce: Reduction = reduce_with_torch
    ) -> None:
        super().__init__(model, deterministic=deterministic, novelty=novelty, reduce=reduce)
        self._stream = torch.cuda.Stream(model.device)
        self._captures: dict[torch.Size, _Capture] = {}
        self._samples = 0

    def resample(self, seed: int, samples: int) -> None:
        networks = self.model.draw(seed, samples, deterministic=self._deterministic)
        if samples == self._samples:
            # The graph reads the weights from fixed addresses.
            for old, new in zip(self._networks.tensors(), networks.tensors(), strict=True):
                old.copy_(new)
        else:
            self._networks, self._samples, self._captures = networks, samples, {}
        torch.cuda.synchronize(self.model.device)

    def __call__(self, frames: Tensor) -> Measures:
        with torch.cuda.device(self.model.device), torch.cuda.stream(self._stream):
            if frames.shape not in self._captures:
                if len(self._captures) == _SHAPES_KEPT:
                    del self._captures[next(iter(self._captures))]  # This frees the oldest graph's memory first.
                self._captures[frames.shape] = self._record(frames)
            capture = self._captures[frames.shape]
            capture.frames.copy_(capture.pinned_frames.copy_(frames), non_blocking=True)
            capture.graph.replay()
            for pinned, measure in zip(capture.pinned_measures, capture.measures, strict=True):
                if pinned is not None and measure is not None:
                    pinned.copy_(measure, non_blocking=True)
            self._stream.synchronize()
        return capture.pinned_measures.map(Tensor.clone)

    def _record(self, example: Tensor) -> _Capture:
        frames = example.to(self.model.device)
        for _ in range(_WARM_UP_RUNS):  # Compiles the kernel and lets cuDNN choose; neither can happen in a capture.
            self.measure(frames)
        frames.zero_()  # So that the check fails unless the upload reaches the graph.
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        measures = captured(recording, lambda: self.measure(frames))
        return _Capture(graph, _pinned_like(frames), frames, measures, measures.map(_pinned_like))


def captured(recording: AbstractContextManager[object], run: Callable[[], Measures]) -> Measures:
    """Call `run` while a graph is being captured.

    An error of `run` itself is passed on if the capture still ends cleanly, so that another way can be tried. If the
    capture cannot begin or end, torch may leave its allocator in capture mode, and this process must not go on.
    """
    try:
        with recording:
            try:
                return run()
            except Exception as error:
                failure = error
    except RuntimeError as error:
        raise RestartError(
            f"Capturing a CUDA graph failed, after which torch cannot safely use the GPU: {one_line(error)}. "
            "If this repeats, set the precision to float32, which uses no graph."
        ) from error
    raise failure


def _pinned_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
