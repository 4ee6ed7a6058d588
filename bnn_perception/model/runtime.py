"""Sessions of ONNX Runtime."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from bnn_perception.errors import DeviceError

OPSET = 17
CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
Providers = list[tuple[str, dict[str, Any]]]
"""In order of preference, each with its options."""


def onnx_runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Otherwise ONNX Runtime reports to its makers over the network.
    import onnxruntime

    return onnxruntime


def has_provider(name: str) -> bool:
    return name in onnx_runtime().get_available_providers()


class Session:
    """A session that takes denormal numbers as zero, since a CPU can need many times as long for them.

    ONNX Runtime's own option reaches the threads of its pool, but the thread that calls `run` does a share of the work.
    """

    def __init__(self, session: Any) -> None:
        self._session = session
        self.get_inputs, self.get_outputs = session.get_inputs, session.get_outputs

    def run(self, outputs: list[str] | None, feeds: Mapping[str, Any]) -> Any:
        with _denormals_flushed():
            return self._session.run(outputs, feeds)


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Flush them on this thread, and then leave it as it was."""
    were_flushed = sys.float_info.min / 2 == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(were_flushed)


def new_session(model: bytes, providers: Providers | None = None, sizes: Mapping[str, int] = {}) -> Session:
    """`sizes` fixes named dimensions. ONNX Runtime would replace a provider that fails by the CPU's; this raises."""
    runtime, providers = onnx_runtime(), providers or [(CPU, {})]
    options, wanted = runtime.SessionOptions(), providers[0][0]
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised too.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Torch needs the cores next.
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    require_provider(wanted)
    with _denormals_flushed():  # The first session of a process would leave the option on for this thread.
        session = runtime.InferenceSession(model, options, providers=providers)
    if session.get_providers()[0] != wanted:
        raise _missing(wanted)
    session.disable_fallback()
    return Session(session)


def require_provider(name: str) -> None:
    if not has_provider(name):
        raise _missing(name)


def _missing(provider: str) -> DeviceError:
    return DeviceError(
        f"ONNX Runtime {onnx_runtime().__version__} cannot use its {provider}. Install onnxruntime-gpu in place of "
        "onnxruntime, with the CUDA, cuDNN and TensorRT that it was built for, or choose another backend."
    )
