import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch

from bnn_perception.uncertainty.classification import class_measures


def test_measures_match_scipy():
    logits = np.random.default_rng(0).normal(0, 3, (9, 5, 40))
    shares = scipy.special.softmax(logits, axis=1)
    entropy = scipy.stats.entropy(shares.mean(axis=0))
    measures = class_measures(torch.from_numpy(logits))
    np.testing.assert_allclose(measures.probabilities, shares.mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(measures.entropy, entropy, atol=1e-5)
    information = entropy - scipy.stats.entropy(shares, axis=1).mean(axis=0)
    np.testing.assert_allclose(measures.mutual_information, information, atol=1e-5)
    votes = scipy.stats.mode(logits.argmax(axis=1)).count
    np.testing.assert_allclose(measures.variation_ratio, 1 - votes / 9, atol=1e-6)


def test_agreeing_on_a_coin_toss_is_aleatoric():
    measures = class_measures(torch.zeros(4, 2))
    assert [float(value) for value in measures[1:]] == pytest.approx([math.log(2), 0, 0], abs=1e-6)


@pytest.mark.parametrize(("size", "dtype"), [(30, torch.float32), (60000, torch.float16)])
def test_confident_disagreement_is_epistemic(size, dtype):
    measures = class_measures(torch.tensor([[size, -size], [-size, size]], dtype=dtype))
    assert [float(value) for value in measures[1:]] == pytest.approx([math.log(2), math.log(2), 0.5])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_any_logits_give_measures_within_their_bounds(dtype):
    draw = np.random.default_rng(0)
    for _ in range(150):
        samples, classes = draw.choice([1, 2, 7, 256]), draw.choice([2, 3, 19, 128])
        logits = draw.normal(0, 10 ** draw.uniform(-4, 5), (1, classes, 3))
        logits = logits + draw.normal(0, 10 ** draw.uniform(-4, 5), (samples, classes, 3))
        shares, entropy, information, ratio = class_measures(torch.tensor(logits.clip(-60000, 60000), dtype=dtype))
        np.testing.assert_allclose(shares.sum(dim=0), 1, atol=1e-5)
        assert ((shares >= 0) & (shares <= 1)).all()
        assert ((information >= 0) & (information <= entropy) & (entropy <= math.log(classes) + 1e-5)).all()
        assert (information <= math.log(samples) + 1e-5).all()
        assert ((ratio >= 0) & (ratio <= 1 - 1 / min(samples, classes) + 1e-6)).all()


def test_the_input_is_left_alone():
    logits = torch.randn(3, 4, 5)
    before = logits.clone()
    class_measures(logits)
    assert torch.equal(logits, before)
