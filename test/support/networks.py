"""Random networks and inputs. It imports only what inference does, so that the GPU tests can use it."""

import torch
import transformers


def save_trunk(folder, **shape):
    torch.manual_seed(0)
    transformers.Dinov2Model(transformers.Dinov2Config(**shape)).save_pretrained(folder)
    return folder


def reduction_cases():
    """(logits, detail) pairs: odd sizes, one sample, one cell, both precisions, two frames, and the largest halves."""
    torch.manual_seed(0)
    cases = []
    for samples, classes, rows, columns, dtype in [
        (32, 11, 3, 5, torch.float16),
        (1, 2, 1, 1, torch.float32),
        (5, 16, 2, 7, torch.float32),
        (3, 19, 4, 1, torch.float16),
    ]:
        logits, detail = 4 * torch.randn(samples, classes, rows, columns), torch.randn(classes, 4 * rows, 4 * columns)
        cases.append((logits.to(dtype)[None], detail.to(dtype)[None]))
    extreme = 60000 * torch.randn(4, 3, 1, 1).sign().expand(4, 3, 2, 2).half()
    return [
        *cases,
        (torch.randn(2, 3, 4, 2, 3), torch.randn(2, 4, 8, 12)),
        (extreme[None], torch.zeros(1, 3, 8, 8).half()),
    ]
