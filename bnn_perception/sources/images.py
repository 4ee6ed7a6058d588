"""Camera messages, image files and HDR video pictures to RGB. The node and the replay both decode here.

Messages are read by attribute, so those of rclpy and of rosbags serve alike. `cv_bridge` would need ROS, and its NumPy.
"""

import functools
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NoReturn, cast

import cv2
import numpy as np
import PIL.Image
import PIL.ImageOps
from numpy.typing import NDArray
from pydantic import AfterValidator

from bnn_perception.errors import ConfigError, FrameError

Rgb = NDArray[np.uint8]
"""`height x width x 3`."""
PixelRange = tuple[int, int] | None
"""The 16-bit values that are black and white, if the user has stated them."""

MAX_PIXELS = 64_000_000
_DARKEST, _NARROWEST = 1 << 14, 1 << 12
"""16-bit pixels that all lie below the first, or within the second of each other, do not use the whole range."""
_YUV_TO_RGB = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.392, -0.813, 135.6], [1.164, 2.017, 0, -276.8]])
"""BT.601 in the limited range, as OpenCV has it for the other YUV encodings."""
_BROKEN = "The compressed image is broken or cut short."
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
_PQ, _HLG = 16, 18
_WHITE = 203.0
"""Candelas a square metre of a white surface (ITU-R BT.2408)."""
_KNEE = 0.8
"""Light above this share of white is compressed, so that a bright sky keeps some detail."""
_FULL_RANGE = 2
_FROM_YCBCR = np.array([[1, 0, 1.4746], [1, -0.16455, -0.57135], [1, 1.8814, 0]])
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


@dataclass(frozen=True)
class _Layout:
    channels: int
    sample_bytes: int
    to_rgb: int | None
    even_width: bool = False
    chroma_plane: bool = False


