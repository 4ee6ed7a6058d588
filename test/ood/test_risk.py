import math

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.heads.reduction import resized_labels
from bnn_perception.ood.risk import NOT_FAMILIAR, NOT_FITTED, ErrorModel, RiskSpec, pixel_doubts
from support.risk import assess
from support.scenes import road, strange

PIXELS = np.array([[0.9, 0.1, 0.0], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6], [0.4, 0.1, 0.5]], np.float32).T


def test_with_no_calibration_it_is_the_mean_doubt_and_promises_nothing():
    risk = assess(RiskSpec(), PIXELS, [False, True, True])
    assert risk.expected_error == pytest.approx((0.1 + 0.3 + 0.4 + 0.5) / 4)
    assert risk.drivable_expected_error == pytest.approx((0.2 + 0.1 + 0.4) / 3)
    assert (risk.error_bound, risk.drivable_error_bound, math.isnan(risk.limit), risk.flagged) == (1, 1, True, False)


def test_a_class_has_its_own_offset_and_the_bound_and_flag_follow():
    frame = ErrorModel(offsets=[math.log(9), 0, 0], bound=2)
    risk = assess(RiskSpec(frame=frame, limit=0.4), PIXELS, [False, True, True])
    assert risk.expected_error == pytest.approx((0.5 + 0.3 + 0.4 + 0.5) / 4)
    assert (risk.error_bound, risk.flagged, risk.with_limit(0.5).flagged) == (pytest.approx(0.855), True, False)
    assert frame.error_bound(torch.tensor(0.8)) == 1
    assert ErrorModel(bound=0.1).error_bound(torch.tensor(0.3)) == 0.3


def test_no_drivable_pixel_has_no_error_and_no_drivable_class_has_no_answer():
    assert assess(RiskSpec(), PIXELS[:, :1], [False, True, True]).drivable_expected_error == 0
    assert math.isnan(assess(RiskSpec(), PIXELS, [False] * 3).drivable_error_bound)


def test_a_strange_frame_is_flagged_unless_the_mask_hides_it(tiny, perception):
    rgb, mask = road(), np.zeros((96, 128), np.uint8)
    rgb[48:], mask[40:] = strange()[48:], 1
    masked = Perception.load(tiny, device="cpu", ignore=mask)
    assert perception(rgb).risk.flagged
    assert masked(rgb).risk.expected_error < perception(rgb).risk.expected_error / 2


def test_a_mask_is_judged_by_the_probability_of_its_own_labels():
    mask = resized_labels(torch.tensor([[[0, 0, 0, 0, 1, 1, 2, 2]] * 2], dtype=torch.uint8), (1, 4))
    doubts, _ = pixel_doubts(torch.from_numpy(PIXELS)[None, :, None], [False] * 3, torch.ones(1, 1, 4), mask)
    assert doubts.wrong.flatten().tolist() == pytest.approx([0.1, 0.8, 0.7, 0.5])


def test_the_bound_is_withheld_from_a_novel_frame_with_the_reason(perception):
    familiar, novel = perception(road()).risk, perception(strange()).risk
    assert familiar.error_bound < 0.1
    assert not familiar.why_no_bound
    assert (novel.error_bound, novel.drivable_error_bound, novel.why_no_bound) == (1, 1, NOT_FAMILIAR)
    assert assess(RiskSpec(), PIXELS, [False] * 3).why_no_bound == NOT_FITTED
