import numpy as np
import pydantic
import pytest

from bnn_perception.decision.evidence import Evidence
from bnn_perception.decision.fusion import Fusion, FusionSettings
from bnn_perception.decision.grid import BLOCKED_FROM, FREE_UP_TO, NOVEL, UNKNOWN
from bnn_perception.decision.lens import Lens
from bnn_perception.decision.poses import Mounting, Pose
from bnn_perception.errors import BnnError, FrameError
from support.ground import MOUNTING, evidence, ground_of_pixels, info

LENS, FRONT, HOME = Lens.of(info()), Mounting.of_angles(MOUNTING), Pose(0, 0, 0)


def look(fusion, seen, seconds=0.0, pose=HOME, mounting=FRONT):
    fusion.add(seen, LENS, mounting, pose=pose, stamp_ns=round(seconds * 1e9))
    return fusion


def cell(grid, x=10.0, y=0.0):
    return int(grid.at(np.array([[x, y]], float), HOME)[0])


@pytest.mark.parametrize("home", [HOME, Pose(500_000.1, -4_000_000.2, 2.0)], ids=["origin", "UTM"])
def test_a_patch_stays_where_it_is_as_the_vehicle_moves(home):
    fusion, patch = Fusion(), (home.matrix @ [11, 2, 1])[:2]
    for step in range(6):
        pose = Pose(*(home.matrix @ [0.7 * step, 0.1 * step, 1])[:2], home.yaw + 0.05 * step)
        x, y = ground_of_pixels(pose)
        grid = look(fusion, evidence(np.hypot(x - patch[0], y - patch[1]) > 1), 0.1 * step, pose).occupancy()
    near = grid.centres(grid.cells >= BLOCKED_FROM)
    assert np.abs(near.mean(axis=0) - patch).max() < 0.12
    assert len(near) * grid.resolution**2 == pytest.approx(np.pi, rel=0.25)


def test_unknown_differs_from_free_and_returns_with_time():
    fusion = look(Fusion(), evidence())
    assert 0 <= cell(fusion.occupancy()) <= FREE_UP_TO
    assert [cell(fusion.occupancy(), x) for x in (-5, 2, 100)] == [UNKNOWN] * 3
    assert cell(fusion.uncertainty(), -5) == UNKNOWN
    assert cell(look(fusion, evidence(), 1, Pose(9, 0, 0)).occupancy()) in range(FREE_UP_TO + 1)
    assert cell(look(fusion, evidence(), 10, Pose(9, 0, 0)).occupancy()) == UNKNOWN


@pytest.mark.parametrize("weak", [{"drivable": 0.7}, {"information": 0.4}, {"novelty": 0.45}], ids=str)
def test_weak_evidence_stays_weak_however_often_it_is_repeated(weak):
    fusion = look(Fusion(), evidence(**weak))
    once = cell(fusion.occupancy()), cell(fusion.uncertainty())
    for step in range(1, 100):
        look(fusion, evidence(**weak), step / 30)
    assert (cell(fusion.occupancy()), cell(fusion.uncertainty())) == once
    assert FREE_UP_TO < once[0] < 50
    assert once[1] > cell(look(Fusion(), evidence()).uncertainty()) + 40


def test_a_trusted_look_outweighs_a_doubtful_one():
    fusion = look(look(Fusion(), evidence(0.0)), evidence(1.0, information=0.6), 0.1)
    assert cell(fusion.occupancy()) >= BLOCKED_FROM


def test_a_novel_object_is_never_free_whatever_the_classes_or_other_looks_say():
    fusion = Fusion()
    for step in range(20):
        look(fusion, evidence(), step / 10)
    assert cell(look(fusion, evidence(novelty=0.5), 2).occupancy()) == NOVEL
    assert cell(look(fusion, evidence(), 2.5).occupancy()) == NOVEL
    assert cell(look(fusion, evidence(), 8, Pose(9, 0, 0)).occupancy()) == NOVEL, "out of sight, it is kept"
    assert 0 <= cell(look(fusion, evidence(), 9).occupancy()) <= FREE_UP_TO, "seen to be gone"


def test_several_cameras_share_a_grid_even_out_of_order():
    rear = Mounting.of_angles([*MOUNTING[:5], np.pi])
    _, y = ground_of_pixels(yaw=np.pi)
    grid = look(look(Fusion(), evidence(), 5.0), evidence(y > 0), 4.9, mounting=rear).occupancy()
    assert [cell(grid, *place) <= FREE_UP_TO for place in ((10, -2), (-8, 2), (-8, -2))] == [True, True, False]
    assert min(cell(grid, 10, -2), cell(grid, -8, 2)) >= 0


def test_a_bonnet_is_no_obstacle_within_min_range():
    bonnet = evidence(novelty=ground_of_pixels()[0] < 6)
    assert cell(look(Fusion(), bonnet).occupancy(), 5) == NOVEL
    grid = look(Fusion(FusionSettings(min_range=4.5)), bonnet).occupancy()
    assert (cell(grid, 5), 0 <= cell(grid, 7) <= FREE_UP_TO) == (UNKNOWN, True)


