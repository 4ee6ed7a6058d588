"""Whether mining finds failures: the true error of frames mined from clean and shifted CamVid, against random ones."""

import argparse
import csv
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import PIL.Image

from bnn_perception import Perception
from bnn_perception.datasets.description import Contents
from bnn_perception.evaluation.mining.run import mine
from bnn_perception.evaluation.shifts import KINDS, SEVERITIES, shifted
from bnn_perception.inference.parameters import LoopParameters

VOID = 11


def write_footage(sources, folder, frames, random):
    """Half of the frames are clean. The rest are shared among the shifts, each at a random severity."""
    for kind in ("clean", *KINDS):
        (folder / kind).mkdir()
        count = frames // 2 if kind == "clean" else frames // 2 // len(KINDS)
        for number in sorted(random.permutation(len(sources))[:count].tolist()):
            rgb = np.asarray(PIL.Image.open(sources[number]).convert("RGB"))
            if kind != "clean":
                rgb = shifted(rgb, kind, int(random.choice(SEVERITIES)), frame=number)
            PIL.Image.fromarray(rgb).save(folder / kind / f"{sources[number].stem}.png", compress_level=1)
    return sorted(folder.glob("*/*.png"))


def true_error(mask, labels):
    truth = np.asarray(PIL.Image.open(labels))
    return (np.asarray(mask) != truth)[truth != VOID].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", required=True, help="a bundle whose first classes are CamVid's eleven")
    parser.add_argument("--split", default="test")
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--count", type=int, default=50)
    arguments = parser.parse_args()
    random, labels = np.random.default_rng(0), arguments.data / f"camvid/{arguments.split}annot"
    with tempfile.TemporaryDirectory() as scratch:
        sources, out = sorted((arguments.data / "camvid" / arguments.split).iterdir()), Path(scratch, "mined")
        footage = write_footage(sources, Path(scratch), arguments.frames, random)
        inputs = sorted({path.parent for path in footage})
        mine(inputs, Contents(), LoopParameters(model=arguments.model), out, count=arguments.count)
        rows = list(csv.DictReader((out / "picked.csv").read_text().splitlines()))
        masks = (PIL.Image.open(out / "model_labelled" / Path(row["image"]).name) for row in rows)
        mined = [true_error(mask, labels / row["file"]) for mask, row in zip(masks, rows, strict=True)]
        perception, by_chance = Perception.load(arguments.model), []
        for path in random.permutation(footage)[: arguments.count]:
            mask = perception(np.asarray(PIL.Image.open(path))).segmentation.labels
            by_chance.append(true_error(mask, labels / path.name))
    for name, errors in (("mined", mined), ("random", by_chance)):
        deviation = np.std(errors, ddof=1) / len(errors) ** 0.5
        print(f"{len(errors)} {name} of {len(footage)}: {np.mean(errors):.1%} wrong, standard error {deviation:.1%}")
    print(f"The ratio is {np.mean(mined) / np.mean(by_chance):.2f}.")
    print("Mined from", dict(Counter(Path(row["input"]).name for row in rows)))


if __name__ == "__main__":
    main()
