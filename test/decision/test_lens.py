import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from bnn_perception.decision.lens import Lens
from bnn_perception.errors import InputError
from bnn_perception.messages.standard import scaled_camera_info
from support.ground import HEIGHT, WIDTH, as_info, info

MODELS = {
    "plumb_bob": [-0.2, 0.05, 0.002, -0.001, 0.01],
    "rational_polynomial": [0.3, -0.05, 0.002, 0.001, 0.01, 0.5, -0.02, 0.02],
    "equidistant": [-0.03, 0.01, -0.004, 0.001],
}
PIXELS = np.random.default_rng(0).uniform([20, 20], [WIDTH - 20, HEIGHT - 20], (50, 2))


def rays(camera, pixels, **options):
    undistort = cv2.fisheye.undistortPoints if camera.distortion_model == "equidistant" else cv2.undistortPoints
    flat = undistort(pixels[:, None], camera.k.reshape(3, 3), np.array(camera.d), **options)[:, 0]
    return np.pad(flat, ((0, 0), (0, 1)), constant_values=1)


def pixels_of(lens, points, size=(WIDTH, HEIGHT)):
    return lens.project(points) * size - 0.5


@pytest.mark.parametrize("model", MODELS)
def test_it_undoes_what_opencv_undistorts(model):
    camera = info(distortion_model=model, d=MODELS[model])
    np.testing.assert_allclose(pixels_of(Lens.of(camera), 7 * rays(camera, PIXELS)), PIXELS, atol=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_a_rectified_image_goes_by_r_and_p(model):
    r, p = Rotation.from_rotvec([0.02, -0.03, 0.01]).as_matrix(), np.array([[80, 0, 75], [0, 80, 62], [0, 0, 1.0]])
    camera = info(distortion_model=model, d=MODELS[model], r=r.ravel(), p=np.column_stack([p, [-9, 0, 0]]).ravel())
    found = pixels_of(Lens.of(camera, rectified=True), rays(camera, PIXELS))
    np.testing.assert_allclose(found, rays(camera, PIXELS, R=r, P=p)[:, :2], atol=1e-6)


def test_binning_and_a_region_of_interest():
    camera = info(binning_x=2, binning_y=2, roi={"x_offset": 40, "y_offset": 20, "width": 80, "height": 60})
    found = pixels_of(Lens.of(camera), rays(camera, np.array([[40.5, 20.5], [118.5, 78.5], [30, 50]])), (40, 30))
    np.testing.assert_allclose(found, [[0, 0], [39, 29], [np.nan, np.nan]], atol=1e-6)


@pytest.mark.parametrize("rectified", [False, True])
def test_the_perception_nodes_scaled_calibration_is_the_same_lens(rectified):
    roi = {"x_offset": 10, "y_offset": 10, "width": 140, "height": 100, "do_rectify": True}
    camera = info(d=MODELS["plumb_bob"], binning_x=2, binning_y=2, roi=roi)
    whole, scaled = (Lens.of(c, rectified=rectified) for c in (camera, as_info(scaled_camera_info({}, camera, 50, 70))))
    assert (whole.window[2] > 150) == rectified, "barrel distortion undone, the region is wider"
    np.testing.assert_allclose(scaled.project(rays(camera, PIXELS)), whole.project(rays(camera, PIXELS)), atol=1e-9)


def test_nothing_behind_or_past_the_fold_of_the_polynomial_is_seen():
    lens = Lens.of(info(d=[-0.3, 0, 0, 0, 0]))  # At x / z = 1.8, this brings a point back to the image's centre.
    assert np.isnan(lens.project(np.array([[1.8, 0, 1], [0, 0, -1], [0.3, 0, 1.0]]))[:, 0]).tolist() == [
        True,
        True,
        False,
    ]


def test_a_fisheye_sees_past_a_right_angle():
    camera = info(distortion_model="equidistant", d=np.zeros(4), k=np.array([40, 0, 79.5, 0, 40, 59.5, 0, 0, 1.0]))
    found = pixels_of(Lens.of(camera), np.array([[np.sin(1.7), 0, np.cos(1.7)]]))
    np.testing.assert_allclose(found, [[79.5 + 40 * 1.7, 59.5]])


@pytest.mark.parametrize(
    ("changes", "rectified", "cause"),
    [
        ({"k": np.zeros(9), "d": [0.1] * 5}, False, "not calibrated"),
        ({"k": np.zeros(9), "p": np.zeros(12)}, True, "not calibrated"),
        ({"k": np.full(9, np.nan)}, False, "not calibrated"),
        ({"p": np.zeros(12)}, True, "no P"),
        ({"distortion_model": "omni", "d": [0.1] * 5}, False, "'omni'"),
        ({"d": [0.1] * 3}, False, "3 coefficients"),
    ],
)
def test_an_unusable_calibration_is_refused(changes, rectified, cause):
    with pytest.raises(InputError, match=cause):
        Lens.of(info(**changes), rectified=rectified)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"d": np.array([-0.25, 0.06, 0.001, -0.002, 0])},
        {"distortion_model": "equidistant", "d": np.array([0.02, -0.01, 0, 0])},
    ],
)
def test_rays_undo_the_projection(changes):
    lens, shares = Lens.of(info(**changes)), np.random.default_rng(0).uniform(0.02, 0.98, (500, 2))
    np.testing.assert_allclose(lens.project(lens.rays(shares)), shares, atol=1e-4)
