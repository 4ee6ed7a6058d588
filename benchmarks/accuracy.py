"""The figures in docs/model-card.md: `python benchmarks/accuracy.py DATA`. It runs the public API on every frame."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import scipy.stats
from sklearn.metrics import roc_auc_score

from bnn_perception import Perception
from bnn_perception.progress import track
from bnn_perception.sources.folder import IMAGE_SUFFIXES, list_files, read_image
from bnn_perception.sources.labels import VOID, read_labels
from bnn_perception.sources.steering_log import read_steering_log

CAMVID_VOID = 11
STEERING_RATIO = 14.8


def predictions(perception, folder):
    for path in track(list_files(folder, IMAGE_SUFFIXES), str(folder)):
        yield path, perception(read_image(path))


def camvid(perception, data):
    classes = perception.manifest.segmentation.classes
    count = len(classes)
    confusion, excess, flagged = np.zeros(count**2, np.int64), np.zeros(10), []
    for path, prediction in predictions(perception, data / "camvid/test"):
        palette = [entry.colour for entry in classes]
        truth = read_labels(data / f"camvid/testannot/{path.stem}.png", palette=palette, void=[CAMVID_VOID])
        known = truth != VOID
        labels = prediction.segmentation.labels[known]
        mean = cv2.resize(prediction.segmentation.probabilities.transpose(1, 2, 0), truth.shape[::-1])
        confidence = mean.max(axis=2)[known].astype(np.float64)
        confusion += np.bincount(truth[known].astype(int) * count + labels, minlength=count**2)
        bins = np.minimum(confidence * 10, 9).astype(int)
        excess += np.bincount(bins, confidence - (labels == truth[known]), minlength=10)
        flagged.append(prediction.ood.flagged)
    confusion = confusion.reshape(count, count)
    iou = 100 * confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal())
    print(f"CamVid test, {len(flagged)} frames")
    print(f"  mIoU {iou.mean():.1f}, pixel accuracy {confusion.trace() / confusion.sum():.1%}")
    print("  " + ", ".join(f"{entry.name} {value:.0f}" for entry, value in zip(classes, iou, strict=True)))
    print(f"  ECE {np.abs(excess).sum() / confusion.sum():.4f}, flagged {np.mean(flagged):.1%}")


def udacity(perception, data):
    """Returns each frame's epistemic variance."""
    log = read_steering_log(data / "udacity/test/steering.csv", frame_column="frame_id", angle_column="steering_angle")
    rows = []
    for path, prediction in predictions(perception, data / "udacity/test/center"):
        steering, truth = prediction.steering, log[path.stem] / STEERING_RATIO
        below = scipy.stats.norm.cdf(truth, steering.samples, np.sqrt(steering.sample_variances)).mean()
        low, high = steering.interval
        inside = 0.05 <= below <= 0.95, low <= truth <= high
        rows.append((truth, steering.mean, *inside, steering.epistemic_variance, prediction.ood.flagged))
    truth, mean, in_mixture, in_gaussian, epistemic, flagged = np.array(rows).T
    rmse, straight = np.sqrt(np.mean((mean - truth) ** 2)), np.sqrt(np.mean(truth**2))
    print(f"Udacity test, {len(rows)} frames")
    print(f"  RMSE {rmse:.5f} rad, {rmse / straight:.3f} of always steering straight ({straight:.5f} rad)")
    print(f"  90% interval covers {in_mixture.mean():.1%} (mixture), {in_gaussian.mean():.1%} (Gaussian)")
    print(f"  flagged {flagged.mean():.1%}")
    return epistemic


def fog(perception, data, familiar):
    rows = [(p.steering.epistemic_variance, p.ood.flagged) for _, p in predictions(perception, data / "dawn_fog")]
    epistemic, flagged = np.array(rows).T
    auroc = roc_auc_score([0] * len(familiar) + [1] * len(epistemic), [*familiar, *epistemic])
    print(f"DAWN fog, {len(rows)} frames")
    print(f"  steering epistemic variance against Udacity test: AUROC {auroc:.3f}")
    print(
        f"  its median is {np.median(epistemic) / np.median(familiar):.1f} times as high; flagged {flagged.mean():.1%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="road")
    arguments = parser.parse_args()
    perception = Perception.load(arguments.model, samples=32, seed=0)
    print(f"{perception.manifest.name}, T = {perception.samples}, {perception.backend}")
    camvid(perception, arguments.data)
    fog(perception, arguments.data, udacity(perception, arguments.data))


if __name__ == "__main__":
    main()
