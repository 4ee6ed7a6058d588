import importlib.util
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import torch
from sklearn import metrics
from torchmetrics.functional.classification import multiclass_calibration_error

from bnn_perception.datasets.labels import VOID
from bnn_perception.metrics.histogram import merged
from bnn_perception.metrics.segmentation import (
    ScoredFrame,
    ScoredPixels,
    accumulate_pixels,
    pixel_scores,
    published_labels,
)

CLASSES = ["a", "b", "c", "d"]


def peer(file, name):
    """One metric of torch-uncertainty, without the rest of that package and all that it imports."""
    (folder,) = importlib.util.find_spec("torch_uncertainty").submodule_search_locations
    return runpy.run_path(Path(folder, "metrics", file))[name]


def frame(seed=0, void=0.1):
    generator = np.random.default_rng(seed)
    truth = generator.integers(0, 4, (12, 16)).repeat(4, 0).repeat(4, 1).astype(np.uint8)
    skill = generator.uniform(0, 4, (12, 16)).repeat(4, 0).repeat(4, 1)
    logits = generator.normal(0, 1.5, (4, 48, 64)) + skill * (truth == np.arange(4)[:, None, None])
    truth[generator.random(truth.shape) < void] = VOID
    return scipy.special.softmax(logits, axis=0).astype(np.float32), truth


def entropy(probabilities):
    return scipy.special.entr(probabilities).sum(axis=0)


def accumulator(probabilities, truth):
    return accumulate_pixels(ScoredPixels.of(probabilities, truth), {"entropy": entropy(probabilities)})


def test_scores_equal_scikit_learn_and_torchmetrics():
    probabilities, truth = frame()
    scores = pixel_scores(accumulator(probabilities, truth), CLASSES)
    p, y = probabilities[:, truth != VOID].T, truth[truth != VOID].astype(int)
    wrong, doubt = p.argmax(axis=1) != y, entropy(p.T)
    expected = {
        "miou": metrics.jaccard_score(y, p.argmax(axis=1), average="macro"),
        "iou.c": metrics.jaccard_score(y, p.argmax(axis=1), average=None)[2],
        "accuracy": 1 - wrong.mean(),
        "log_probability": -metrics.log_loss(y, p),
        "brier": metrics.brier_score_loss(y, p),
        "ece": multiclass_calibration_error(torch.tensor(p), torch.tensor(y), 4, n_bins=10).item(),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert scores["errors.entropy.auroc"] == pytest.approx(metrics.roc_auc_score(wrong, doubt), abs=1e-3)
    assert scores["errors.entropy.ap"] == pytest.approx(metrics.average_precision_score(wrong, doubt), abs=2e-3)


def test_ause_equals_torch_uncertainty():
    probabilities, truth = frame(void=0)
    brier = ((probabilities - (truth == np.arange(4)[:, None, None])) ** 2).sum(axis=0)
    ause = peer("sparsification.py", "AUSE")()
    ause.update(torch.tensor(entropy(probabilities)).flatten(), torch.tensor(brier).flatten())
    scores = pixel_scores(accumulator(probabilities, truth), CLASSES)
    assert scores["errors.entropy.ause"] == pytest.approx(ause.compute().item(), abs=0.005)


def test_pavpu_equals_torch_uncertainty():
    probabilities, truth = frame(void=0.3)
    doubt = 1 - probabilities.max(axis=0)
    scores = pixel_scores(accumulate_pixels(ScoredPixels.of(probabilities, truth), {"softmax": doubt}), CLASSES)
    threshold = scores["errors.softmax.pavpu_threshold"]
    assert threshold == pytest.approx(doubt[truth != VOID].mean(), abs=0.005)
    pavpu = peer("segmentation/patch_accuracy_vs_uncertainty.py", "PAvPU")(4, 0.5, threshold)
    pavpu.update(*(torch.tensor(each)[None] for each in (probabilities, truth.astype(int), truth == VOID)))
    assert scores["errors.softmax.pavpu"] == pytest.approx(pavpu.compute().item())


def test_the_mask_gives_the_accuracy_and_the_probabilities_give_the_calibration():
    (probabilities, truth), mask = frame(), frame(seed=1)[0].argmax(axis=0).astype(np.uint8)
    known, doubt = truth != VOID, 1 - np.take_along_axis(probabilities, mask[None], 0)[0]
    scored = ScoredFrame.of(probabilities, truth, {"doubt": doubt}, mask)
    scores, of_top_class = (
        pixel_scores(scored.accumulator, CLASSES),
        pixel_scores(accumulator(probabilities, truth), CLASSES),
    )
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(truth[known], mask[known]))
    assert scores["miou"] == pytest.approx(metrics.jaccard_score(truth[known], mask[known], average="macro"))
    auroc = metrics.roc_auc_score((mask != truth)[known], doubt[known])
    assert scores["errors.doubt.auroc"] == pytest.approx(auroc, abs=2e-3)
    assert scores["ece"] == pytest.approx(of_top_class["ece"])
    np.testing.assert_array_equal(scored.is_sure, doubt <= 0.1)


def test_a_mask_is_brought_to_the_size_and_the_classes_of_the_labels():
    mask = np.array([[0, 1, 2]], np.uint8)
    assert published_labels(mask, (2, 6), [0, 0, 2]).tolist() == [[0, 0, 0, 0, 2, 2]] * 2


def test_the_last_bin_of_confidence_is_closed():
    probabilities = np.array([[[0.95, 1.0]], [[0.05, 0.0]]], np.float32)
    assert pixel_scores(accumulator(probabilities, np.array([[0, 1]], np.uint8)), "ab")["ece"] == pytest.approx(0.475)


@pytest.mark.parametrize("rows", [4, 12, 20])
def test_batches_of_any_size_give_the_same_scores(rows):
    probabilities, truth = frame()
    parts = [accumulator(probabilities[:, top : top + rows], truth[top : top + rows]) for top in range(0, 48, rows)]
    whole = pixel_scores(accumulator(probabilities, truth), CLASSES)
    assert pixel_scores(merged(reversed(parts)), CLASSES) == pytest.approx(whole, rel=1e-9)


def test_more_pixels_than_float32_can_count():
    one = accumulator(*frame())
    many = merged([one] * 7001)
    assert many["confusion"].totals() == [7001 * one["confusion"].totals()[0]]
    assert many["confusion"].totals()[0] > 2**24
    assert all(len(many[name].bins) == len(one[name].bins) for name in one)
    assert pixel_scores(many, CLASSES) == pytest.approx(pixel_scores(one, CLASSES), rel=1e-9)


def test_coarse_maps_are_scored_at_the_labels_size():
    probabilities, truth = frame()
    coarse = probabilities[:, ::4, ::4]
    fine = torch.nn.functional.interpolate(torch.tensor(coarse)[None], truth.shape, mode="bilinear")[0].numpy()
    scores, expected = (pixel_scores(accumulator(each, truth), CLASSES) for each in (coarse, fine))
    assert [scores["miou"], scores["brier"]] == pytest.approx([expected["miou"], expected["brier"]], abs=1e-6)


def test_a_frame_that_is_all_void_counts_for_nothing():
    assert accumulator(*frame(void=1)) == {}
