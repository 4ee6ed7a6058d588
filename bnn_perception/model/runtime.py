"""Sessions of ONNX Runtime."""

import os
from collections.abc import Mapping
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


def new_session(model: bytes, providers: Providers | None = None, sizes: Mapping[str, int] = {}) -> Any:
    """`sizes` fixes named dimensions. ONNX Runtime would replace a provider that fails by the CPU's; this raises."""
    runtime, providers = onnx_runtime(), providers or [(CPU, {})]
    options, wanted = runtime.SessionOptions(), providers[0][0]
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Errors are raised too.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Torch needs the cores next.
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    require_provider(wanted)
    session = runtime.InferenceSession(model, options, providers=providers)
    if session.get_providers()[0] != wanted:
        raise _missing(wanted)
    session.disable_fallback()
    return session


def require_provider(name: str) -> None:
    if not has_provider(name):
        raise _missing(name)


def _missing(provider: str) -> DeviceError:
    return DeviceError(
        f"ONNX Runtime {onnx_runtime().__version__} cannot use its {provider}. Install onnxruntime-gpu in place of "
        "onnxruntime, with the CUDA, cuDNN and TensorRT that it was built for, or choose another backend."
    )
