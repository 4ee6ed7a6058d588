"""Choosing the device, and the runtimes for a predictor on it."""

import functools
import importlib.util
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from bnn_perception.cache import cache_folder
from bnn_perception.errors import ConfigError, DeviceError
from bnn_perception.model.adopted import AdoptedModel
from bnn_perception.model.interface import Encode
from bnn_perception.model.live import LiveModel
from bnn_perception.model.sessions import CUDA, Providers, has_provider, providers_for, require_provider
from bnn_perception.model.stored import StoredModel
from bnn_perception.runtime.checked import Candidate, CheckedRuntime, Runtime
from bnn_perception.runtime.cuda import Graphed, exclusively
from bnn_perception.runtime.onnx import OnnxPredict
from bnn_perception.runtime.predictor import Predictor
from bnn_perception.runtime.shared import SharedBackbones

GPU_BATCH = 8
"""On a CPU, one frame is enough to keep it busy, and a larger batch would change the order of its sums."""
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


def choose_placement(device: str, precision: str) -> torch.device:
    if precision not in _DEVICE_TYPES:
        raise DeviceError(f"The precision {precision!r} is unknown. Use {', '.join(_DEVICE_TYPES)}.")
    chosen = choose_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if chosen.type not in _DEVICE_TYPES[precision]:
        raise DeviceError(f"The precision {precision} cannot run on {chosen}. Choose the precision auto.")
    return chosen


def choose_runtime(
    predictor: Predictor, *, device: str, precision: str, backend: str, shared: SharedBackbones | None = None
) -> CheckedRuntime:
    """Move the predictor's model to the device, and give the way to run it there.

    The precision is the backbone's alone. The heads, the measures and their network stay in float32.
    """
    model, chosen = predictor.model, choose_placement(device, precision)
    if backend not in BACKENDS:
        raise DeviceError(f"The backend {backend!r} is unknown. Use {', '.join(BACKENDS)}.")
    if isinstance(model, LiveModel):
        return _live(predictor, model, chosen, precision, backend)
    assert isinstance(model, StoredModel)
    ways = _Ways(predictor, model, chosen, shared)
    if (precision, chosen.type, model.description.trunk.precision) == ("auto", "cpu", "int8") and backend != "torch":
        precision = "int8"
    if backend == "auto" and model.is_light and chosen.type == "cpu":
        backend = "onnx"
    if backend in ("onnx", "tensorrt"):
        return CheckedRuntime(ways.onnx(backend, precision))
    if chosen.type == "cpu":
        return ways.on_cpu(precision, is_automatic=backend == "auto")
    return ways.on_cuda(precision, is_automatic=device == "auto")


def _live(predictor: Predictor, model: LiveModel, device: torch.device, precision: str, backend: str) -> CheckedRuntime:
    if backend in ("onnx", "tensorrt"):
        raise DeviceError(f"The backend {backend} runs bundles. Make one of this network with `bnn adopt`.")
    if precision not in ("auto", "float32"):
        raise ConfigError(f"{precision} runs a bundle's backbone. For a network of your own, choose float32.")
    model.to(device)
    name, no_backbone = "CPU" if device.type == "cpu" else "plain CUDA", torch.nn.Identity()
    return CheckedRuntime(Runtime(name, no_backbone, _in_turn(predictor.predict, device)))


