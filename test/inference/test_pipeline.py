import pytest
import torch

from bnn_perception.inference.pipeline import reduce_with_torch
from bnn_perception.network.segmentation import to_map
from bnn_perception.uncertainty.classification import class_measures


@pytest.mark.parametrize("shape", [(32, 11, 26, 34), (256, 19, 3, 25), (1, 2, 1, 1), (5, 3, 7, 1)])
def test_reducing_by_bands_equals_reducing_whole_maps(shape):
    torch.manual_seed(0)
    logits, detail = 3 * torch.randn(shape), torch.randn(shape[1], 4 * shape[2], 4 * shape[3])
    maps, expected = reduce_with_torch(logits, detail), class_measures(to_map(logits) + detail)
    torch.testing.assert_close(maps[:-1], torch.cat([expected.probabilities, torch.stack(expected[1:3])]))
    assert (maps[-1] != expected.variation_ratio).float().mean() < 1e-3  # Rounding may turn a near tie.
    assert (maps[-2].mean() > 0.05) == (shape[0] > 1)
