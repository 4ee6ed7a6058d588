"""PilotNet (Bojarski and others, End to End Learning for Self-Driving Cars, 2016), with dropout as functional calls.

bnn replay DRIVE --model bnn_perception.examples.pilotnet:binned --out out/pilotnet
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.examples import to_batch
from bnn_perception.model.network import Network

BINS = np.linspace(-10, 10, 41).tolist()
"""Degrees at the front wheels."""


class PilotNet(nn.Module):
    def __init__(self, outputs: int, rate: float = 0.2) -> None:
        super().__init__()
        self.rate = rate
        shapes = [(3, 24, 5, 2), (24, 36, 5, 2), (36, 48, 5, 2), (48, 64, 3, 1), (64, 64, 3, 1)]
        self.features = nn.Sequential(*(layer for shape in shapes for layer in (nn.Conv2d(*shape), nn.ELU())))
        self.dense = nn.ModuleList([nn.Linear(64 * 18, 100), nn.Linear(100, 50), nn.Linear(50, 10)])
        self.output = nn.Linear(10, outputs)

    def forward(self, images: Tensor) -> Tensor:
        """`batch x 3 x 66 x 200` to `batch x outputs`."""
        hidden = self.features(images).flatten(1)
        for layer in self.dense:
            hidden = functional.elu(layer(functional.dropout(hidden, self.rate, self.training)))
        return self.output(hidden)


def preprocess(rgb: NDArray[np.uint8]) -> Tensor:
    """Return the lower three fifths of the frame, in YUV."""
    return to_batch(cv2.cvtColor(rgb[2 * len(rgb) // 5 :], cv2.COLOR_RGB2YUV).astype(np.uint8), 66, 200)


def regression() -> Network:
    """It gives an angle and the logarithm of its noise variance."""
    module = _untrained(outputs=2)
    return Network(module=module, task="steering", preprocess=preprocess, unit="degrees", name="untrained PilotNet")


def binned() -> Network:
    """It gives a logit for each angle, so it also has an entropy, a mutual information and a variation ratio."""
    module, name = _untrained(outputs=len(BINS)), "untrained PilotNet, binned"
    return Network(module=module, task="steering", preprocess=preprocess, unit="degrees", bins=BINS, name=name)


def _untrained(outputs: int) -> PilotNet:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return PilotNet(outputs)  # Your own factory would load its weights here.
