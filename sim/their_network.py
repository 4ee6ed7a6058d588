"""The demo's stand-in for a team's own node: a small network that has learned highways by day, and nothing else.

`python -m sim.their_network OUT` trains it, and records its masks on the drives OUT/familiar/* and OUT/drive.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from bnn_perception.progress import track
from sim.bag import write_drive
from sim.bridge import Simulator
from sim.protocol import CLASSES, Observation, Shift
from sim.record import drive

_SEEDS, _DEMO_SEED = range(400, 412), 1000
_DEMO = (Shift("highway"), 3.0), (Shift("obstacle"), 3.0), (Shift("night", 0.7), 3.0)
_STEPS, _BATCH, _WIDTH = 500, 4, 16


def _pixels(frames: Sequence[NDArray[np.uint8]]) -> Tensor:
    return functional.avg_pool2d(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 64 - 2, 4)


def trained(observations: Sequence[Observation]) -> Callable[[NDArray[np.uint8]], NDArray[np.uint8]]:
    """Give a function from a frame to its mask, which has half the frame's size."""
    torch.manual_seed(0)
    layers: list[nn.Module] = [nn.Conv2d(3, _WIDTH, 3, padding=1), nn.ReLU()]
    for dilation in (2, 4, 8):
        layers += [nn.Conv2d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation), nn.ReLU()]
    module = nn.Sequential(*layers, nn.Conv2d(_WIDTH, CLASSES.index("obstacle"), 1), nn.Upsample(None, 2, "bilinear"))
    optimiser = torch.optim.Adam(module.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, _STEPS)
    for _ in track(range(_STEPS), "training", unit="step"):
        batch = [observations[index] for index in torch.randint(len(observations), (_BATCH,)).tolist()]
        labels = torch.from_numpy(np.stack([each.labels[::2, ::2] for each in batch])).long()
        optimiser.zero_grad()
        functional.cross_entropy(module(_pixels([each.rgb for each in batch])), labels).backward()
        optimiser.step()
        schedule.step()
    module.requires_grad_(False)
    return lambda rgb: module(_pixels([rgb]))[0].max(dim=0).indices.byte().numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out, highway = parser.parse_args().out, [(Shift("highway"), 4.0)]
    with Simulator() as simulator:
        familiar = {seed: list(drive(simulator, seed, highway, off_centre=seed % 2 == 1)) for seed in _SEEDS}
        demo = list(drive(simulator, _DEMO_SEED, _DEMO, off_centre=False))
    network = trained([each for observations in familiar.values() for each in observations])
    for seed, observations in familiar.items():
        write_drive(out / "familiar" / str(seed), observations, network)
    write_drive(out / "drive", demo, network)


if __name__ == "__main__":
    main()
