import pytest
import torch
from torch.nn import functional

from bnn_perception.heads.reduction import labels_of, reduce_with_torch
from bnn_perception.heads.segmentation import to_map
from bnn_perception.uncertainty.classification import class_measures


@pytest.mark.parametrize("shape", [(32, 11, 26, 34), (256, 19, 3, 25), (1, 2, 1, 1), (5, 3, 7, 1)])
def test_reducing_by_bands_equals_reducing_whole_maps(shape):
    torch.manual_seed(0)
    logits, detail = 3 * torch.randn(shape), torch.randn(shape[1], 4 * shape[2], 4 * shape[3])
    expected = class_measures(to_map(logits) + detail)
    for given in ((logits[None], detail[None]), ((to_map(logits) + detail)[None], None)):
        maps = [each[0] for each in reduce_with_torch(*given)]
        torch.testing.assert_close(maps[:3], list(expected[:3]))
        assert (maps[3] != expected.variation_ratio).float().mean() < 1e-3  # Rounding may turn a near tie.
        assert (maps[2].mean() > 0.05) == (shape[0] > 1)


@pytest.mark.parametrize("size", [(1080, 1920), (721, 1283), (97, 50), (5, 3)])
def test_labels_at_the_cameras_size_are_those_of_the_nearest_interpolated_pixel(size):
    torch.manual_seed(0)
    probabilities = torch.rand(5, 24, 40)
    fine = functional.interpolate(probabilities[None], (min(size[0], 96), min(size[1], 160)), mode="bilinear")
    expected = functional.interpolate(fine.argmax(dim=1, keepdim=True).byte(), size, mode="nearest-exact")[0, 0]
    assert (labels_of(probabilities[None], *size)[0] != expected).any(
        dim=1
    ).sum() <= 1  # A row may lie exactly between two.
