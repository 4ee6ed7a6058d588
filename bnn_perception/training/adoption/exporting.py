"""A torch module as an ONNX graph, in which the mask of each dropout layer is an input."""

import io
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from bnn_perception.errors import ConfigError, one_line
from bnn_perception.model.adopted_manifest import DropoutSite
from bnn_perception.model.onnx_export import write_onnx
from bnn_perception.model.onnx_network import OnnxNetwork
from bnn_perception.model.runtime import OPSET
from bnn_perception.posterior.outputs import chosen_output
from bnn_perception.posterior.switching import STOCHASTIC_DEPTH, ordinary_pass, sampling, unsampled_layers
from bnn_perception.training.adoption.graph import random_operators, split_at_dropout
from bnn_perception.training.adoption.imported import unreached
from bnn_perception.training.adoption.outputs import check_class_count

OUTPUT = "output"
_BY_ELEMENT = (functional.dropout, torch.dropout, torch.dropout_)
_BY_CHANNEL = (functional.dropout1d, functional.dropout2d, functional.dropout3d, torch.feature_dropout)
_TOLERANCE = 1e-3
Masking = Callable[[Tensor, tuple[int, ...], float], Tensor]
"""From a tensor, the shape of its mask and the rate to the masked tensor."""


class _Masks(TorchFunctionMode):
    def __init__(self, masking: Masking) -> None:
        super().__init__()
        self._masking = masking

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _BY_ELEMENT or func in _BY_CHANNEL:
            values, rate = args[0], args[1] if len(args) > 1 else kwargs.get("p", 0.5)
            shape = (*values.shape[:2], *[1] * (values.ndim - 2)) if func in _BY_CHANNEL else tuple(values.shape)
            return self._masking(values, shape, rate) if 0 < rate < 1 else values
        return func(*args, **kwargs)


class _Masked(nn.Module):
    """This is the module in evaluation mode, with each dropout and stochastic depth as a product with a given mask."""

    def __init__(self, module: nn.Module, output: str | int) -> None:
        super().__init__()
        self.module, self._output = module, output
        self.sites: list[DropoutSite] = []

    def forward(self, pixels: Tensor, *masks: Tensor) -> Tensor:
        """Without masks, it lists the `sites` that need one."""
        remaining = iter(masks)

        def masking(values: Tensor, shape: tuple[int, ...], rate: float) -> Tensor:
            if masks:
                return values * next(remaining)
            self.sites.append(DropoutSite(name=f"mask_{len(self.sites)}", shape=list(shape), rate=rate))
            return values

        def drop_path(layer: nn.Module, _: object, values: Tensor) -> Tensor:
            rate = getattr(layer, "drop_prob", None) or getattr(layer, "p", 0)
            return masking(values, (1,) * values.ndim, rate) if 0 < rate < 1 else values

        with ExitStack() as stack:
            stack.enter_context(sampling(self.module, dropout=False))
            stack.enter_context(_Masks(masking))
            for layer in self.module.modules():
                if STOCHASTIC_DEPTH.search(type(layer).__name__):
                    stack.enter_context(layer.register_forward_hook(drop_path))
            return chosen_output(self.module(pixels), self._output)


class _Plain(_Masked):
    def forward(self, pixels: Tensor, *masks: Tensor) -> Tensor:
        return chosen_output(ordinary_pass(self.module, pixels), self._output)


def export_module(
    module: nn.Module, output: str | int, examples: list[Tensor], *, sample: bool, otherwise: str
) -> tuple[dict[str, bytes], list[DropoutSite], list[str]]:
    """Give the graphs, their dropout and any notes. `otherwise` says what still works if it cannot be exported.

    It is traced on the first example, and must then give the module's own answer on all of them.
    """
    wrapped = (_Masked if sample else _Plain)(module.cpu(), output).eval()
    try:
        with torch.no_grad():
            check_class_count(wrapped(examples[0].clone()).shape)
            expected = [chosen_output(ordinary_pass(module, example.clone()), output) for example in examples]
    except ConfigError:
        raise
    except Exception as error:  # It is the user's code.
        shape = list(examples[0].shape)
        raise ConfigError(f"The network fails on an input of {shape}: {one_line(error)}. Check `input`.") from error
    sites, file = list(wrapped.sites), io.BytesIO()
    try:
        write_onnx(
            wrapped,
            (examples[0].clone(), *(torch.ones(site.shape) for site in sites)),
            file,
            input_names=["image", *(site.name for site in sites)],
            output_names=[OUTPUT],
            opset_version=OPSET,
        )
        model = onnx.load_from_string(file.getvalue())
        if operators := random_operators(model, OUTPUT):
            raise ValueError(f"it draws random numbers in evaluation mode ({', '.join(operators)})")
        graphs, reaching = split_at_dropout(model, OUTPUT, sites, {"image": examples[0].numpy()})
        network = OnnxNetwork(graphs, reaching)
        for example, wanted in zip(examples, expected, strict=True):
            if not (next(network(example)) - wanted).abs().max() <= _TOLERANCE * wanted.abs().max() + 1e-6:
                raise ValueError("the exported graph gives other answers, as when the code branches on a pixel's value")
    except Exception as error:  # The exporter and the runtime raise errors of many kinds.
        name = type(module).__name__
        raise ConfigError(f"{name} cannot be exported to ONNX: {one_line(error)}. {otherwise}") from error
    notes = [unreached("the chosen output")] if sites and not reaching else []
    if sample and (missed := _left_out(module, examples[0])):
        more = f" and {len(missed) - 3} more" if len(missed) > 3 else ""
        notes.append(f"These layers are random in training, but are not sampled: {', '.join(missed[:3])}{more}.")
    return graphs, reaching, notes


def _left_out(module: nn.Module, example: Tensor) -> list[str]:
    """Attention's dropout is inside one fused call, or behind `if self.training`, so it takes no mask."""

    def run(trial: nn.Module) -> None:
        for layer in trial.modules():
            layer.training = layer.training and not STOCHASTIC_DEPTH.search(type(layer).__name__)
        with _Masks(lambda values, *_: values):
            trial(example.clone())

    return unsampled_layers(module, run, sampled=False)
