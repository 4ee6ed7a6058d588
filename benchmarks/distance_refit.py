"""Why `bnn calibrate` leaves the distance term alone: its effect on Indian roads, as it is and refitted to them."""

import argparse
from pathlib import Path

import numpy as np
import torch

from bnn_perception import Perception
from bnn_perception.ood.fitting import fit_centres
from bnn_perception.sources.folder import read_image
from second_opinion import judged, labelled


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="road-fast")
    arguments = parser.parse_args()
    perception = Perception.load(arguments.model, device="cpu", backend="torch")  # It reads the centres anew.
    _, idd = labelled(arguments.data, perception.manifest.classes)

    def report(name):
        pairs = zip(idd.frames(), idd.truths, strict=True)
        rows = [judged(perception, frame.decode(), read(), idd.merged)[1] for frame, read in pairs]
        true, expected, _ = np.mean(rows, axis=0)
        print(f"{name}: true error {true:.1%}, expected {expected:.1%}")

    report("As it is")
    torch.manual_seed(0)
    pool = [perception.features(read_image(file)) for file in sorted((arguments.data / "idd/pool").iterdir())[::4]]
    centres = perception.model.bundle.segmentation.distance_term.centres
    centres.copy_(fit_centres(pool.__getitem__, len(pool), len(centres)))
    report("With the centres of idd/pool")


if __name__ == "__main__":
    main()
