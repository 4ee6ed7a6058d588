"""ONNX Runtime: writing a torch module for it, keeping slow conversions on disk, and running sessions."""

import ctypes
import hashlib
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from bnn_perception.cache import cache_folder, checksum, digest, read_entry, write_entry
from bnn_perception.errors import DeviceError
from bnn_perception.uncertainty.tensors import Tensors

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


def providers_for(device: torch.device, *, engines: Path | None = None, half: bool = False) -> Providers:
    """With a folder for its `engines`, TensorRT comes first."""
    if device.type != "cuda" and not engines:
        return [(CPU, {})]
    on_gpu = (CUDA, {"device_id": device.index or 0, "use_tf32": 0})
    if not engines:
        return [on_gpu]
    options = {"trt_fp16_enable": half, "trt_engine_cache_enable": True, "trt_engine_cache_path": str(engines)}
    return [(TENSORRT, options | {"device_id": device.index or 0}), on_gpu]


class Session:
    """This runs a graph on torch tensors. It takes denormal numbers as zero, since a CPU can be very slow at them.

    ONNX Runtime's own option reaches the threads of its pool, but the calling thread does a share of the work.
    """

    def __init__(self, session: Any, device: torch.device) -> None:
        self._session, self.device = session, device
        self.inputs = [entry.name for entry in session.get_inputs()]
        self._outputs = [entry.name for entry in session.get_outputs()]
        self._examples: dict[tuple[torch.Size, ...], Tensors] = {}

    def __call__(self, feeds: Mapping[str, Tensor]) -> Tensors:
        """Give every output, on the session's device. A feed that the graph does not read is passed over."""
        given = {name: feeds[name].to(self.device) for name in self.inputs}
        with _denormals_flushed():
            return self._on_host(given) if self.device.type == "cpu" else self.bound(given)

    def _on_host(self, given: Tensors) -> Tensors:
        values = self._session.run(None, {name: tensor.cpu().numpy() for name, tensor in given.items()})
        return dict(zip(self._outputs, map(torch.from_numpy, values), strict=True))

    def bound(self, given: Tensors) -> Tensors:
        """Run with IO binding, so that nothing crosses the bus. One ordinary run shows the outputs' shapes."""
        given = {name: tensor.contiguous() for name, tensor in given.items()}
        if (shapes := tuple(tensor.shape for tensor in given.values())) not in self._examples:
            self._examples[shapes] = {name: tensor.to("meta") for name, tensor in self._on_host(given).items()}
        outputs = {name: torch.empty_like(each, device=self.device) for name, each in self._examples[shapes].items()}
        binding = self._session.io_binding()
        for bind, tensors in ((binding.bind_input, given), (binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                kind = torch.empty(0, dtype=tensor.dtype).numpy().dtype.type
                bind(name, self.device.type, self.device.index or 0, kind, tuple(tensor.shape), tensor.data_ptr())
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()  # The runtime has a stream of its own.
        self._session.run_with_iobinding(binding)
        return outputs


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
    if engines := providers[0][1].get("trt_engine_cache_path"):
        # TensorRT makes no parents, and would take another graph's engine if it had the same names.
        (folder := Path(engines, hashlib.sha256(model + repr(sizes).encode()).hexdigest())).mkdir(
            parents=True, exist_ok=True
        )
        providers = [(wanted, providers[0][1] | {"trt_engine_cache_path": str(folder)}), *providers[1:]]
    with _denormals_flushed():  # The first session of a process would leave the option on for this thread.
        session = runtime.InferenceSession(model, options, providers=providers)
    if session.get_providers()[0] != wanted:
        raise _missing(wanted)
    session.disable_fallback()
    session._model_bytes = None  # It keeps a copy of the weights only to fall back with.
    if platform.libc_ver()[0] == "glibc":  # It would keep the memory in which the graph was converted and parsed.
        ctypes.CDLL(None).malloc_trim(0)
    return Session(session, torch.device("cpu" if wanted == CPU else f"cuda:{providers[0][1].get('device_id', 0)}"))


def require_provider(name: str) -> None:
    if not has_provider(name):
        raise _missing(name)


def _missing(provider: str) -> DeviceError:
    return DeviceError(
        f"ONNX Runtime {onnx_runtime().__version__} cannot use its {provider}. Install onnxruntime-gpu in place of "
        "onnxruntime, with the CUDA, cuDNN and TensorRT that it was built for, or choose the device cpu."
    )


def conversion_key(*inputs: object, code: Sequence[str] = ("*/*.py",)) -> str:
    """The key covers the files of this package that the graph is a trace of, too."""
    files = sorted(file for pattern in code for file in Path(__file__).parents[1].glob(pattern))
    return digest(checksum(files), torch.__version__, onnx_runtime().__version__, inputs)


def converted(key: str, convert: Callable[[], bytes]) -> bytes:
    """A file that is damaged is made again. On a read-only disk, the conversion is made at each start."""
    path = cache_folder() / "conversions" / key
    if (result := read_entry(path)) is None:
        result = convert()
        with suppress(OSError):
            write_entry(path, result)
    return result


def write_onnx(module: nn.Module, inputs: tuple[Tensor, ...], file: Any, **options: Any) -> None:
    """Export by tracing, without the tracer's warnings. `options` go to `torch.onnx.export`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if torch.__version__ >= "2.5":
            torch.onnx.export(module, inputs, file, dynamo=False, **options)
        else:
            with _DefaultAttentionScale():  # An older torch always traces.
                torch.onnx.export(module, inputs, file, **options)


class _DefaultAttentionScale(TorchFunctionMode):
    """An older torch cannot export attention that is given a scale, so this moves the scale into the query."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is functional.scaled_dot_product_attention and args and kwargs.get("scale") is not None:
            query, *others = args
            args = query * (kwargs.pop("scale") * int(query.shape[-1]) ** 0.5), *others
        return func(*args, **kwargs)
