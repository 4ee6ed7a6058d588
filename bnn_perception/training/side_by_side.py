"""The scores of a bundle on labelled frames, so that the one that training started from can be set beside the new."""

from collections.abc import Sequence

import numpy as np
import torch

from bnn_perception.datasets.clips import Clip
from bnn_perception.datasets.truth import PixelReader
from bnn_perception.evaluation.metrics.histogram import Accumulator, merged
from bnn_perception.evaluation.metrics.segmentation import ScoredFrame, merged_probabilities, pixel_scores
from bnn_perception.model.bundle import Bundle
from bnn_perception.ood.novelty import NoveltyDetector
from bnn_perception.progress import track
from bnn_perception.tasks.reduction import mean_probabilities
from bnn_perception.training import examples
from bnn_perception.training.features import FeatureCache, load_features
from bnn_perception.training.temperature import SAMPLES


def labelled_scores(
    bundle: Bundle, clips: Sequence[Clip[PixelReader]], names: Sequence[str], cache: FeatureCache
) -> dict[str, float]:
    """The labels are indices into `names`. The bundle's classes are matched to those by name."""
    head, spec, risk = bundle.segmentation, bundle.manifest.segmentation, bundle.manifest.risk
    if not head or not spec:
        return {}
    known = [entry.name for entry in spec.classes]
    detector, networks = NoveltyDetector(bundle.manifest.novelty, bundle.novelty), head.draw(0, SAMPLES)
    shown, reads = examples.labelled(clips, cache, mirror=False), (read for clip in clips for read in clip.truths)
    tally: Accumulator = {}
    flagged = []
    for example, read in zip(track(shown, f"scoring {bundle.manifest.name}"), reads, strict=True):
        found = mean_probabilities(example.sampled(head, networks), risk.temperature if risk else 1)
        matched = np.stack([found[known.index(name)] if name in known else 0 * found[0] for name in names])
        tally = merged([tally, ScoredFrame.of(merged_probabilities(matched, example.merged), read(), {}).accumulator])
        counted = torch.ones(1, *found.shape[1:])
        flagged.append(bool(detector.measures(load_features(example.features)[None], counted)["ood_flagged"]))
    scores = pixel_scores(tally, names)
    return {name: scores[name] for name in ("miou", "ece") if name in scores} | {"flagged": float(np.mean(flagged))}
