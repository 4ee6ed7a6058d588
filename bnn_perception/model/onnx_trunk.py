"""The trunk alone on ONNX Runtime: in float32, or with 8-bit weights for the precision `int8`."""

import functools
import logging
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bnn_perception.errors import DeviceError, one_line
from bnn_perception.model.conversions import conversion_key, converted
from bnn_perception.model.manifest import TrunkSpec
from bnn_perception.model.mobile import FeatureMaps
from bnn_perception.model.onnx_export import write_onnx
from bnn_perception.model.runtime import new_session, onnx_runtime
from bnn_perception.model.trunk import Trunk
from bnn_perception.tasks.images import blotches

_EXACT_PRODUCTS = 6
"""The first block of a transformer stays in float32: it alone would cause as much error as all the others."""
_MOST_ERROR = 0.3
_ROUNDING = 1e-3
_SIZES_KEPT = 2


def on_onnx_runtime(trunk: Trunk, spec: TrunkSpec, *, int8: bool) -> Trunk:
    """Swap its backbone, in place. It is checked at another size than it was traced at."""
    onnx_runtime()
    image = blotches(9 * trunk.stride, 13 * trunk.stride)
    expected = trunk(image)
    try:
        example = torch.zeros(1, 3, 4 * trunk.stride, 6 * trunk.stride)
        key = conversion_key("int8" if int8 else "float32", spec.sha256, spec.layers, trunk.stride)
        trunk.backbone = _Backbone(converted(key, lambda: _export(trunk.backbone, example, int8=int8)))
        error = float((trunk(image) - expected).norm() / expected.norm())
    except Exception as failure:  # The exporter and the runtime raise errors of many kinds.
        if not int8:
            raise DeviceError(f"The trunk cannot run on ONNX Runtime: {one_line(failure)}") from failure
        raise DeviceError(
            f"This trunk cannot run as int8: {one_line(failure)}. Choose the precision float32."
        ) from failure
    if not int8 and not error <= _ROUNDING:
        raise DeviceError(f"ONNX Runtime changes the trunk's features by {error:.1%}")
    if not error <= _MOST_ERROR:
        raise DeviceError(f"8-bit weights change this trunk's features by {error:.0%}. Choose the precision float32.")
    return trunk


class _Backbone(nn.Module):
    """A session is made for each input size, which lets the runtime work out the position embeddings once."""

    def __init__(self, model: bytes) -> None:
        super().__init__()
        self._session = functools.lru_cache(_SIZES_KEPT)(functools.partial(_session, model))

    def forward(self, pixels: Tensor) -> FeatureMaps:
        maps = self._session(*pixels.shape[-2:]).run(None, {"pixels": pixels.contiguous().numpy()})
        return FeatureMaps([torch.from_numpy(layer) for layer in maps])


class _Traced(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.backbone(pixels).feature_maps)


def _export(backbone: nn.Module, example: Tensor, *, int8: bool) -> bytes:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(prefix="bnn-int8-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        plain, small = Path(scratch, "plain.onnx"), Path(scratch, "int8.onnx")
        axes = {"pixels": {2: "height", 3: "width"}}
        write_onnx(_Traced(backbone).eval(), (example,), plain, input_names=["pixels"], dynamic_axes=axes)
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


def _session(model: bytes, height: int, width: int) -> Any:
    return new_session(model, sizes={"height": height, "width": width})
