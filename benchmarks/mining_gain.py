"""Whether mined frames teach more than random ones: `road` is fine-tuned on idd/pool, and scored on idd/test.

The bundles that it trains are thrown away, since IDD is for research only.
"""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path

import numpy as np

from bnn_perception.datasets.clips import labelled_clips
from bnn_perception.datasets.description import Contents
from bnn_perception.evaluation.mining.run import mine
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.model.bundle import load_bundle
from bnn_perception.schema import load_yaml
from bnn_perception.training.config import SegmentationConfig, TrainingConfig
from bnn_perception.training.features import FeatureCache, default_cache, measured_backbone
from bnn_perception.training.train import labelled_scores, train_bundle

CLASSES = load_yaml(Path(__file__).parents[1] / "config/suites/idd.yaml", 1 << 16)["inputs"][0]["labels"]["classes"]
NEW = {"images": "idd/test", "labels": "idd/testannot", "classes": CLASSES}
OLD = {"path": "camvid/test", "labels": {"folder": "camvid/testannot", "void": [11]}}


def scores(bundle, data, cache):
    classes = bundle.manifest.segmentation.classes
    tests = SegmentationConfig.model_validate({"train": [NEW, OLD], "classes": classes}, context={"data": data}).train
    names = [entry.name for entry in classes]
    new, old = (labelled_scores(bundle, labelled_clips([test], classes, None), names, cache) for test in tests)
    return [100 * value for value in (new["miou"], old["miou"], old["flagged"], new["flagged"])]


def fine_tuned(names, seed, data, folder):
    (folder / "images").mkdir()
    for name in names:
        (folder / "images" / name).symlink_to(data / "idd/pool" / name)
    entry = {"images": folder / "images", "labels": "idd/poolannot", "classes": CLASSES, "rate": 0.1}
    fields = {"name": "fine-tuned", "start_from": "road", "seed": seed, "segmentation": {"train": [entry]}}
    train_bundle(TrainingConfig.model_validate(fields, context={"data": data}), folder / "bundle")
    return load_bundle(folder / "bundle")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("out/mining"), help="for the mined frames")
    arguments = parser.parse_args()
    data, count, road = arguments.data.resolve(), arguments.count, load_bundle("road")
    if not (arguments.out / "picked.csv").exists():
        mine([data / "idd/pool"], Contents(), LoopParameters(), arguments.out, count=count)
    mined = [row["file"] for row in csv.DictReader((arguments.out / "picked.csv").read_text().splitlines())]
    pool, cache = (
        sorted(path.name for path in (data / "idd/pool").iterdir()),
        FeatureCache(*measured_backbone(road), default_cache()),
    )
    print("IDD mIoU, CamVid mIoU, CamVid flagged and IDD flagged, in per cent")
    print("road", np.round(scores(road, data, cache), 1), flush=True)
    results = {}
    for seed in range(arguments.seeds):
        shuffled = np.random.default_rng(seed).permutation(pool).tolist()
        choices = {
            f"{count} mined": mined,
            f"{count} random": shuffled[:count],
            f"{2 * count} random": shuffled[: 2 * count],
        }
        for label, names in choices.items():
            with tempfile.TemporaryDirectory() as scratch:
                results.setdefault(label, []).append(scores(fine_tuned(names, seed, data, Path(scratch)), data, cache))
            print(f"{label}, seed {seed}", np.round(results[label][-1], 1), flush=True)
    for label, runs in results.items():
        print(
            label,
            *(f"{statistics.mean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in zip(*runs, strict=True)),
        )


if __name__ == "__main__":
    main()