def _layouts() -> dict[str, _Layout]:
    plain = {
        "rgb": (3, None),
        "bgr": (3, cv2.COLOR_BGR2RGB),
        "rgba": (4, cv2.COLOR_RGBA2RGB),
        "bgra": (4, cv2.COLOR_BGRA2RGB),
        "mono": (1, cv2.COLOR_GRAY2RGB),
        # OpenCV names a mosaic by its second row and column, ROS by its first.
        "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
        "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
        "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
        "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    }
    table = {f"{name}{8 * size}": _Layout(n, size, code) for name, (n, code) in plain.items() for size in (1, 2)}
    table |= {"8uc1": table["mono8"], "8uc3": table["bgr8"], "8uc4": table["bgra8"]}
    table["uyvy"] = table["yuv422"] = _Layout(2, 1, cv2.COLOR_YUV2RGB_UYVY, even_width=True)
    table["yuyv"] = table["yuv422_yuy2"] = _Layout(2, 1, cv2.COLOR_YUV2RGB_YUY2, even_width=True)
    table["nv12"] = _Layout(1, 1, cv2.COLOR_YUV2RGB_NV12, even_width=True, chroma_plane=True)
    table["nv21"] = _Layout(1, 1, cv2.COLOR_YUV2RGB_NV21, even_width=True, chroma_plane=True)
    return table


_LAYOUTS = _layouts()
_MOSAICS = {layout.to_rgb for name, layout in _LAYOUTS.items() if name.startswith("bayer")}
_DEPTH = re.compile(r"16uc1|32fc1|64fc1|compresseddepth", re.IGNORECASE)
_VIDEO = re.compile(r"h\.?26[45]|hevc|av1|vp[89]|theora|ffmpeg", re.IGNORECASE)


def is_compressed(message: Any) -> bool:
    return hasattr(message, "format")


def is_depth(encoding: str) -> bool:
    return bool(_DEPTH.search(encoding))


def parse_pixel_range(text: str) -> PixelRange:
    if not text:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*[-:,\s]\s*([0-9]{1,5})\s*", text)
    if not match or not int(match[1]) < int(match[2]) < 1 << 16:
        raise ConfigError(f"The pixel range is {text!r}, but must be LOW:HIGH within 0:65535, such as 0:4095.")
    return int(match[1]), int(match[2])


def decode_message(message: Any, pixel_range: PixelRange = None) -> Rgb:
    """Decode a `sensor_msgs/Image` or `CompressedImage`. Raises `FrameError` if it holds no usable picture."""
    return (_decode_compressed if is_compressed(message) else _decode_raw)(message, pixel_range)


def decode_file(data: bytes, pixel_range: PixelRange = None) -> Rgb:
    """Decode the bytes of an image file, and turn it upright if a camera stored it sideways."""
    return _colour(_in_8_bits(_decompress(np.frombuffer(data, np.uint8), upright=True), pixel_range))


def check_size(height: int, width: int) -> None:
    if height <= 0 or width <= 0:
        raise FrameError(f"The image is empty ({width}x{height}).")
    if height * width > MAX_PIXELS:
        raise FrameError(f"The image is {width}x{height}, {_TOO_LARGE}")


@contextmanager
def opened(file: Path | BinaryIO) -> Iterator[PIL.Image.Image]:
    """Open an image, reading only its header, and check that its size is within the limit."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # About sizes, which are checked here, and damaged tags.
        try:
            image = PIL.Image.open(file)
        except PIL.Image.DecompressionBombError as error:
            raise FrameError(f"The image is {_TOO_LARGE}") from error
        except Exception as error:  # Each of Pillow's formats fails in its own way.
            raise FrameError("The data is not a JPEG, PNG or other known image, or its header is broken.") from error
        with image:
            check_size(image.height, image.width)
            yield image


def raw_rows(message: Any, rows: int, row_bytes: int) -> NDArray[np.uint8]:
    """Give the bytes of a `sensor_msgs/Image` as `rows x row_bytes`, without the padding of its rows."""
    step, data = int(message.step), np.frombuffer(message.data, np.uint8)
    if step < row_bytes:
        pixels = f"{message.width} {message.encoding} pixels"
        raise FrameError(f"The step is {step}, but a row of {pixels} takes {row_bytes} bytes.")
    if len(data) < rows * step:
        raise FrameError(f"The image has {len(data)} bytes of data, but {rows} rows of {step} take {rows * step}.")
    return np.ascontiguousarray(data[: rows * step].reshape(rows, step)[:, :row_bytes])


def fail(cause: str) -> NoReturn:
    """This stands in for the function that would have decoded something."""
    raise FrameError(cause)


def _decode_raw(message: Any, pixel_range: PixelRange) -> Rgb:
    height, width, step, encoding = int(message.height), int(message.width), int(message.step), message.encoding
    _refuse_other_kinds(encoding)
    if encoding.strip().lower() == "nv24":
        return _decode_nv24(np.frombuffer(message.data, np.uint8), height, width, step)
    if (layout := _LAYOUTS.get(encoding.strip().lower())) is None:
        raise FrameError(
            f"The encoding {encoding!r} is unknown. Publish RGB, BGR, mono, Bayer, YUV 4:2:2, NV12 or NV24."
        )
    check_size(height, width)
    if (layout.even_width and width % 2) or (layout.chroma_plane and height % 2):
        raise FrameError(f"{encoding} shares colour between pairs of pixels, so it cannot be {width}x{height}.")
    rows = height * 3 // 2 if layout.chroma_plane else height
    pixels: NDArray[Any] = raw_rows(message, rows, width * layout.channels * layout.sample_bytes)
    if layout.sample_bytes == 2:
        pixels = pixels.view(">u2" if message.is_bigendian else "<u2")
    return _convert(_in_8_bits(pixels.reshape(rows, width, layout.channels), pixel_range), layout.to_rgb)


def _decode_nv24(data: NDArray[np.uint8], height: int, width: int, step: int) -> Rgb:
    """A plane of brightness is followed by one of U and V in turn. Some drivers count all three in the step."""
    check_size(height, width)
    step = step // 3 if step >= 3 * width and len(data) < 3 * height * step else step
    if step < width or len(data) < 3 * height * step:
        raise FrameError(
            f"An nv24 image of {width}x{height} cannot have a step of {step} and {len(data)} bytes of data."
        )
    luma, chroma = np.split(data[: 3 * height * step], [height * step])
    planes = np.dstack([luma.reshape(height, step), chroma.reshape(height, step, 2)])[:, :width]
    return cast(Rgb, cv2.transform(np.ascontiguousarray(planes), _YUV_TO_RGB))


def _in_8_bits(pixels: NDArray[Any], pixel_range: PixelRange) -> NDArray[Any]:
    if pixels.itemsize == 1:
        return pixels
    values = np.require(pixels, np.uint16, "A")
    if pixel_range is None:
        colours = values[:, :, :3] if values.ndim == 3 else values
        least, most = int(colours.min()), int(colours.max())
        if least < most and (most < _DARKEST or most - least < _NARROWEST):
            usual = f"0:{(1 << most.bit_length() + most.bit_length() % 2) - 1}"
            raise FrameError(
                f"The 16-bit pixels use only {least} to {most}, so the picture would be dark or flat. Give the values "
                f"for black and white as --pixel-range, or pixel_range: {usual} for such a sensor, a thermal camera's "
                "own band, or 0:65535."
            )
    low, high = pixel_range or (0, 65535)
    return cv2.convertScaleAbs(np.maximum(values, low) - np.uint16(low) if low else values, alpha=255 / (high - low))


def _decode_compressed(message: Any, pixel_range: PixelRange) -> Rgb:
    _refuse_other_kinds(message.format)
    pixels = _in_8_bits(_decompress(np.frombuffer(message.data, np.uint8), upright=False), pixel_range)
    # image_transport writes "<camera's encoding>; <codec> compressed <channel order handed to OpenCV>".
    original, _, stored = message.format.lower().partition(";")
    if pixels.ndim == 2 and original.startswith("bayer") and original.strip() in _LAYOUTS:
        return _convert(pixels, _LAYOUTS[original.strip()].to_rgb)
    if pixels.ndim == 3 and "compressed rgb" in stored:
        return _convert(pixels, None)
    return _colour(pixels)


def _refuse_other_kinds(encoding: str) -> None:
    if _DEPTH.search(encoding):
        raise FrameError(f"{encoding!r} is a depth image. Choose the camera's colour or mono topic.")
    if _VIDEO.search(encoding):
        raise FrameError(f"{encoding!r} is a video packet. For H.264 or H.265, set the transport to h264 or h265.")


def _decompress(data: NDArray[np.uint8], *, upright: bool) -> NDArray[Any]:
    """Grey, or in OpenCV's order of channels."""
    with opened(io.BytesIO(data.data)) as image:
        if image.format == "PNG":
            _check_chunks(data.data)
        if image.format == "WEBP" and upright:  # OpenCV 4.11 would leave it sideways.
            try:
                return np.array(PIL.ImageOps.exif_transpose(image).convert("RGB"))[:, :, ::-1]
            except Exception as error:  # As in `opened`.
                raise FrameError(_BROKEN) from error
    flags = 0 if upright else cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise FrameError(_BROKEN)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise FrameError(f"The image holds {pixels.dtype} values, not 8 or 16-bit pixels.")
    return pixels


def _check_chunks(png: memoryview) -> None:
    """OpenCV fills as much memory as a chunk claims, so one bad byte would cost seconds and gigabytes."""
    at = 8
    while at < len(png) and bytes(png[at + 4 : at + 8]) != b"IEND":
        at += 12 + int.from_bytes(png[at : at + 4], "big")
    if at > len(png):
        raise FrameError(_BROKEN)


def _colour(pixels: NDArray[Any]) -> Rgb:
    return _convert(pixels, cv2.COLOR_GRAY2RGB if pixels.ndim == 2 else cv2.COLOR_BGR2RGB)


def _convert(pixels: NDArray[Any], code: int | None) -> Rgb:
    if code in _MOSAICS and min(pixels.shape[:2]) < 3:  # OpenCV would make it black.
        raise FrameError(f"A Bayer image of {pixels.shape[1]}x{pixels.shape[0]} is too small: it needs 3x3 pixels.")
    return cast(Rgb, pixels if code is None else cv2.cvtColor(pixels, code))


def _checked_range(text: str) -> str:
    try:
        parse_pixel_range(text)
    except ConfigError as error:
        raise ValueError(str(error).rstrip(".")) from error
    return text


PixelRangeText = Annotated[str, AfterValidator(_checked_range)]


def decode_picture(picture: Any, transfer: int) -> Rgb:
    """Convert a video's picture. HDR (ITU-R BT.2100) gets the colours that an ordinary camera would have given.

    `transfer` is the picture's transfer function, as ITU-T H.273 numbers them. Any but PQ and HLG is left alone.
    """
    if transfer not in (_PQ, _HLG):
        return np.asarray(picture.to_ndarray(format="rgb24"), np.uint8)
    light: Any = _light(transfer)[_signal(picture)]
    if transfer == _HLG:  # Its values are the scene's light, which a display of 1000 cd/m² shows with a gamma of 1.2.
        light *= cv2.pow(cv2.transform(light, _LUMINANCE), 0.2)[:, :, None]
    light = np.maximum(cv2.transform(light, _TO_BT709), 0)
    light = np.minimum(light, _KNEE) + (1 - _KNEE) * np.tanh(np.maximum(light - _KNEE, 0) / (1 - _KNEE))
    return np.asarray(cv2.convertScaleAbs(cv2.pow(light, 1 / 2.4), alpha=255), np.uint8)  # ITU-R BT.1886


def _signal(picture: Any) -> NDArray[np.uint16]:
    """Give 16-bit R'G'B'. PyAV 16 would convert it with the matrix of BT.601."""
    black, luma, chroma = (0, 65535, 65535) if picture.color_range == _FULL_RANGE else (4096, 56064, 57344)
    matrix = _FROM_YCBCR * 65535 / [luma, chroma, chroma]
    affine = np.column_stack([matrix, -matrix @ [black, 32768, 32768]])
    return np.asarray(cv2.transform(picture.to_ndarray(format="yuv444p16le"), affine), np.uint16)


@functools.cache
def _light(transfer: int) -> NDArray[np.float32]:
    """Give the light of each 16-bit value, with 1 for white."""
    signal = np.linspace(0, 1, 1 << 16)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        nits = 10000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.asarray(np.where(signal <= 0.5, signal**2 / 3, bright) * (1000 / _WHITE) ** (1 / 1.2), np.float32)
    return np.asarray(nits / _WHITE, np.float32)
