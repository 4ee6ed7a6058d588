"""The shipped road bundles on a thin sample of real data. config/suites/road.yaml measures the whole sets."""

import numpy as np
import PIL.Image
import pytest

from bnn_perception import Perception
from bnn_perception.datasets.steering import read_steering_log
from bnn_perception.sources.folder import read_image


@pytest.fixture(scope="module", params=["road", "road-fast"])
def predict(data, request):
    perception = Perception.load(request.param)
    return lambda pattern, every: {path: perception(read_image(path)) for path in sorted(data.glob(pattern))[::every]}


def test_it_segments_camvid(predict, data):
    right, held = [], []
    for path, prediction in predict("camvid/test/*.jpg", 24).items():
        truth = np.asarray(PIL.Image.open(data / f"camvid/testannot/{path.stem}.png"))
        right.append((prediction.segmentation.labels == truth)[truth != 11])
        assert not prediction.risk.flagged
        if not prediction.risk.why_no_bound:
            held.append(1 - right[-1].mean() <= prediction.risk.error_bound)
    assert np.concatenate(right).mean() > 0.9
    assert sum(held) >= 0.8 * len(held)


def test_it_steers_on_udacity_and_doubts_fog(predict, data):
    log = read_steering_log(data / "udacity/test/steering.csv", frame_column="frame_id", angle_column="steering_angle")
    familiar, fog = predict("udacity/test/center/*", 20), predict("dawn_fog/*.jpg", 10)
    truth = np.array([log[path.stem] / 14.8 for path in familiar])
    errors = truth - [prediction.steering.mean for prediction in familiar.values()]
    assert np.linalg.norm(errors) <= 0.4 * np.linalg.norm(truth)
    assert np.mean([p.ood.flagged or p.risk.flagged for p in familiar.values()]) <= 0.15
    assert np.mean([p.risk.error_bound == 1 for p in familiar.values()]) >= 0.9  # That camera has no labels.
    assert np.mean([prediction.ood.flagged for prediction in fog.values()]) >= 0.9
    doubt = [np.median([p.steering.epistemic_variance for p in each.values()]) for each in (familiar, fog)]
    assert doubt[1] > 2 * doubt[0]
