"""Random pictures, against readers that share nothing with OpenCV: the encodings' definitions, and Pillow."""

import io
from types import SimpleNamespace

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import scipy.ndimage

from bnn_perception.sources.images import decode_file, decode_message

ALIASES = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
DEPTHS = [8, 16]


def messages(encoding, *, channels, bits=8, multiple=1, least=1, planes=1):
    """Random bytes in random sizes, padding and byte order, each with its `rows x width x channels` values."""
    draw, size = np.random.default_rng(list(encoding.encode())), bits // 8
    for _ in range(25):
        height, width = (multiple * draw.integers(least, [12, 40])).tolist()
        rows, order = int(height * planes), draw.choice(["little", "big"])
        step = width * channels * size + int(draw.choice([0, 1, 2, 3, 61]))
        # A deserializer hands over a view into the whole message, at any alignment.
        data = memoryview(draw.bytes(rows * step + 1))[draw.integers(2) :][: rows * step]
        starts = [row * step + sample * size for row in range(rows) for sample in range(width * channels)]
        values = np.array([int.from_bytes(data[start : start + size], order) for start in starts])
        fields = {"height": height, "width": width, "step": step, "is_bigendian": order == "big", "data": data}
        yield SimpleNamespace(encoding=encoding, **fields), values.reshape(rows, width, channels) * 255 / (2**bits - 1)


def assert_picture(decoded, expected, tolerance):
    assert (decoded.dtype, decoded.shape) == (np.uint8, expected.shape)
    np.testing.assert_allclose(decoded.astype(float), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    "encoding",
    [f"{order}{bits}" for order in ("rgb", "bgr", "rgba", "bgra", "mono") for bits in DEPTHS]
    + ["8UC1", "8UC3", "8UC4"],
)
def test_plain_encodings(encoding):
    name = ALIASES.get(encoding, encoding)
    order = name.rstrip("168")
    picked = [0, 0, 0] if order == "mono" else [order.index(letter) for letter in "rgb"]
    for message, values in messages(
        encoding, channels=1 if order == "mono" else len(order), bits=int(name[len(order) :])
    ):
        assert_picture(decode_message(message), values[:, :, picked], 0.5)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("bits", DEPTHS)
def test_mosaics_are_interpolated_bilinearly(pattern, bits):
    for message, values in messages(f"bayer_{pattern}{bits}", channels=1, bits=bits, least=3):
        rows, columns = np.indices(values.shape[:2]) % 2
        own = np.array(list(pattern))[2 * rows + columns][:, :, None] == np.array(list("rgb"))
        sums, counts = (scipy.ndimage.convolve(each, np.ones((3, 3, 1))) for each in (values * own, 1.0 * own))
        assert_picture(decode_message(message)[1:-1, 1:-1], np.where(own, values, sums / counts)[1:-1, 1:-1], 1)


def bt601(y, u, v):
    y, u, v = np.maximum(y - 16, 0) * 255 / 219, (u - 128) * 255 / 224, (v - 128) * 255 / 224
    return np.dstack([y + 1.402 * v, y - 0.344136 * u - 0.714136 * v, y + 1.772 * u]).clip(0, 255)


@pytest.mark.parametrize("encoding", ["uyvy", "yuyv", "yuv422", "yuv422_yuy2"])
def test_packed_yuv(encoding):
    order = ALIASES.get(encoding, encoding)
    for message, values in messages(encoding, channels=2, multiple=2):
        u, v = (values.reshape(message.height, -1, 4)[:, :, order.index(letter)].repeat(2, 1) for letter in "uv")
        assert_picture(decode_message(message), bt601(values[:, :, order.index("y")], u, v), 1)


@pytest.mark.parametrize(("encoding", "order"), [("nv12", "uv"), ("nv21", "vu")])
def test_planar_yuv(encoding, order):
    for message, values in messages(encoding, channels=1, multiple=2, planes=1.5):
        y, chroma = np.split(values[:, :, 0], [message.height])
        u, v = (chroma[:, order.index(letter) :: 2].repeat(2, 0).repeat(2, 1) for letter in "uv")
        assert_picture(decode_message(message), bt601(y, u, v), 1)


FILES = {"PNG": "RGB RGBA L LA P 1 I;16", "JPEG": "RGB L CMYK", "BMP": "RGB P", "WEBP": "RGB RGBA", "TIFF": "RGB L"}


@pytest.mark.parametrize(("kind", "mode"), [(kind, mode) for kind in FILES for mode in FILES[kind].split()])
def test_files_in_any_mode_and_orientation_read_as_pillow_reads_them(kind, mode):
    draw = np.random.default_rng(0)
    for orientation in range(1, 9):
        pixels = draw.integers(0, 256, (*draw.integers(1, 40, 2), 4), np.uint8)
        pixels = pixels.view("<u2")[:, :, 0] if mode == "I;16" else pixels[:, :, : 3 + ("A" in mode)]
        image = PIL.Image.fromarray(pixels)
        exif, file = PIL.Image.Exif(), io.BytesIO()
        exif[0x0112] = orientation
        image.convert(mode).save(file, kind, exif=exif, subsampling=0, progressive=orientation % 2)
        upright = PIL.ImageOps.exif_transpose(PIL.Image.open(file))
        expected = np.dstack([np.asarray(upright) / 257] * 3) if mode == "I;16" else np.asarray(upright.convert("RGB"))
        assert_picture(decode_file(file.getvalue()), expected, 3 if kind == "JPEG" else 0.5)
