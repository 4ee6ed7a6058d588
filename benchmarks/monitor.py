"""Adopt a public network from a bag of its answers on CamVid train, and score the monitor on other frames.

The bag and the bundle are kept in --out, and made only if they are not there.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
import yaml

sys.path.append(str(Path(__file__).parents[1] / "test"))

from bnn_perception import Perception
from bnn_perception.datasets.clips import labelled_clips
from bnn_perception.metrics.objects import ObjectCounts, count_objects
from bnn_perception.sources.folder import read_image
from bnn_perception.training.config import SegmentationConfig
from second_opinion import parser_of, score_masks, scored_frames
from support import bags
from support.commands import here
from theirs import CAMVID, NETWORKS, TOPIC, VEHICLES

MASKS = {"network": {"mask_topic": TOPIC}, "classes": CAMVID.split(), "drivable": ["road"]}
BOXES = {"network": {"detections_topic": TOPIC, "values": {"vehicle": VEHICLES}}, "classes": ["person", "vehicle"]}
OBJECTS = {"camvid": {"person": [9, 10], "vehicle": [8]}, "idd": {"person": [2], "vehicle": [3]}}


def record(path, data, network, make, every):
    """CamVid's frames are a second apart."""
    messages, times = [], []
    for number, file in list(enumerate(sorted((data / "camvid/train").iterdir())))[::every]:
        rgb, stamp = read_image(file), bags.START + number * 10**9
        messages += [("/image", bags.raw(rgb, stamp)), (TOPIC, make(network(rgb), stamp))]
        times += [stamp, stamp + 50_000_000]
    bags.write_bag(path, messages, times=times)


def score_boxes(perception, arguments, network):
    classes, sets = perception.manifest.classes, {}
    labels = {"otherwise": "background", "void": [11, 255]}
    entries = [
        {"path": f"{name}/test", "labels": labels | {"folder": f"{name}/testannot", "classes": values}}
        for name, values in OBJECTS.items()
    ]
    config = SegmentationConfig.model_validate({"train": entries, "classes": classes}, context={"data": arguments.data})
    for name, rgb, truth, _ in scored_frames(*labelled_clips(config.train, classes, None), arguments):
        p = perception(rgb, network(rgb))
        counts = count_objects(p, truth, [entry.name for entry in classes])
        sets.setdefault(name, []).append((*counts, p.detections.flagged))
    for name, rows in (sets | {"pooled": list(itertools.chain(*sets.values()))}).items():
        *sums, flagged = np.sum(rows, axis=0)
        total = ObjectCounts(*sums)
        print(
            f"{name}, {len(rows)} frames: it missed {total.missed} of {total.objects} objects; "
            f"{total.reported / max(total.missed, 1):.1%} of those were reported, with "
            f"{total.false_reports / len(rows):.3f} false reports a frame; {total.empty} of {total.doubted} doubted "
            f"boxes were empty; {flagged / len(rows):.1%} of the frames were flagged for missed objects"
        )


def main():
    parser = parser_of(__doc__)
    parser.add_argument("network", choices=NETWORKS)
    parser.add_argument("--out", type=Path, default=Path("out/monitor"))
    arguments = parser.parse_args()
    network, has_masks = NETWORKS[arguments.network](arguments.data), arguments.network == "espnet"
    (out := arguments.out / arguments.network).mkdir(parents=True, exist_ok=True)
    if not (out / "bag").exists():
        record(out / "bag", arguments.data, network, bags.mask if has_masks else bags.detections, arguments.every)
    if not (out / "bundle").exists():
        config = {"name": arguments.network, "familiar": ["bag"]} | (MASKS if has_masks else BOXES)
        (out / "adopt.yaml").write_text(yaml.safe_dump(config))
        here("adopt", out / "adopt.yaml", "--out", out / "bundle")
    (score_masks if has_masks else score_boxes)(Perception.load(out / "bundle"), arguments, network)


if __name__ == "__main__":
    main()