def test_time_going_back_starts_afresh():
    fusion = look(look(Fusion(), evidence(novelty=1), 60), evidence(), 0)
    assert (fusion.stamp_ns, 0 <= cell(fusion.occupancy()) <= FREE_UP_TO) == (0, True)


def test_bad_input_is_refused():
    with pytest.raises(FrameError, match="not finite"):
        evidence(novelty=np.nan)
    with pytest.raises(pydantic.ValidationError, match="the limit"):
        FusionSettings(resolution=0.02)


def test_a_blocked_cell_is_cleared_only_by_seeing_it_free():
    fusion = look(look(Fusion(), evidence()), evidence(0.4, information=0.69), 0.1)
    assert cell(fusion.occupancy()) >= BLOCKED_FROM, "one look marks it, however doubtful"
    assert cell(look(fusion, evidence(), 600, Pose(9, 0, 0)).occupancy()) >= BLOCKED_FROM, "out of sight, it is kept"
    for step in range(10):
        assert cell(look(fusion, evidence(information=0.6), 601 + step).occupancy()) >= BLOCKED_FROM
    assert [cell(look(fusion, evidence(), 620 + step).occupancy()) <= FREE_UP_TO for step in range(3)] == [
        False,
        False,
        True,
    ]


def test_a_novel_cell_is_never_forgotten():
    assert cell(look(look(Fusion(), evidence(novelty=1)), evidence(), 3600, Pose(9, 0, 0)).occupancy()) == NOVEL


@pytest.mark.parametrize(
    ("pitch", "message"), [(6, "If that is degrees, give 0.105"), (-1.2, "sky"), (-0.6, "no ground")]
)
def test_a_mounting_that_sees_no_ground_is_refused(pitch, message):
    with pytest.raises(BnnError, match=message):
        look(Fusion(), evidence(), mounting=Mounting.of_angles([1.8, 0, 1.5, 0, pitch, 0]))


def test_a_tf_frame_that_is_not_optical_is_refused():
    with pytest.raises(BnnError, match="must be the optical one"):
        Mounting(np.array([1.8, 0, 1.5]), np.eye(3))


def blocked_after(drivable, frames):
    """Ground that was free on five frames, and then has this probability of being drivable."""
    fusion = Fusion()
    for step in range(5 + frames):
        x, y = ground_of_pixels()
        look(fusion, evidence(np.where(np.hypot(x - 10, y) < 1, 1 if step < 5 else drivable, x > 0)), step / 10)
    return cell(fusion.occupancy()) > FREE_UP_TO


def test_a_flicker_of_the_mask_is_passed_over_but_a_sure_or_lasting_obstacle_is_not():
    assert not blocked_after(0.35, 3)
    assert blocked_after(0.35, 4)
    assert blocked_after(0.1, 1)


def test_the_odometrys_pitch_brings_things_nearer_as_the_nose_dives():
    def nearest(pitch):
        fusion, (x, _) = Fusion(), ground_of_pixels()
        fusion.add(evidence(x < 25), LENS, FRONT, pose=HOME, stamp_ns=0, pitch=0.1)
        fusion.add(evidence(x < 20), LENS, FRONT, pose=HOME, stamp_ns=10**8, pitch=0.1 + pitch)
        grid = fusion.occupancy()
        return np.hypot(*grid.centres(grid.cells >= BLOCKED_FROM).T).min()

    assert nearest(0) == pytest.approx(20, abs=1)
    assert nearest(0.03) == pytest.approx(1.8 + 1.5 / (1.5 / 18.2 + 0.03), abs=1)


@pytest.mark.parametrize(("error", "warnings"), [(0.0, 0), (0.04, 1)])
def test_a_camera_that_looks_further_down_than_its_mounting_says_is_reported(error, warnings):
    fusion, stated = Fusion(), Mounting.of_angles([*MOUNTING[:4], MOUNTING[4] - error, 0])
    for step in range(3):
        look(fusion, evidence(ground_of_pixels()[0] > 0), step, Pose(110.0 * step, 0, 0), stated)
    assert len(fusion.warnings) == warnings
    assert all("Add about 0.03" in warning for warning in fusion.warnings)


@pytest.mark.parametrize(
    ("grey", "radius", "novelty", "is_free"),
    [(104, 1.5, 0.7, True), (160, 0.4, 0.7, False), (104, 1.5, 1.1, False), (104, 50, 0.7, False)],
    ids=["a stain", "an outline", "very strange", "all of the road"],
)
def test_mild_novelty_with_no_outline_is_no_obstacle(grey, radius, novelty, is_free):
    x, y = ground_of_pixels()
    patch, road = np.hypot(x - 7, y) < radius, (x > 0)[None].astype(np.float32)
    picture = np.where(patch, grey, 100).astype(np.uint8)
    seen = Evidence.of(road, [True], novelty=np.float32(novelty) * patch, novelty_limit=0.5, picture=picture)
    assert (cell(look(Fusion(), seen).occupancy(), 7) <= FREE_UP_TO) == is_free
