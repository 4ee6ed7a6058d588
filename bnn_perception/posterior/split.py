"""Cutting a module in two: the steps that no randomness reaches, and the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

Sampler = Callable[[Sequence[Tensor], int], list[Any]]
"""From a module's tensor arguments and a count to that many of its outputs."""


def split(module: nn.Module, example: Sequence[Tensor], gpus: Sequence[int]) -> Sampler:
    """`module` takes one list of tensors. A step is random if running it on `example` draws random numbers."""
    traced = _trace(module)
    (watcher := _Watcher(traced, gpus)).run(copies(example))
    arguments, *steps, output = traced.graph.nodes
    sampled = set(watcher.random)
    for step in steps:
        if sampled.intersection(step.all_input_nodes):
            sampled.add(step)
    # Weights are looked up by both parts, and not handed from one to the other.
    once = [step for step in steps if step not in sampled]
    each = [step for step in steps if step in sampled or step.op == "get_attr"]
    needed = dict.fromkeys(source for step in (*each, output) for source in step.all_input_nodes)
    handed = [source for source in needed if source not in sampled and source.op != "get_attr"]
    shared, rest = _part(traced, [arguments], once, handed), _part(traced, handed, each, output.args[0])

    def sample(tensors: Sequence[Tensor], samples: int) -> list[Any]:
        values = shared(copies(tensors))
        return [rest(*copies(values)) for _ in range(samples)]

    return sample


def copies(values: Any) -> Any:
    """Return copies, for code that may change its arguments in place."""
    return [_copy(value) for value in values]


def random_state(gpus: Sequence[int]) -> list[bytes]:
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus))]


def _copy(value: Any) -> Any:
    return value if isinstance(value, torch.Size) else pytree.tree_map_only(Tensor, torch.clone, value)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        """A module with hooks is kept whole, so that they still fire, and see tensors."""
        return bool(module._forward_hooks or module._forward_pre_hooks) or super().is_leaf_module(module, name)


def _trace(module: nn.Module) -> fx.GraphModule:
    attributes = [(layer, dict(vars(layer))) for layer in module.modules()]
    try:
        return fx.GraphModule(module, _Tracer().trace(module))
    finally:
        for layer, saved in attributes:  # Its `forward` may have stored the tracer's stand-ins.
            vars(layer).clear()
            vars(layer).update(saved)


class _Watcher(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, gpus: Sequence[int]) -> None:
        super().__init__(module)
        self.random: list[fx.Node] = []
        self._gpus = gpus

    def run_node(self, node: fx.Node) -> Any:
        before, value = random_state(self._gpus), super().run_node(node)
        if random_state(self._gpus) != before:
            self.random.append(node)
        return value


def _part(whole: fx.GraphModule, inputs: Sequence[fx.Node], steps: Sequence[fx.Node], outputs: Any) -> nn.Module:
    graph = fx.Graph()
    copied = {node: graph.placeholder(f"input_{number}") for number, node in enumerate(inputs)}
    for step in steps:
        copied[step] = graph.node_copy(step, copied.__getitem__)
    graph.output(fx.node.map_arg(outputs, copied.__getitem__))
    return fx.GraphModule(whole, graph)
