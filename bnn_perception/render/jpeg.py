"""RGB pictures to JPEG."""

import cv2
import numpy as np
from numpy.typing import NDArray


def to_jpeg(picture: NDArray[np.uint8], *, quality: int = 80) -> bytes:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
