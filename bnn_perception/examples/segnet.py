"""A small Bayesian SegNet (Kendall, Badrinarayanan and Cipolla, 2015), with dropout layers in its middle.

The pooling indices skip past the dropout. The encoder runs once, and only the middle and the decoder for each sample.
"""

import functools
import itertools

import torch
from torch import Tensor, nn

from bnn_perception.classes import SemanticClass
from bnn_perception.examples import to_batch
from bnn_perception.model.network import Network

CLASSES: list[str | SemanticClass] = [
    SemanticClass(name="road", colour=(128, 64, 128), drivable=True),
    "vehicle",
    "other",
]


class SegNet(nn.Module):
    def __init__(self, classes: int, rate: float = 0.5) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(_block(*pair) for pair in itertools.pairwise([3, 16, 32, 64]))
        self.middle = nn.Sequential(nn.Dropout(rate), _block(64, 64), nn.Dropout(rate))
        self.decoder = nn.ModuleList(_block(*pair) for pair in itertools.pairwise([64, 32, 16, 16]))
        self.classifier = nn.Conv2d(16, classes, 1)
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, hidden: Tensor) -> Tensor:
        """`batch x 3 x h x w` images, with sides that 8 divides, to `batch x classes x h x w` logits."""
        indices = []
        for block in self.encoder:
            hidden, where = self.pool(block(hidden))
            indices.append(where)
        hidden = self.middle(hidden)
        for block in self.decoder:
            hidden = block(self.unpool(hidden, indices.pop()))
        return self.classifier(hidden)


def network() -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        module = SegNet(len(CLASSES))  # Your own factory would load its weights here.
    preprocess = functools.partial(to_batch, height=96, width=128)
    return Network(module=module, task="segmentation", preprocess=preprocess, classes=CLASSES, name="untrained SegNet")


def _block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
