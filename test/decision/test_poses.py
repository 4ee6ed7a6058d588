import math
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bnn_perception.decision.poses import Mounting, Pose, Track, Transforms
from bnn_perception.errors import ConfigError, InputError


def fields(values):
    return SimpleNamespace(**dict(zip("xyzw", values, strict=False)))


def test_odometry_is_interpolated_the_short_way_round_and_never_extrapolated():
    track = Track()
    for stamp, pose in ((100, Pose(0, 0, 3.1)), (200, Pose(4, 2, -3.1)), (10**9, Pose(9, 9, 0))):
        track.add(stamp, pose)
    assert track.at(150) == pytest.approx((2, 1, math.pi))
    assert track.at(10**9) == (9, 9, 0)
    assert [track.at(stamp) for stamp in (99, 300, 10**9 + 1)] == [None] * 3
    track.add(50, Pose(0, 0, 0))
    assert track.at(100) is None


def test_angles_and_a_transform_give_the_same_mounting():
    optical = Rotation.from_euler("xyz", [0.1, 0.2, 2.5]) * Rotation.from_euler("xyz", [-math.pi / 2, 0, -math.pi / 2])
    tree, link = Transforms(), transform("base_link", "optical", (1, 0, 2))
    link.transform.rotation = fields(optical.as_quat())
    tree.add([link])
    for mounting in (tree.mounting("optical", "base_link"), Mounting.of_angles([1, 0, 2, 0.1, 0.2, 2.5])):
        np.testing.assert_allclose(mounting.axes, optical.as_matrix(), atol=1e-12)
        assert mounting.position.tolist() == [1, 0, 2]


@pytest.mark.parametrize("values", [[1, 0, 1.5], [1, 0, 0, 0, 0, 0], [1, 0, 1.5, 0, 10, 0], [math.nan, 0, 1, 0, 0, 0]])
def test_an_impossible_mounting_is_refused(values):
    with pytest.raises(ConfigError):
        Mounting.of_angles(values)


def test_a_pose_on_a_slope_keeps_its_heading_and_a_broken_one_is_refused():
    def pose(position, quaternion):
        return Pose.of(SimpleNamespace(position=fields(position), orientation=fields(quaternion)))

    assert pose([1, 2], Rotation.from_euler("xyz", [0.1, 0.2, -2]).as_quat()) == pytest.approx((1, 2, -2))
    for position, quaternion in (([0, 0], [0] * 4), ([0, 0], [math.nan] * 4), ([math.inf, 0], [0, 0, 0, 1])):
        with pytest.raises(InputError):
            pose(position, quaternion)


def transform(parent, child, shift, yaw=0.0):
    rotation = SimpleNamespace(x=0, y=0, z=math.sin(yaw / 2), w=math.cos(yaw / 2))
    moved = SimpleNamespace(translation=SimpleNamespace(**dict(zip("xyz", shift, strict=True))), rotation=rotation)
    return SimpleNamespace(header=SimpleNamespace(frame_id=parent), child_frame_id=child, transform=moved)


def test_a_frame_is_found_through_a_common_ancestor():
    tree = Transforms()
    tree.add([transform("imu", "base_link", (-1, 0, -1)), transform("/imu", "rack", (0, 0, 1), math.pi / 2)])
    tree.add(
        [transform("rack", "/camera", (0.5, 0, 0)), transform("a", "b", (0, 0, 0)), transform("b", "a", (0, 0, 0))]
    )
    np.testing.assert_allclose(tree.matrix("camera", "base_link") @ [1, 0, 0, 1], [1, 1.5, 2, 1], atol=1e-9)
    with pytest.raises(InputError, match="no transform from 'base_link' to 'a'"):
        tree.matrix("a", "base_link")


def test_odometry_that_is_slightly_late_takes_its_place():
    track = Track()
    for ms in (100, 200, 199, 300):
        track.add(ms * 10**6, Pose(ms, 0, 0))
    assert (track.at(150 * 10**6).x, track.at(250 * 10**6).x) == pytest.approx((150, 250))
