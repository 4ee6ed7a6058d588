"""How well an adopted bundle says when and where its network is wrong, pooled over CamVid test, its shifts and IDD.

The network must have CamVid's classes, or two of which one is `road`.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np

from bnn_perception import Perception
from bnn_perception.datasets.clips import labelled_clips
from bnn_perception.datasets.labels import VOID
from bnn_perception.evaluation.shifts import KINDS, SEVERITIES, shifted
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.segmentation import (
    ScoredFrame,
    merged_probabilities,
    pixel_scores,
    published_labels,
)
from bnn_perception.schema import load_yaml
from bnn_perception.training.config import SegmentationConfig

IDD = load_yaml(Path(__file__).parents[1] / "config/suites/idd.yaml", 1 << 16)["inputs"][0]["labels"]["classes"]


def labelled(data, classes):
    """Give the clips of CamVid test and of IDD test."""
    camvid, idd = {"folder": "camvid/testannot", "void": [11]}, {"folder": "idd/testannot", "classes": IDD}
    if len(classes) == 2:
        other = next(entry.name for entry in classes if entry.name != "road")
        camvid |= {"classes": {"road": [3]}, "otherwise": other}
        idd |= {"classes": {"road": [0]}, "otherwise": other}
    entries = [{"path": "camvid/test", "labels": camvid}, {"path": "idd/test", "labels": idd}]
    config = SegmentationConfig.model_validate({"train": entries, "classes": classes}, context={"data": data})
    return labelled_clips(config.train, classes, None)


def judged(perception, rgb, labels, merging, answer=None):
    """Give the frame's accumulator, and its true error, expected error and flag."""
    p = perception(rgb, answer)
    mask, known = published_labels(p.segmentation.labels, labels.shape, merging), labels != VOID
    maps = {name: getattr(p.segmentation, name) for name in ("error_probability", "mutual_information")}
    accumulator = ScoredFrame.of(
        merged_probabilities(p.segmentation.probabilities, merging), labels, maps, mask
    ).accumulator
    return accumulator, ((mask != labels)[known].mean(), p.risk.expected_error, p.risk.flagged)


def report(name, frames, names, clean_error):
    scores = pixel_scores(merged(accumulator for accumulator, _ in frames), names)
    true, expected, flagged = np.array([row for _, row in frames], float).T
    figures = {
        "true error": true.mean(),
        "expected": expected.mean(),
        "Pearson": np.corrcoef(true, expected)[0, 1],
        "mean gap": np.abs(true - expected).mean(),
        "AUROC of error_probability": scores["errors.error_probability.auroc"],
        "of mutual information": scores["errors.mutual_information.auroc"],
        "ECE": scores["ece"],
        "IoU of road": scores["iou.road"],
    }
    for text, chosen in (("from twice", true >= 2 * clean_error), ("under 1.3 times", true < 1.3 * clean_error)):
        if chosen.any():
            figures[f"flagged of {chosen.sum()} with {text} the clean error"] = flagged[chosen].mean()
    print(f"{name}, {len(frames)} frames:", "; ".join(f"{key} {value:.3f}" for key, value in figures.items()))


def scored_frames(camvid, idd, arguments):
    """Give the name of each frame's set, the frame, its labels and which classes those join."""
    pairs, generator = list(zip(camvid.frames(), camvid.truths, strict=True)), np.random.default_rng(0)
    for frame, read in pairs[:: arguments.every]:
        yield "CamVid", frame.decode(), read(), ()
    for kind, severity in itertools.product(KINDS, SEVERITIES):
        for number in generator.choice(len(pairs), arguments.shifted, replace=False).tolist():
            frame, read = pairs[number]
            yield "shifted", shifted(frame.decode(), kind, severity, frame=number), read(), ()
    for frame, read in itertools.islice(zip(idd.frames(), idd.truths, strict=True), 0, None, arguments.every):
        yield "IDD", frame.decode(), read(), idd.merged


def score_masks(perception, arguments, network=lambda rgb: None):
    """`network` answers each frame, for a bundle that listens."""
    classes, sets = perception.manifest.classes, {}
    for name, rgb, labels, merging in scored_frames(*labelled(arguments.data, classes), arguments):
        sets.setdefault(name, []).append(judged(perception, rgb, labels, merging, network(rgb)))
    clean_error = np.mean([row[0] for _, row in sets["CamVid"]])
    for name, frames in (sets | {"pooled": list(itertools.chain(*sets.values()))}).items():
        report(name, frames, [entry.name for entry in classes], clean_error)


def parser_of(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shifted", type=int, default=10, help="frames for each kind and severity of shift")
    parser.add_argument("--every", type=int, default=1, help="of the clean frames")
    return parser


def main():
    parser = parser_of(__doc__)
    parser.add_argument("bundle")
    arguments = parser.parse_args()
    score_masks(Perception.load(arguments.bundle), arguments)


if __name__ == "__main__":
    main()