class _Ways:
    """These are the ways to run a bundle on one device."""

    def __init__(
        self, predictor: Predictor, model: StoredModel[Any], device: torch.device, shared: SharedBackbones | None
    ) -> None:
        self._predictor, self._model, self._device, self._shared = predictor, model, device, shared
        self._has_network = isinstance(model, AdoptedModel) and bool(model.bundle.graphs)

    def on_cpu(self, precision: str, *, is_automatic: bool) -> CheckedRuntime:
        """The backbone is faster on ONNX Runtime. The heads stay in torch, where a new shape needs no conversion."""
        self._model.to(self._device)
        if precision == "int8":
            return CheckedRuntime(
                Runtime("CPU, 8-bit backbone", self._onnx_backbone(int8=True), self._predictor.predict)
            )
        fallbacks = []
        if is_automatic:
            try:
                name = "CPU, float32, backbone on ONNX Runtime"
                return CheckedRuntime(Runtime(name, self._onnx_backbone(), self._predictor.predict))
            except DeviceError as error:
                fallbacks.append(str(error).rstrip("."))
        return CheckedRuntime(self._eager("CPU, float32", 1), fallbacks=fallbacks)

    def on_cuda(self, precision: str, *, is_automatic: bool) -> CheckedRuntime:
        """Only the device `auto` lets their network stay on the CPU."""
        providers, fallbacks = providers_for(self._device), []
        if self._has_network and is_automatic and not has_provider(CUDA):
            providers = providers_for(torch.device("cpu"))
            fallbacks.append("The adopted network runs on the CPU, because onnxruntime-gpu is not installed")
        elif self._has_network:
            require_provider(CUDA)
        self._model.to(self._device, providers)
        candidates = [] if precision == "float32" else self._graph_candidates()
        return CheckedRuntime(
            self._eager("plain CUDA, float32", GPU_BATCH), candidates, batch_size=GPU_BATCH, fallbacks=fallbacks
        )

    def onnx(self, backend: str, precision: str) -> Runtime:
        if (precision, backend) == ("float16", "onnx"):
            raise DeviceError(f"The backend {backend} cannot run the precision {precision}. Choose the precision auto.")
        engines = cache_folder() / "engines" if backend == "tensorrt" else None
        providers = providers_for(self._device, engines=engines)
        require_provider(provider := providers[0][0])
        if engines and self._device.type != "cuda":
            raise DeviceError("The backend tensorrt needs a GPU. Choose the device cuda.")
        self._model.to(self._device, providers)
        words = {"auto": "float32", "int8": "8-bit backbone"}.get(precision, precision)
        name = f"ONNX Runtime, {provider.removesuffix('ExecutionProvider')}, {words}"
        of_backbone = providers_for(self._device, engines=engines, half=precision == "float16")
        encode = self._onnx_backbone(of_backbone, int8=precision == "int8")
        return Runtime(name, encode, _in_turn(OnnxPredict(self._predictor, providers), self._device))

    def _graph_candidates(self) -> list[Candidate]:
        """Give the runtimes to try, fastest first. It is no fault that Triton is not installed, as on a Jetson."""

        @functools.cache
        def half() -> Encode:
            return self._backbone(
                "graph", lambda: Graphed(self._model.bundle.load_backbone().to(self._device).half()), GPU_BATCH
            )

        def with_triton() -> Runtime:
            from bnn_perception.runtime.kernel import reduce_with_triton

            return Runtime(
                names[0], half(), Graphed(functools.partial(self._predictor.predict, reduce=reduce_with_triton))
            )

        names = "CUDA graph, float16, Triton", "CUDA graph, float16, no Triton"
        without = Candidate(names[1], lambda: Runtime(names[1], half(), Graphed(self._predictor.predict)))
        return [Candidate(names[0], with_triton), without] if importlib.util.find_spec("triton") else [without]

    def _eager(self, name: str, batch_size: int) -> Runtime:
        encode = self._backbone("torch", lambda: self._model.bundle.load_backbone().to(self._device), batch_size)
        return Runtime(name, encode, _in_turn(self._predictor.predict, self._device))

    def _onnx_backbone(self, providers: Providers | None = None, *, int8: bool = False) -> Encode:
        providers = providers or providers_for(self._device)
        return self._backbone(
            f"{providers} {int8}", lambda: self._model.bundle.onnx_backbone(providers, int8=int8).to(self._device), 1
        )

    def _backbone(self, way: str, load: Callable[[], Encode], batch_size: int) -> Encode:
        """Cameras share one whatever their heads, calibrations and samples are."""

        def loaded() -> Callable[[Tensor], Tensor]:
            return _in_turn(load(), self._device)

        if self._shared is None:
            return loaded()
        spec = self._model.description.trunk
        return self._shared.get((way, self._device, spec.sha256, *spec.layers, self._model.stride), loaded, batch_size)


def _in_turn(function: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """On a GPU, the threads of several cameras take turns."""

    def run(*arguments: Any) -> Any:
        with turn_on(device):
            return function(*arguments)

    return run


def turn_on(device: torch.device) -> AbstractContextManager[None]:
    return exclusively() if device.type == "cuda" else nullcontext()
