"""Whether a `CameraInfo` can belong to its images."""

from typing import Any

_TOLERANCE = 0.02


def calibration_mismatch(info: Any, height: int, width: int) -> str:
    """Say so if it has other proportions than the images. Images that were only scaled are fine."""
    across = (info.roi.width or info.width) // max(1, info.binning_x)
    down = (info.roi.height or info.height) // max(1, info.binning_y)
    if not (across and down and height and width) or abs(across * height / (down * width) - 1) <= _TOLERANCE:
        return ""
    return (
        f"The camera_info is for {across}x{down}, but the images are {width}x{height}. They are taken to be stretched. "
        "If they are cropped, the grid will be wrong: set the roi, or calibrate again."
    )
