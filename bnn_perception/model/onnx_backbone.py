"""The backbone alone on ONNX Runtime: in float32, or with 8-bit weights for the precision `int8`."""

import functools
import logging
import tempfile
import warnings
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import torch
from torch import Tensor, nn

from bnn_perception.errors import DeviceError, one_line
from bnn_perception.model.backbone import Backbone
from bnn_perception.model.manifest import BackboneSpec
from bnn_perception.model.mobile import FeatureMaps, is_mobile
from bnn_perception.model.sessions import Providers, conversion_key, converted, new_session, write_onnx
from bnn_perception.uncertainty.tensors import dummy_image

_EXACT_PRODUCTS = 6
"""The first block of a transformer stays in float32: it alone would cause as much error as all the others."""
_MOST_ERROR = 0.3
_ROUNDING = 1e-3
_SIZES_KEPT, _LIGHT_SIZES_KEPT = 3, 16
_CODE = ("model/*backbone.py", "model/mobile.py")


def onnx_backbone(
    folder: Path, spec: BackboneSpec, stride: int, providers: Providers | None = None, *, int8: bool = False
) -> Backbone:
    """Once the backbone has been converted and checked, its weights are not loaded into torch again."""
    key = conversion_key(int8, spec.sha256, spec.layers, stride, metadata.version("transformers"), code=_CODE)
    graph = functools.partial(converted, key, lambda: _checked_export(folder, spec, stride, int8=int8))
    graph()
    kept = _LIGHT_SIZES_KEPT if is_mobile(folder) else _SIZES_KEPT
    return Backbone(folder, spec.layers, stride, _Sessions(graph, spec.channels, providers, kept))


def _checked_export(folder: Path, spec: BackboneSpec, stride: int, *, int8: bool) -> bytes:
    """It is checked at another size than it was traced at."""
    backbone, image = Backbone(folder, spec.layers, stride), dummy_image(9 * stride, 13 * stride)
    expected = backbone(image)
    try:
        graph = _export(backbone.network, torch.zeros(1, 3, 4 * stride, 6 * stride), int8=int8)
        found = Backbone(folder, spec.layers, stride, _Sessions(lambda: graph, spec.channels))(image)
        error = float((found - expected).norm() / expected.norm())
    except Exception as failure:  # The exporter and the runtime raise errors of many kinds.
        way, remedy = ("as int8", "precision float32") if int8 else ("on ONNX Runtime", "backend torch")
        raise DeviceError(f"This backbone cannot run {way}: {one_line(failure)}. Choose the {remedy}.") from failure
    if not int8 and not error <= _ROUNDING:
        raise DeviceError(f"ONNX Runtime changes the backbone's features by {error:.1%}. Choose the backend torch.")
    if not error <= _MOST_ERROR:
        raise DeviceError(
            f"8-bit weights change this backbone's features by {error:.0%}. Choose the precision float32."
        )
    return graph


class _Sessions(nn.Module):
    """A session is made for each input size, which lets the runtime work out the position embeddings once."""

    def __init__(
        self, graph: Callable[[], bytes], channels: list[int], providers: Providers | None = None, kept: int = 1
    ) -> None:
        super().__init__()
        self.channels = channels
        self._session = functools.lru_cache(kept)(
            lambda height, width: new_session(graph(), providers, {"height": height, "width": width})
        )

    def forward(self, pixels: Tensor) -> FeatureMaps:
        return FeatureMaps(list(self._session(*pixels.shape[-2:])({"pixels": pixels}).values()))


class _Traced(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Layers of one size are stacked here. After a step in torch, its idle threads would hold up the next graph."""
        maps = tuple(self.network(pixels).feature_maps)
        return (torch.cat(maps, dim=1),) if len({tuple(map(int, layer.shape[2:])) for layer in maps}) == 1 else maps


def _export(network: nn.Module, example: Tensor, *, int8: bool) -> bytes:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(prefix="bnn-int8-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain, small = Path(scratch, "plain.onnx"), Path(scratch, "int8.onnx")
        axes = {"pixels": {2: "height", 3: "width"}}
        write_onnx(_Traced(network).eval(), (example,), plain, input_names=["pixels"], dynamic_axes=axes)
        if not int8:
            return plain.read_bytes()
        graph = onnx.load(plain).graph
        weights = {tensor.name for tensor in graph.initializer}
        products = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
        del graph
        logging.disable(logging.WARNING)  # Its advice to preprocess, which gains nothing here, goes to the root logger.
        try:
            # Without the reduced range, sums saturate on processors that lack VNNI.
            quantize_dynamic(
                plain,
                small,
                ["MatMul"],
                per_channel=True,
                reduce_range=True,
                nodes_to_exclude=products[:_EXACT_PRODUCTS],
            )
        finally:
            logging.disable(logging.NOTSET)
        return small.read_bytes()
