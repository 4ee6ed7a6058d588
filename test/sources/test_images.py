import io
import struct
import zlib
from types import SimpleNamespace

import cv2
import numpy as np
import PIL.Image
import pytest

from bnn_perception.errors import FrameError
from bnn_perception.sources.images import decode_file, decode_message

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
RED = np.full((8, 8, 3), (255, 0, 0), np.uint8)


def image(pixels, encoding, *, padding=0, big=False, **changes):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<")).reshape(len(pixels), -1).view(np.uint8)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    fields = {"height": len(rows), "width": pixels.shape[1], "step": rows.shape[1], "data": rows.tobytes()}
    return SimpleNamespace(encoding=encoding, is_bigendian=big, **(fields | changes))


def compressed(pixels, suffix, format_):
    return SimpleNamespace(format=format_, data=cv2.imencode(suffix, pixels)[1].tobytes())


def mosaic(pattern, dtype):
    cell = np.array([letter == "r" for letter in pattern]).reshape(2, 2)
    return (np.tile(cell, (4, 4)) * np.iinfo(dtype).max).astype(dtype)


@pytest.mark.parametrize("order", ["rgb", "bgr", "rgba", "bgra", "mono"])
@pytest.mark.parametrize(("bits", "big"), [(8, False), (16, False), (16, True)])
@pytest.mark.parametrize("padding", [0, 1, 4])
def test_every_plain_encoding_gives_the_same_picture(order, bits, big, padding):
    channels = dict(zip("rgb", PICTURE.transpose(2, 0, 1), strict=True)) | {"a": np.full((6, 5), 9, np.uint8)}
    pixels = np.stack([channels[letter] for letter in order.replace("mono", "r")], axis=2)
    if bits == 16:
        pixels = np.clip(pixels.astype(int) * 257 + 100, 0, 65535).astype(np.uint16)
    expected = PICTURE[:, :, [0, 0, 0]] if order == "mono" else PICTURE
    np.testing.assert_array_equal(decode_message(image(pixels, f"{order}{bits}", padding=padding, big=big)), expected)


@pytest.mark.parametrize(("big", "data"), [(True, b"\x01\x02"), (False, b"\x02\x01")])
def test_the_value_258_is_read_in_either_byte_order(big, data):
    decoded = decode_message(image(np.zeros((1, 1), np.uint16), "mono16", big=big, data=data))
    assert decoded.tolist() == [[[1, 1, 1]]]  # Read the other way it is 513, which scales to 2.


def test_every_16_bit_value_is_scaled_to_the_nearest():
    values = np.arange(65536, dtype=np.uint16).reshape(256, 256)
    np.testing.assert_array_equal(decode_message(image(values, "mono16"))[:, :, 0], np.rint(values / 257))


def test_opencv_type_names():
    np.testing.assert_array_equal(decode_message(image(PICTURE[:, :, ::-1], "8UC3")), PICTURE)
    np.testing.assert_array_equal(decode_message(image(PICTURE[:, :, 0], "8UC1"))[:, :, 2], PICTURE[:, :, 0])


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_red_mosaic_is_red(pattern, dtype):
    encoding = f"bayer_{pattern}{np.iinfo(dtype).bits}"
    np.testing.assert_array_equal(decode_message(image(mosaic(pattern, dtype), encoding)), RED)
    packed = compressed(mosaic(pattern, dtype), ".png", f"{encoding}; png compressed ")
    np.testing.assert_array_equal(decode_message(packed), RED)


@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"])
@pytest.mark.parametrize("padding", [0, 6])
def test_red_in_yuv_is_red(encoding, padding):
    y, u, v = 81, 90, 240
    if encoding.startswith("nv"):
        pixels = np.vstack([np.full((8, 8), y), np.tile([u, v] if encoding == "nv12" else [v, u], (4, 4))])
    else:
        pixels = np.tile([u, y, v, y] if encoding in ("yuv422", "uyvy") else [y, u, y, v], (8, 4)).reshape(8, 8, 2)
    decoded = decode_message(image(pixels.astype(np.uint8), encoding, padding=padding, height=8))
    np.testing.assert_allclose(decoded.astype(int), RED, atol=2)


@pytest.mark.parametrize(
    ("suffix", "format_"),
    [(".jpg", "jpeg"), (".jpg", "jpg"), (".png", "png"), (".jpg", ""), (".jpg", "rgb8; jpeg compressed bgr8"),
     (".png", "bgr8; png compressed bgr8"), (".jpg", "bayer_rggb8; jpeg compressed bgr8")],
)  # fmt: skip
def test_compressed_red_is_red(suffix, format_):
    np.testing.assert_allclose(decode_message(compressed(RED[:, :, ::-1], suffix, format_)).astype(int), RED, atol=2)


def test_a_compressed_image_that_says_it_holds_rgb_is_believed():
    np.testing.assert_array_equal(decode_message(compressed(RED, ".png", "rgb8; png compressed rgb8")), RED)


def png_claiming(side):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = cv2.imencode(".png", RED)[1].tobytes()
    return SimpleNamespace(format="png", data=data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])


JPEG = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))[1].tobytes()


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (image(np.zeros((2, 2), np.uint16), "16UC1"), "'16UC1' is a depth"),
        (image(np.zeros((2, 2), np.float32), "32FC1"), "'32FC1' is a depth"),
        (SimpleNamespace(format="16UC1; compressedDepth png", data=b""), "compressedDepth png' is a depth"),
        (SimpleNamespace(format="h264", data=b"\0\0\0\1"), "'h264' is a video"),
        (image(RED, "cmyk"), "'cmyk' is unknown"),
        (image(RED[:, :4], "rgb8", step=8), "step is 8"),
        (image(RED, "rgb8", data=b"short"), "5 bytes"),
        (image(RED, "rgb8", height=0), "empty"),
        (image(RED[:, :3, :2], "yuyv"), "pairs of pixels"),
        (image(RED[:2, :, 0], "bayer_rggb8"), "8x2 is too small"),
        (image(RED, "rgb8", height=9000, width=9000), "64 megapixels"),
        (png_claiming(9000), "64 megapixels"),
        (png_claiming(60000), "64 megapixels"),
        (SimpleNamespace(format="jpeg", data=b""), "not a JPEG"),
        (SimpleNamespace(format="jpeg", data=JPEG[:50]), "broken"),
        (SimpleNamespace(format="jpeg", data=JPEG[: len(JPEG) // 2]), "cut short"),
    ],
)
def test_an_unusable_image_is_refused_with_its_cause(message, cause):
    with pytest.raises(FrameError, match=cause):
        decode_message(message)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP"])
def test_a_file_cut_short_is_refused(kind):
    file = io.BytesIO()
    PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(file, kind)
    with pytest.raises(FrameError, match="broken"):
        decode_file(file.getvalue()[: file.tell() // 2])


@pytest.mark.filterwarnings("error")
def test_damaged_tags_cost_neither_the_picture_nor_a_warning():
    file = io.BytesIO()
    PIL.Image.fromarray(RED).save(file, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0\x05\0cut")
    np.testing.assert_allclose(decode_file(file.getvalue()).astype(int), RED, atol=2)


def test_a_photograph_is_turned_upright_but_a_message_is_not():
    exif, file = PIL.Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    PIL.Image.fromarray(PICTURE).save(file, "JPEG", exif=exif)
    assert decode_file(file.getvalue()).shape == (5, 6, 3)
    assert decode_message(SimpleNamespace(format="jpeg", data=file.getvalue())).shape == (6, 5, 3)
