"""Writing a torch module as ONNX, in the same way with every torch that the package supports."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode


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
