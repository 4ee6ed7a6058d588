"""Choosing the device, and the backend for a model on it."""

import re

import torch

from bnn_perception.backends.checked import CheckedBackend
from bnn_perception.backends.cuda import cuda_candidates
from bnn_perception.backends.interface import Backend
from bnn_perception.backends.onnx import OnnxBackend, providers_for
from bnn_perception.backends.plain import TorchBackend
from bnn_perception.errors import DeviceError
from bnn_perception.model.interface import Model

BACKENDS = ("auto", "torch", "onnx", "tensorrt")
_DEVICE_TYPES = {"auto": ("cpu", "cuda"), "float32": ("cpu", "cuda"), "float16": ("cuda",), "int8": ("cpu",)}
"""Where each precision can run."""


def choose_device(name: str) -> torch.device:
    """`auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` settles for the CPU when there is no GPU."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,2})?", name):
        raise DeviceError(f"The device {name!r} is unknown. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0)
    if index >= torch.cuda.device_count():
        raise DeviceError(
            f"The device is {name}, but torch {torch.__version__} sees {torch.cuda.device_count()} CUDA GPUs. "
            "Install a CUDA build of torch and its driver, or choose the device cpu."
        )
    return torch.device("cuda", index)


def choose_placement(device: str, precision: str) -> tuple[torch.device, str]:
    """Resolve a device and a precision. The device `cpu-int8` is short for the CPU with `int8`."""
    if precision not in _DEVICE_TYPES:
        raise DeviceError(f"The precision {precision!r} is unknown. Use {', '.join(_DEVICE_TYPES)}.")
    if device == "cpu-int8":
        if precision not in ("auto", "int8"):
            raise DeviceError(f"The device cpu-int8 contradicts the precision {precision}. Choose the device cpu.")
        device, precision = "cpu", "int8"
    chosen = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if chosen.type not in _DEVICE_TYPES[precision]:
        raise DeviceError(f"The precision {precision} cannot run on {chosen}. Choose the precision auto.")
    return chosen, precision


def make_backend(
    model: Model, device: torch.device, precision: str, kind: str = "auto", *, deterministic: bool, novelty: bool = True
) -> tuple[Model, Backend]:
    """Give the model as it is placed, and its backend.

    The kind `auto` means ONNX Runtime for a light model on a CPU, and otherwise torch. With torch, the precision `auto`
    means float16 where a CUDA graph can be used.
    """
    options = {"deterministic": deterministic, "novelty": novelty}
    if kind not in BACKENDS:
        raise DeviceError(f"The backend {kind!r} is unknown. Use {', '.join(BACKENDS)}.")
    if kind == "auto" and model.is_light and device.type == "cpu" and precision != "int8":
        kind = "onnx"
    if kind in ("onnx", "tensorrt"):
        if not model.can_be_traced:
            raise DeviceError(f"The backend {kind} runs bundles. Make one of this network with `bnn adopt`.")
        if precision == "int8" or (precision, kind) == ("float16", "onnx"):
            raise DeviceError(f"The backend {kind} cannot run the precision {precision}. Choose the precision auto.")
        providers = providers_for(device, tensorrt=kind == "tensorrt", half=precision == "float16")
        backend = OnnxBackend(model, providers, **options)
        if kind == "tensorrt" and device.type != "cuda":
            raise DeviceError("The backend tensorrt needs a GPU. Choose the device cuda.")
        return model.to(torch.device("cpu")), backend
    if device.type == "cuda" and precision in ("auto", "float16") and model.can_be_captured:
        model = model.to(device)
        plain = TorchBackend(model, deterministic=deterministic, novelty=novelty)
        return model, CheckedBackend(plain, cuda_candidates(model, **options))
    if kind == "auto" and device.type == "cpu" and precision in ("auto", "float32"):
        model = model.fastest_on_cpu()
    else:
        model = model.to(device, "float32" if precision == "auto" else precision)
    return model, TorchBackend(model, deterministic=deterministic, novelty=novelty)
