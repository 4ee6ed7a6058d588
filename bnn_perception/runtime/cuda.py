"""The GPU: why it cannot be used, taking turns on it, and replaying a function of tensors as a CUDA graph."""

import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from bnn_perception.errors import RestartError, one_line

GRAPHS_KEPT = 64
_WARM_UP_RUNS = 3
_TURN = threading.RLock()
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
            with exclusively():
                torch.cuda.empty_cache()
                torch.ones(1, device=device).item()
        except RuntimeError as again:
            return not isinstance(again, torch.cuda.OutOfMemoryError)
    return False


@contextmanager
def exclusively() -> Iterator[None]:
    """Have the GPU to this thread, with TF32 off.

    One thread's work can break another's capture, and the TF32 flag is the whole process's. cuDNN rounds the inputs of
    float32 convolutions to TF32, which is no finer than half precision.
    """
    # From torch 2.9 on, reading the old flag raises if the caller has set the new one.
    newer = getattr(torch.backends.cudnn, "conv", None)
    owner, name, off = (newer, "fp32_precision", "ieee") if newer else (torch.backends.cudnn, "allow_tf32", False)
    with _TURN:
        before = getattr(owner, name)
        setattr(owner, name, off)
        try:
            yield
        finally:
            setattr(owner, name, before)


@dataclass(frozen=True)
class Capture:
    inputs: list[Tensor]
    replay: Callable[[], object]
    outputs: Any


class _Graphs:
    """These are all the graphs of the process. They go together or not at all.

    Freeing one frees the cuBLAS workspace of its stream, which any other may still use (pytorch issue 193402).
    """

    def __init__(self) -> None:
        self._captures: dict[Hashable, Capture] = {}
        self._has_orphans = False

    def note_orphans(self) -> None:
        """The garbage collector calls this at any moment, even within a capture, so nothing is freed yet."""
        self._has_orphans = True

    def get(self, key: Hashable, record: Callable[[], Capture]) -> Capture:
        if self._has_orphans or (key not in self._captures and len(self._captures) >= GRAPHS_KEPT):
            self._has_orphans = False
            self._captures.clear()
        if key not in self._captures:
            try:
                self._captures[key] = record()
            except Exception:
                self._has_orphans = True  # The graph that was begun is freed.
                raise
        return self._captures[key]


_GRAPHS = _Graphs()


class Graphed:
    """This captures a function of tensors, or of lists and dicts of them, once for each shape of its arguments."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._identity = function, object()
        weakref.finalize(self, _GRAPHS.note_orphans)

    @exclusively()
    def __call__(self, *arguments: Any) -> Any:
        given, structure = pytree.tree_flatten(arguments)
        function = self._function
        capture = _GRAPHS.get(
            (self._identity, *(tensor.shape for tensor in given)),
            lambda: record(lambda inputs: function(*pytree.tree_unflatten(inputs, structure)), given),
        )
        for fixed, tensor in zip(capture.inputs, given, strict=True):
            fixed.copy_(tensor)
        capture.replay()
        return pytree.tree_map(torch.clone, capture.outputs)


def record(run: Callable[[list[Tensor]], Any], examples: list[Tensor]) -> Capture:
    inputs, device = [tensor.clone() for tensor in examples], examples[0].device
    stream = torch.cuda.Stream(device)
    torch.cuda.synchronize(device)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        for _ in range(_WARM_UP_RUNS):  # Compiles the kernel and lets cuDNN choose; neither can happen in a capture.
            run(inputs)
        graph = torch.cuda.CUDAGraph()
        outputs = captured(
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"), lambda: run(inputs)
        )
    torch.cuda.synchronize(device)
    return Capture(inputs, graph.replay, outputs)


def captured(recording: AbstractContextManager[object], run: Callable[[], Any]) -> Any:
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


DRIVER_REMEDY = "Check the driver with `nvidia-smi`, and install a CUDA build of torch (on a Jetson, NVIDIA's wheel)."
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_JETSON = Path("/etc/nv_tegra_release")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"


def gpu_fault() -> str:
    """Say why torch cannot use this machine's GPU. It is empty if it can, if there is none, or if it is hidden."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return ""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    if heard:
        return one_line(Warning(heard[0].message))
    # torch warns only the first caller, and not at all of a driver that is not loaded or a GPU that has dropped out.
    if _has_gpu():
        try:
            torch.cuda.init()
        except (RuntimeError, AssertionError) as error:
            return one_line(error)
    return ""


def _has_gpu() -> bool:
    return _JETSON.exists() or any(
        vendor.read_text().strip() == _NVIDIA and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
