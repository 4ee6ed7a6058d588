"""The CUDA path: pinned upload, half precision and the Triton reduction, replayed as one CUDA graph."""

import functools
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor

from bnn_perception.errors import DeviceError, RestartError, one_line
from bnn_perception.inference.pipeline import Draw, Outputs, Pipeline, Reduction, reduce_with_torch
from bnn_perception.inference.runner import Candidate, Runner

_WARM_UP_RUNS = 3
# After these, CUDA's runtime fails every call until the process ends.
_STICKY = re.compile(
    r"illegal memory access|illegal instruction|misaligned address|device-side assert|unspecified launch failure"
    r"|launch timed out|hardware stack error|invalid program counter|uncorrectable ECC"
)


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` settles for the CPU when there is no GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,2})?", name):
        raise DeviceError(
            f"The device {name!r} is unknown. Use auto, cpu, cuda or cuda:N; to run a bundle, also cpu-int8."
        )
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise DeviceError(
            f"The device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} CUDA GPUs. "
            "Install a CUDA build of torch and its driver, or choose the device cpu."
        )
    return torch.device("cuda", index)


def is_lost(device: torch.device, error: Exception) -> bool:
    """Whether `error` has left the GPU unusable. If it has not, this hands back the memory that torch has spare."""
    if isinstance(error, RestartError) or _STICKY.search(str(error)):
        return True
    if device.type == "cuda":
        try:
            torch.cuda.empty_cache()
            torch.ones(1, device=device).item()
        except RuntimeError as again:
            return not isinstance(again, torch.cuda.OutOfMemoryError)
    return False


def cuda_candidates(pipeline: Pipeline) -> list[Candidate]:
    """The ways to try, fastest first."""
    half = functools.cache(pipeline.in_half_precision)

    def with_triton() -> Runner:
        from bnn_perception.inference.kernel import reduce_with_triton  # Triton is optional.

        return GraphRunner(half(), reduce_with_triton)

    return [
        Candidate("CUDA graph, float16, Triton", with_triton),
        Candidate("CUDA graph, float16, no Triton", lambda: GraphRunner(half(), reduce_with_torch)),
    ]


@dataclass(frozen=True)
class _Capture:
    graph: "torch.cuda.CUDAGraph"
    pinned_frame: Tensor
    frame: Tensor
    outputs: Outputs
    pinned_outputs: Outputs


class GraphRunner(Runner):
    """Buffers are allocated, and the graph captured, once for each camera size and sample count."""

    def __init__(self, pipeline: Pipeline, reduce: Reduction) -> None:
        super().__init__(pipeline, reduce)
        self._stream = torch.cuda.Stream(pipeline.device)
        self._capture: _Capture | None = None
        self._samples = 0

    def resample(self, seed: int, samples: int) -> None:
        draw: Draw = self.pipeline.draw(seed, samples)
        if samples == self._samples:
            # The graph reads the weights from fixed addresses.
            for old, new in zip(self._draw.tensors(), draw.tensors(), strict=True):
                old.copy_(new)
        else:
            self._draw, self._samples, self._capture = draw, samples, None
        torch.cuda.synchronize(self.pipeline.device)

    def __call__(self, frame: Tensor) -> Outputs:
        with torch.cuda.device(self.pipeline.device), torch.cuda.stream(self._stream):
            if self._capture is None or self._capture.frame.shape != frame.shape:
                self._capture = None  # Frees the old graph's memory first.
                self._capture = self._record(frame)
            capture = self._capture
            capture.frame.copy_(capture.pinned_frame.copy_(frame), non_blocking=True)
            capture.graph.replay()
            for pinned, output in zip(capture.pinned_outputs, capture.outputs, strict=True):
                if pinned is not None and output is not None:
                    pinned.copy_(output, non_blocking=True)
            self._stream.synchronize()
        return Outputs._make(None if pinned is None else pinned.clone() for pinned in capture.pinned_outputs)

    def _record(self, example: Tensor) -> _Capture:
        frame = example.to(self.pipeline.device)
        for _ in range(_WARM_UP_RUNS):  # Compiles the kernel and lets cuDNN choose; neither can happen in a capture.
            self.pipeline(frame, self._draw, self._reduce)
        frame.zero_()  # So that the check fails unless the upload reaches the graph.
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        outputs = captured(recording, lambda: self.pipeline(frame, self._draw, self._reduce))
        pinned_outputs = Outputs._make(None if output is None else _pinned_like(output) for output in outputs)
        return _Capture(graph, _pinned_like(frame), frame, outputs, pinned_outputs)


def captured(recording: AbstractContextManager[object], run: Callable[[], Outputs]) -> Outputs:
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
