"""The ONNX Runtime backend: all that follows the resizing is one graph, which is converted once and then cached."""

import functools
from typing import Any

import torch
from torch import Tensor

from bnn_perception.backends.banded import reduce_in_bands
from bnn_perception.backends.checked import check_agreement
from bnn_perception.backends.interface import Measures
from bnn_perception.backends.plain import TorchBackend
from bnn_perception.backends.tracing import simplified, trace
from bnn_perception.errors import BnnError, DeviceError, one_line
from bnn_perception.model.conversions import cache_folder, conversion_key, converted
from bnn_perception.model.interface import Inputs, Lap, Model
from bnn_perception.model.runtime import CPU, CUDA, TENSORRT, Providers, new_session, require_provider
from bnn_perception.tasks.reduction import reduce_in_one_piece

_SHAPES_KEPT = 16
_GPU_BATCH = 8


def providers_for(device: torch.device, *, tensorrt: bool, half: bool) -> Providers:
    on_gpu = (CUDA, {"device_id": device.index or 0, "use_tf32": 0})
    if tensorrt:
        options = {"device_id": device.index or 0, "trt_fp16_enable": half, "trt_engine_cache_enable": True}
        return [(TENSORRT, options), on_gpu]
    return [on_gpu] if device.type == "cuda" else [(CPU, {})]


class OnnxBackend(TorchBackend):
    """The model stays on the CPU. The sampled weights are inputs of the graph, so a new seed needs no conversion."""

    def __init__(
        self, model: Model, providers: Providers, *, deterministic: bool = False, novelty: bool = True
    ) -> None:
        require_provider(providers[0][0])
        reduce = reduce_in_bands if providers[0][0] == CPU else reduce_in_one_piece
        super().__init__(model, deterministic=deterministic, novelty=novelty, reduce=reduce)
        self._providers = providers
        self._sessions: dict[tuple[torch.Size, ...], Any] = {}

    @property
    def name(self) -> str:
        provider, options = self._providers[0]
        precision = "float16" if options.get("trt_fp16_enable") else "float32"
        return f"ONNX Runtime, {provider.removesuffix('ExecutionProvider')}, {precision}"

    @property
    def batch_size(self) -> int:
        """TensorRT would take minutes over an engine for each size of batch."""
        return _GPU_BATCH if self._providers[0][0] == CUDA else 1

    def compute(self, inputs: Inputs, lap: Lap) -> Measures:
        feeds = self._feeds(inputs)
        shapes = tuple(tensor.shape for tensor in feeds.values())
        session = self._sessions.pop(shapes, None) or self._new_session(inputs)
        self._sessions[shapes] = session
        if len(self._sessions) > _SHAPES_KEPT:
            del self._sessions[next(iter(self._sessions))]
        measures = _run(session, feeds)
        lap("graph")
        return measures

    def _feeds(self, inputs: Inputs) -> dict[str, Tensor]:
        return {f"input_{number}": each for number, each in enumerate([*inputs.tensors, *self._networks.tensors()])}

    def _new_session(self, inputs: Inputs) -> Any:
        """A graph is checked against torch when it is converted, and on a GPU at every start."""
        feeds, in_torch = self._feeds(inputs), functools.partial(TorchBackend.compute, self, inputs, lambda stage: None)
        shapes = [list(tensor.shape) for tensor in feeds.values()]
        key = conversion_key(
            self.model.fingerprint, shapes, self._deterministic, self._novelty, self._providers[0][0] == CPU
        )

        def convert() -> bytes:
            graph = simplified(trace(lambda: {k: v for k, v in in_torch()._asdict().items() if v is not None}, feeds))
            check_agreement(_run(new_session(graph), feeds), in_torch())
            return graph

        engines = {"trt_engine_cache_path": str(cache_folder() / "engines" / key)}
        providers = [(name, options | engines if name == TENSORRT else options) for name, options in self._providers]
        try:
            session = new_session(converted(key, convert), providers)
            if providers[0][0] != CPU:
                check_agreement(_run(session, feeds), in_torch())
        except Exception as error:  # The exporter and the runtime raise errors of many kinds.
            cause = str(error).rstrip(".") if isinstance(error, BnnError) else one_line(error)
            raise DeviceError(f"This model cannot run on {self.name}: {cause}. Choose the backend torch.") from error
        return session


def _run(session: Any, feeds: dict[str, Tensor]) -> Measures:
    values = session.run(None, {entry.name: feeds[entry.name].contiguous().numpy() for entry in session.get_inputs()})
    names = (output.name for output in session.get_outputs())
    return Measures(**{name: torch.from_numpy(value) for name, value in zip(names, values, strict=True)})
