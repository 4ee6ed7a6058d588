"""How well ESPNet's own softmax finds its errors, on the frames of `second_opinion.py`: the baseline to beat."""

import numpy as np
from pydantic import TypeAdapter

from bnn_perception.classes import TypedClasses
from bnn_perception.datasets.labels import VOID
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.segmentation import (
    ScoredFrame,
    merged_probabilities,
    pixel_scores,
    published_labels,
)
from second_opinion import labelled, parser_of, scored_frames
from theirs import CAMVID, espnet_logits


def main():
    arguments, names = parser_of(__doc__).parse_args(), CAMVID.split()
    network, classes = espnet_logits(arguments.data), TypeAdapter(TypedClasses).validate_python(names)
    accumulators, errors = [], []
    for _, rgb, labels, merging in scored_frames(*labelled(arguments.data, classes), arguments):
        probabilities = network(rgb).softmax(dim=0).numpy()
        mask = published_labels(probabilities.argmax(axis=0).astype(np.uint8), labels.shape, merging)
        doubt = {"softmax": 1 - probabilities.max(axis=0)}
        accumulators.append(
            ScoredFrame.of(merged_probabilities(probabilities, merging), labels, doubt, mask).accumulator
        )
        errors.append(((mask != labels)[labels != VOID].mean(), doubt["softmax"].mean()))
    auroc = pixel_scores(merged(accumulators), names)["errors.softmax.auroc"]
    pearson = np.corrcoef(np.transpose(errors))[0, 1]
    print(f"{len(errors)} frames: AUROC of wrong pixels {auroc:.3f}; Pearson {pearson:.3f}")


if __name__ == "__main__":
    main()
