"""Torch code as an ONNX graph of fixed sizes, and the predictor's second half as such a graph on ONNX Runtime.

The graphs hold only operators that TensorRT supports. They come from torch's tracing exporter: the one built on
`torch.export` came with torch 2.5, and JetPack 6.0 has 2.3.
"""

import io
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from bnn_perception.errors import BnnError, DeviceError, one_line
from bnn_perception.model.sessions import (
    CPU,
    OPSET,
    Providers,
    Session,
    conversion_key,
    converted,
    new_session,
    onnx_runtime,
    write_onnx,
)
from bnn_perception.posterior.networks import Networks
from bnn_perception.runtime.checked import check_agreement
from bnn_perception.runtime.predictor import Predictor
from bnn_perception.uncertainty.tensors import Tensors

_SHAPES_KEPT = 16
_Resize = Callable[[Tensor, Any], Tensor]


class OnnxPredict:
    """It is converted once for each shape of its inputs. The sampled weights are among those, so a new seed is free."""

    def __init__(self, predictor: Predictor, providers: Providers) -> None:
        self._predictor, self._providers = predictor, providers
        self._sessions: dict[object, Session] = {}

    def __call__(self, inputs: Tensors, networks: list[Networks]) -> Tensors:
        feeds = inputs | {f"weights_{number}": each for number, each in enumerate(pytree.tree_leaves(networks))}
        shapes = tuple(tensor.shape for tensor in feeds.values())
        self._sessions[shapes] = session = self._sessions.pop(shapes, None) or self._new_session(
            feeds, inputs, networks
        )
        if len(self._sessions) > _SHAPES_KEPT:
            del self._sessions[next(iter(self._sessions))]
        return session(feeds)

    def _new_session(self, feeds: Tensors, inputs: Tensors, networks: list[Networks]) -> Session:
        """A graph is checked against torch when it is converted, and on a GPU at every start."""
        predictor, is_on_cpu = self._predictor, self._providers[0][0] == CPU
        shapes = [list(tensor.shape) for tensor in feeds.values()]
        key = conversion_key(
            predictor.model.fingerprint, shapes, predictor.deterministic, predictor.ignore.checksum(), is_on_cpu
        )

        def convert() -> bytes:
            graph = simplified(trace(lambda: predictor.predict(inputs, networks), feeds))
            check_agreement(new_session(graph)(feeds), predictor.predict(inputs, networks))
            return graph

        try:
            session = new_session(converted(key, convert), self._providers)
            if not is_on_cpu:
                check_agreement(session(feeds), predictor.predict(inputs, networks))
        except Exception as error:  # The exporter and the runtime raise errors of many kinds.
            cause = str(error).rstrip(".") if isinstance(error, BnnError) else one_line(error)
            raise DeviceError(f"This model cannot run on ONNX Runtime: {cause}. Choose the backend torch.") from error
        return session


def trace(function: Callable[[], Mapping[str, Tensor]], inputs: Mapping[str, Tensor]) -> bytes:
    """`function` must read the very tensors of `inputs`. Every other tensor that it reads becomes a constant."""
    with torch.no_grad():
        names, file = list(function()), io.BytesIO()

    class Traced(nn.Module):
        def forward(self, *_: Tensor) -> tuple[Tensor, ...]:
            with _Exportable():
                return tuple(function().values())

    with torch.no_grad():
        options = {"input_names": list(inputs), "output_names": names, "opset_version": OPSET}
        write_onnx(Traced().eval(), tuple(inputs.values()), file, **options)
    return file.getvalue()


def simplified(graph: bytes) -> bytes:
    """Work out all that does not depend on the inputs. This level of ONNX Runtime adds no operator of its own."""
    runtime = onnx_runtime()
    with tempfile.TemporaryDirectory(prefix="bnn-graph-") as scratch:
        options = runtime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = (
            runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC,
            4,
        )
        options.optimized_model_filepath = str(path := Path(scratch, "graph.onnx"))
        runtime.InferenceSession(graph, options, providers=[CPU])
        return path.read_bytes()


class _Exportable(TorchFunctionMode):
    """This replaces each call that cannot be exported by one that gives the same. 8-bit values stay in float32."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if func is functional.interpolate and (
            kwargs["antialias"] or kwargs["mode"] in ("area", "bicubic", "nearest-exact")
        ):
            return _resampled(
                args[0],
                lambda images, size: func(images, **kwargs | {"size": size}),
                kwargs["size"],
                rounds=kwargs["antialias"],
            )
        if func is functional.adaptive_avg_pool2d and args[1] != 1:
            sides = zip(map(int, args[0].shape[2:]), map(int, args[1]), strict=True)
            down, across = (_weights(func, length, wanted, args[0].device) for length, wanted in sides)
            return down.T @ (args[0].float() @ across)
        if name == "to" and args[1:] and args[1] is torch.uint8:
            return args[0].float()
        result = func(*args, **kwargs)
        if isinstance(result, torch.Size):  # The tracer would follow sizes as tensors.
            return torch.Size(map(int, result))
        return int(result) if name == "size" else result


def _resampled(images: Tensor, resize: _Resize, size: Any, *, rounds: bool) -> Tensor:
    """Do what a separable `resize` does, along each axis as a weighted sum of a few gathered rows or columns."""
    images = images.float()
    for wanted in map(int, size):
        if (length := int(images.shape[2])) != wanted:
            taps = _taps(resize, length, wanted, images.device)
            first, *others = (images.index_select(2, rows) * weight for rows, weight in taps)
            images = sum(others, first)
            if rounds:  # Torch's 8-bit kernel rounds a half up after each axis, and `round` would go to the even value.
                images = (images + 0.5).floor()
        images = images.transpose(2, 3)  # Gathering whole rows is much faster than gathering columns.
    return images.contiguous()


def _taps(resize: _Resize, length: int, wanted: int, device: torch.device) -> list[tuple[Tensor, Tensor]]:
    """Give the rows that `resize` mixes, with their weights."""
    with _untraced():
        matrix = _weights(resize, length, wanted, device)
        rows = matrix.abs().topk(int((matrix != 0).sum(dim=0).max()), dim=0).indices
        return [(each.clone(), matrix.gather(0, each[None]).T.clone()) for each in rows]


def _weights(resize: _Resize, length: int, wanted: int, device: torch.device) -> Tensor:
    """Give `resize` along one axis, as a matrix of `length x wanted`."""
    with _untraced():
        return resize(torch.eye(length, device=device)[None, None], (length, wanted))[0, 0]


@contextmanager
def _untraced() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]
