import cv2
import numpy as np
import pytest

from bnn_perception.inference.picture import GRID, Cells, blank_part
from support.street import ACROSS, DOWN, as_jpeg, painted, street

COVERED = street(light=0.07)[:, :, :1] // 3 + 6
HALVES = {"left": ACROSS < 0.5, "right": ACROSS >= 0.5, "top": DOWN < 0.5, "bottom": DOWN >= 0.5}


def found(rgb):
    return blank_part(Cells.of(rgb, np.ones(GRID, bool)))


@pytest.mark.parametrize("half", HALVES)
@pytest.mark.parametrize(
    ("paint", "light"), [(0, 1), (16, 1), (COVERED, 1), (0, 0.12)], ids=["0", "16", "noisy", "dusk"]
)
def test_a_black_half_is_blank(half, paint, light):
    rgb = painted(street(light=light), HALVES[half], paint)
    assert "is black" in found(rgb)
    assert "is black" in found(as_jpeg(rgb))


@pytest.mark.parametrize("half", ["left", "bottom"])
@pytest.mark.parametrize("paint", [128, 255, (0, 135, 0)], ids=str)
def test_a_half_that_a_decoder_filled_in_is_blank(half, paint):
    assert "is one flat colour" in found(painted(street(), HALVES[half], paint))


@pytest.mark.parametrize("where", [DOWN + ACROSS > 1, np.hypot(DOWN - 0.7, ACROSS - 0.4) < 0.48], ids=["slant", "disc"])
def test_a_cover_that_is_out_of_focus_is_blank(where):
    opacity = cv2.GaussianBlur(where.astype(np.float32), (0, 0), 3)[:, :, None]
    assert "is black" in found((opacity * COVERED + (1 - opacity) * street()).astype(np.uint8))


SOUND = {
    "bonnet": painted(street(), DOWN > 0.75, 0),
    "letterbox": painted(street(), abs(DOWN - 0.5) > 0.3, 0),
    "upright video": painted(street(), abs(ACROSS - 0.5) > 0.16, 0),
    "fisheye": painted(street(), np.hypot(DOWN - 0.5, (ACROSS - 0.5) * 16 / 9) > 0.5, 0),
    "blown-out sky": painted(street(), DOWN < 0.55, 255),
    "night sky": painted(street(), 0.48 + 0.1 * np.sin(20 * ACROSS) > DOWN, 0),
    "night": street(light=0.05),
    "headlights": street(light=np.exp(-(((ACROSS - 0.5) / 0.3) ** 2) - ((DOWN - 0.8) / 0.25) ** 2)[:, :, None]),
    "deep shade": painted(street(), DOWN > 0.4, street(light=0.12)),
    "flat colours": painted(np.full_like(street(), 200), DOWN > 0.3, 70),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_a_sound_camera_can_show_is_not_blank(name):
    assert found(SOUND[name]) == ""
    assert found(as_jpeg(SOUND[name])) == ""
