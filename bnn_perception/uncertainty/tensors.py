"""Named tensors, and the few operations on them that must work in eager torch, a CUDA graph and ONNX alike."""

import functools

import torch
from torch import Tensor

Tensors = dict[str, Tensor]
"""Each has the batch as its first axis."""


@functools.cache
def constant(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Give these numbers on the device. They are copied there once, since a CUDA graph can hold no such copy."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def frame_mean(values: Tensor, counted: Tensor) -> Tensor:
    """Average `batch x ...` values over the pixels at which `counted` is 1. With none, it is 0."""
    return (values * counted).flatten(1).sum(dim=1) / counted.flatten(1).sum(dim=1).clamp_min(1)
