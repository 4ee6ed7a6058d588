import numpy as np

from bnn_perception.geometry import arc


def test_no_angle_goes_straight():
    np.testing.assert_array_equal(arc(0, wheelbase=3, distances=np.array([0, 5.0])), [[0, 0], [5, 0]])


def test_a_positive_angle_circles_to_the_left():
    positions = arc(np.arctan(3 / 10), wheelbase=3, distances=np.array([5 * np.pi, 10 * np.pi]))
    np.testing.assert_allclose(positions, [[10, 10], [0, 20]], atol=1e-9)
