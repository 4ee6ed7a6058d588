import torch

from bnn_perception.uncertainty.regression import regression_measures


def test_variances_are_kept_apart():
    measures = regression_measures(torch.tensor([1.0, 5.0]), torch.tensor([0.5, 1.5]))
    assert [float(value) for value in measures] == [3, 1, 4]
