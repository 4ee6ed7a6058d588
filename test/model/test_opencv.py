import cv2
import numpy as np
import pytest
import torch

from bnn_perception.model import resizing

SIZES = [(360, 480, 360, 640), (540, 960, 66, 200), (96, 128, 48, 64), (37, 53, 101, 90), (120, 397, 200, 150)]


def noise(height, width):
    rgb = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    return rgb, torch.from_numpy(rgb).permute(2, 0, 1)[None]


@pytest.mark.parametrize("name", resizing.INTERPOLATIONS)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_the_form_for_export_resizes_as_opencv_does(name, sizes):
    (rgb, images), size, way = noise(*sizes[:2]), sizes[2:], resizing.INTERPOLATIONS[name]
    gaps = resizing.in_torch(images, size, way)[0].permute(1, 2, 0).int().numpy() - cv2.resize(
        rgb, size[::-1], interpolation=way
    )
    assert np.abs(gaps).max() <= (0 if name in ("opencv_linear", "opencv_nearest") else 1)


def test_yuv_is_opencvs():
    rgb, images = noise(500, 500)
    np.testing.assert_array_equal(
        resizing.to_yuv(images.float())[0].permute(1, 2, 0), cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV)
    )
