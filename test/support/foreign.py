"""Networks as teams have them: one that tells the drawn scenes' classes by colour, in the forms that they come in."""

import cv2
import numpy as np
import torch
import yaml
from torch import nn
from torch.nn import functional

from bnn_perception import Network
from bnn_perception.model.sessions import write_onnx
from support.commands import here
from support.scenes import _PAINT, CLASSES, HEIGHT, WIDTH


class ByColour(nn.Module):
    """Its input is RGB from 0 to 1, and each logit is less the squared distance from a class's paint."""

    def __init__(self, before=lambda x: x, after=lambda x: x, rate=0.0, sharpness=60):
        super().__init__()
        paint = torch.tensor(_PAINT / 255).float()
        self.copies, self.classifier = nn.Conv2d(3, 48, 1, bias=False), nn.Conv2d(48, 3, 1)
        self.copies.weight.data = torch.eye(3).repeat(16, 1)[:, :, None, None]
        self.classifier.weight.data = (2 * sharpness * paint).repeat(1, 16)[:, :, None, None] / 16
        self.classifier.bias.data = -sharpness * paint.square().sum(dim=1)
        self.before, self.after, self.rate = before, after, rate

    def forward(self, pixels):
        hidden = functional.dropout(self.copies(self.before(pixels)), self.rate, self.training)
        return self.after(self.classifier(hidden))


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def driver(*numbers):
    """Its angle follows the first channel, in bytes. Each of `numbers` is a constant, or `None` for that angle."""

    def answer(pixels):
        angle = (pixels[:, :1, :, : pixels.shape[3] // 2].mean((2, 3)) / 100 - 1).tanh() / 10
        return torch.cat([angle if number is None else angle * 0 + number for number in numbers], dim=1)

    return Lambda(answer)


def save_onnx(path, module, example=None, outputs=("logits",), **options):
    example = torch.zeros(1, 3, HEIGHT, WIDTH) if example is None else example
    write_onnx(module, (example,), path, output_names=list(outputs), **options)
    return {"onnx": str(path)}


def adopted(folder, tiny_data, network, **keys):
    """Adopt it on the drawn scenes, and give the bundle's folder."""
    data, training = tiny_data
    small = training["trunk"] | {"pixels": HEIGHT * WIDTH // 4}
    config = {"name": "theirs", "network": network, "classes": CLASSES, "trunk": small}
    config |= {"familiar": ["train"], "frames": 30} | keys
    (folder / "adopt.yaml").write_text(yaml.safe_dump({key: v for key, v in config.items() if v is not None}))
    out = folder / f"bundle{len(list(folder.glob('bundle*')))}"
    assert here("adopt", folder / "adopt.yaml", "--data", data, "--cache", data / "cache", "--out", out) == 0
    return out


def _normalised_bgr(rgb):
    bgr = cv2.resize(rgb[:, :, ::-1], (64, 48), interpolation=cv2.INTER_AREA).astype(np.float32)
    return torch.from_numpy((bgr - 127.5) / 64).permute(2, 0, 1)[None]


def _network(module, preprocess=_normalised_bgr):
    module.before = lambda x: (x.flip(1) * 64 + 127.5) / 255
    return Network(module=module, task="segmentation", preprocess=preprocess, classes=CLASSES, licence="Ours.")


def with_dropout():
    return _network(ByColour(rate=0.1))


def cropping():
    return _network(ByColour(), lambda rgb: _normalised_bgr(rgb[len(rgb) // 2 :]))


def branching():
    return _network(ByColour(after=lambda x: x * float(x.mean())))


def bare():
    return ByColour(after=lambda x: {"aux": functional.dropout(x), "out": x})
