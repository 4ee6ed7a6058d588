import numpy as np
import pytest

from sim.protocol import WHEELBASE
from sim.route import Route

TURNS = np.linspace(0, np.pi, 300)
LEFT_BEND = Route(40 * np.stack([np.sin(TURNS), 1 - np.cos(TURNS)], axis=1))


def test_locate_undoes_place():
    assert LEFT_BEND.locate(*LEFT_BEND.place(50, -2)[:2]) == pytest.approx((50, -2), abs=0.02)


def test_on_the_line_the_expert_holds_the_bend():
    assert LEFT_BEND.expert_angle(LEFT_BEND.place(30, 0), 0) == pytest.approx(np.arctan(WHEELBASE / 40), rel=0.01)


def test_off_the_line_it_steers_back():
    left, on, right = (LEFT_BEND.expert_angle(LEFT_BEND.place(30, side), 0) for side in (1, 0, -1))
    assert left < on - 0.05 < on + 0.05 < right


@pytest.mark.parametrize(("left", "centre"), [(5, 0), (-1.7, 0), (-1.8, -3.5), (-9, -3.5)])
def test_the_nearest_lane(left, centre):
    assert LEFT_BEND.lane_centre(left) == centre
