import pytest
import torch
from torch.nn import functional

from bnn_perception.model.resizing import top_classes

WAYS = {
    "linear": {"mode": "bilinear"},
    "align_corners": {"mode": "bilinear", "align_corners": True},
    "nearest": {"mode": "nearest"},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("classes", [2, 128])
def test_the_top_class_is_that_of_the_enlarged_scores(way, classes):
    scores = torch.randn(2, classes, 9, 12, generator=torch.Generator().manual_seed(0))
    scores[:, 40:100] -= 9
    expected = functional.interpolate(scores, (75, 101), **WAYS[way]).argmax(dim=1)
    assert (top_classes(scores, (75, 101), way) != expected).sum() == 0


def test_a_class_that_is_second_in_every_cell_wins_between_them():
    scores = torch.full((1, 20, 1, 2), -9.0)
    scores[0, 17:, 0] = torch.tensor([[1, -1], [0.5, 0.5], [-1, 1]])
    assert top_classes(scores, (1, 3), "align_corners").flatten().tolist() == [17, 18, 19]
