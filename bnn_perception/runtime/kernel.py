"""One Triton kernel that interpolates every sample's logits and reduces them, so they never exist at map size.

It computes what `reduce_with_torch` does. Inputs may be float16; every sum is float32.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from bnn_perception.heads.segmentation import MAP_SCALE
from bnn_perception.uncertainty.classification import ClassMeasures

_TILE = 1024
"""Pixels times classes that one program holds."""


@triton.jit(do_not_specialize=["samples", "rows", "columns"])  # type: ignore[untyped-decorator]
def reduce_kernel(
    logits: tl.tensor,
    detail: tl.tensor,
    out: tl.tensor,
    samples: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    classes: tl.constexpr,
    padded_classes: tl.constexpr,
    scale: tl.constexpr,
    block: tl.constexpr,
) -> None:
    width = columns * scale
    pixels = rows * scale * width
    pixel = tl.program_id(0) * block + tl.arange(0, block)
    label = tl.arange(0, padded_classes)[:, None]
    inside = pixel < pixels
    real = (label < classes) & inside[None, :]

    # Bilinear weights as torch's align_corners=False has them.
    y = tl.maximum(((pixel // width).to(tl.float32) + 0.5) / scale - 0.5, 0.0)
    x = tl.maximum(((pixel % width).to(tl.float32) + 0.5) / scale - 0.5, 0.0)
    top = y.to(tl.int32)
    left = x.to(tl.int32)
    down = (y - top)[None, :]
    across = (x - left)[None, :]
    corner = label * rows * columns + (top * columns + left)[None, :]
    below = tl.where(top + 1 < rows, columns, 0)[None, :]
    beside = tl.where(left + 1 < columns, 1, 0)[None, :]
    sharpening = tl.load(detail + label * pixels + pixel[None, :], mask=real, other=0.0).to(tl.float32)

    share_sum = tl.zeros((padded_classes, block), tl.float32)
    votes = tl.zeros((padded_classes, block), tl.float32)
    entropy_sum = tl.zeros((block,), tl.float32)
    sample = samples * 0
    while sample < samples:
        source = logits + sample * classes * rows * columns + corner
        upper = tl.load(source, mask=real, other=0.0).to(tl.float32) * (1 - across)
        upper += tl.load(source + beside, mask=real, other=0.0).to(tl.float32) * across
        lower = tl.load(source + below, mask=real, other=0.0).to(tl.float32) * (1 - across)
        lower += tl.load(source + below + beside, mask=real, other=0.0).to(tl.float32) * across
        logit = tl.where(label < classes, upper * (1 - down) + lower * down + sharpening, -1e30)
        shifted = logit - tl.max(logit, axis=0)[None, :]
        weight = tl.exp(shifted)
        total = tl.sum(weight, axis=0)
        share = weight / total[None, :]
        share_sum += share
        votes += (shifted == 0).to(tl.float32)
        entropy_sum += tl.log(total) - tl.sum(share * shifted, axis=0)
        sample += 1

    mean = share_sum / samples
    entropy = tl.maximum(-tl.sum(mean * tl.log(tl.maximum(mean, 1e-30)), axis=0), 0.0)
    information = tl.minimum(tl.maximum(entropy - entropy_sum / samples, 0.0), entropy)
    tl.store(out + label * pixels + pixel[None, :], mean, mask=real)
    tl.store(out + classes * pixels + pixel, entropy, mask=inside)
    tl.store(out + (classes + 1) * pixels + pixel, information, mask=inside)
    tl.store(out + (classes + 2) * pixels + pixel, (samples - tl.max(votes, axis=0)) / samples, mask=inside)


def kernel_constants(classes: int, scale: int = MAP_SCALE) -> dict[str, int]:
    padded = triton.next_power_of_2(classes)
    return {"classes": classes, "padded_classes": padded, "scale": scale, "block": _TILE // padded}


def reduce_with_triton(logits: Tensor, detail: Tensor | None = None) -> ClassMeasures:
    """This is a `Reduction`. The kernel is launched once for each frame."""
    batch, samples, classes, rows, columns = logits.shape
    constants = kernel_constants(classes, 1 if detail is None else MAP_SCALE)
    detail = torch.zeros_like(logits[:, 0]) if detail is None else detail
    out = torch.empty(batch, classes + 3, *detail.shape[2:], dtype=torch.float32, device=logits.device)
    kernel = reduce_kernel[(triton.cdiv(out[0, 0].numel(), constants["block"]),)]
    for frame in range(batch):
        kernel(logits[frame].contiguous(), detail[frame].contiguous(), out[frame], samples, rows, columns, **constants)
    return ClassMeasures(out[:, :classes], *out[:, classes:].unbind(dim=1))
