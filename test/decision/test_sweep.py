import numpy as np
import pytest

from bnn_perception.decision.hazards import Body, distances_to_contact
from bnn_perception.geometry import arc_poses


@pytest.mark.parametrize("body", [Body(3.6, 0.9, 0.9), Body(0.9, 3.6, 0.9), Body(0.4, 0.4, 0.3)], ids=str)
@pytest.mark.parametrize("curvature", [0, 0.02, -0.1, 0.3, -0.8])
def test_contact_is_where_moving_the_body_in_small_steps_finds_it(body, curvature):
    x, y = np.random.default_rng(0).uniform(-7, 7, (2, 1500))
    outside = ~body.contains(x, y)
    x, y, along = x[outside], y[outside], np.arange(0, 8, 0.004)
    px, py, yaw = arc_poses(np.arctan(curvature), wheelbase=1, distances=along).T[:, :, None]
    touches = body.contains(
        (x - px) * np.cos(yaw) + (y - py) * np.sin(yaw), (y - py) * np.cos(yaw) - (x - px) * np.sin(yaw)
    )
    found, hit = distances_to_contact(body, np.array([curvature], float), x, y)[0], touches.any(axis=0)
    assert hit.sum() > 10
    np.testing.assert_allclose(found[hit], along[touches.argmax(axis=0)][hit], atol=0.005)
    assert (found[~hit] < 7.99).sum() <= 1  # Small steps can miss a corner that only grazes a point.
