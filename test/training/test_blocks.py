import cv2
import numpy as np
import pytest

from bnn_perception.training.blocks import Split, Still


def landscape(seed, width):
    blotches = np.random.default_rng(seed).integers(0, 256, (6, width // 16, 3), dtype=np.uint8)
    return cv2.resize(blotches, (width, 96), interpolation=cv2.INTER_CUBIC)


def split(pictures, period):
    drive = [Still.of(period * n, rgb) for n, rgb in enumerate(pictures)]
    return Split.of([drive], block_seconds=10, confidence=0.9)


@pytest.mark.parametrize("period", [0.1, 10])
def test_neighbouring_frames_set_no_bound_whatever_times_they_are_given(period):
    panorama = landscape(0, 256)
    found = split([panorama[:, 2 * n : 2 * n + 128] for n in range(30)], period)
    assert found.count <= 8
    assert found.is_fitted.all()
    assert "Near copies count as one" in found.warnings[0]


def test_a_standing_camera_is_one_block():
    noise = np.random.default_rng(0).integers(-5, 6, (30, 96, 128, 3))
    assert split(np.clip(landscape(0, 128) + noise, 0, 255).astype(np.uint8), 10).count == 1


@pytest.mark.parametrize("period", [0.1, 10])
def test_unrelated_stills_are_a_block_each_whatever_times_they_are_given(period):
    found = split([landscape(seed, 128) for seed in range(30)], period)
    assert found.count == 30
    assert found.is_fitted.sum() == 15
    assert not found.warnings
