import numpy as np

from bnn_perception.ood.risk import PixelDoubts


def assess(spec, probabilities, drivable):
    """Give the risk of `classes x ...` probabilities, with no pixel ignored."""
    return spec.assess(PixelDoubts.of(probabilities, drivable), drivable, np.ones(probabilities.shape[1:], bool))
