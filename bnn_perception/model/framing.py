"""How a camera's frame becomes an adopted network's input, and how its output is put back on the camera's pixels."""

from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import BeforeValidator, Field, StrictInt, model_validator
from torch import Tensor
from torch.nn import functional

from bnn_perception.classes import Byte
from bnn_perception.errors import FrameError
from bnn_perception.model import resizing
from bnn_perception.schema import NonZero, Schema
from bnn_perception.uncertainty.tensors import resize

Side = Annotated[StrictInt, Field(ge=1, le=8192)]
Cut = Annotated[StrictInt, Field(ge=0)] | Annotated[float, Field(ge=0, lt=1, strict=True)]
"""Pixels if it is a whole number, and otherwise a share of the frame."""
Layout = Annotated[Literal["nchw", "nhwc"], BeforeValidator(lambda text: str(text).lower())]
Interpolation = Literal[
    "opencv_linear", "opencv_area", "opencv_cubic", "opencv_nearest", "linear", "antialias", "area", "cubic", "nearest"
]
"""As `cv2.resize` does it, or as torch does."""
Order = Literal["rgb", "bgr", "yuv", "grey"]
_MODES = {"linear": "bilinear", "area": "area", "cubic": "bicubic", "nearest": "nearest"}
_LUMA = (0.299, 0.587, 0.114)


def _for_each_channel(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def of(self, images: Tensor) -> Tensor:
        return images[..., self.top : self.top + self.height, self.left : self.left + self.width]

    def scaled(self, old: tuple[int, int], new: tuple[int, int]) -> "Box":
        """Give the same part of a picture at another size. Both sizes are (height, width)."""
        top, left = (
            min(new[0] - 1, round(self.top * new[0] / old[0])),
            min(new[1] - 1, round(self.left * new[1] / old[1])),
        )
        bottom, right = (
            round((self.top + self.height) * new[0] / old[0]),
            round((self.left + self.width) * new[1] / old[1]),
        )
        return Box(top, left, max(1, bottom - top), max(1, right - left))

    def within(self, images: Tensor, size: tuple[int, int], fill: float = 0) -> Tensor:
        """Put images of this box's size at its place in a picture of `size`."""
        padding = self.left, size[1] - self.left - self.width, self.top, size[0] - self.top - self.height
        return functional.pad(images, padding, value=fill) if any(padding) else images


class Crop(Schema):
    """This is what is cut from each edge of the camera's frame."""

    top: Cut = 0
    bottom: Cut = 0
    left: Cut = 0
    right: Cut = 0


class Letterbox(Schema):
    fill: Byte = 114
    place: Literal["centre", "top_left"] = "centre"


class InputChoice(Schema):
    """The network is given (pixel * scale - mean) / std. What is `None` is read from the network."""

    size: tuple[Side, Side] | None = None
    """Width and height."""
    scale: NonZero | None = None
    mean: Annotated[list[float], BeforeValidator(_for_each_channel), Field(min_length=1, max_length=3)] | None = None
    std: Annotated[list[NonZero], BeforeValidator(_for_each_channel), Field(min_length=1, max_length=3)] | None = None
    order: Annotated[Order, BeforeValidator(lambda text: str(text).lower())] | None = None
    layout: Layout | None = None
    interpolation: Interpolation | None = None
    crop: Crop = Crop()
    letterbox: Annotated[Letterbox | None, BeforeValidator(lambda on: {} if on is True else on or None)] = None


class InputSpec(InputChoice):
    size: tuple[Side, Side]
    scale: NonZero = 1 / 255
    mean: list[float] = Field(default=[0.0])
    std: list[NonZero] = Field(default=[1.0])
    order: Order = "rgb"
    layout: Layout = "nchw"
    interpolation: Interpolation = "linear"
    type: Literal["float32", "float16", "uint8"] = "float32"

    @model_validator(mode="after")
    def _fits_the_channels(self) -> "InputSpec":
        if not {len(self.mean), len(self.std)} <= {1, 1 if self.order == "grey" else 3}:
            raise ValueError("`mean` and `std` must each be one number, or one for each channel")
        if self.type == "uint8" and (self.scale, {*self.mean}, {*self.std}) != (1, {0}, {1}):
            raise ValueError("the network takes 8-bit pixels, so leave out `scale`, `mean` and `std`")
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.size[1], self.size[0]

    def seen(self, camera: tuple[int, int]) -> Box:
        """Give the part that the network sees of a frame of this height and width."""
        crop, (height, width) = self.crop, camera
        cuts = zip((crop.top, crop.bottom, crop.left, crop.right), (height, height, width, width), strict=True)
        top, bottom, left, right = (cut if isinstance(cut, int) else round(cut * side) for cut, side in cuts)
        if top + bottom >= height or left + right >= width:
            raise FrameError(f"The network's crop leaves nothing of a frame of {width}x{height}.")
        return Box(top, left, height - top - bottom, width - left - right)

    def filled(self, camera: tuple[int, int]) -> Box:
        """Give the part of the network's input that holds the picture."""
        if not self.letterbox:
            return Box(0, 0, *self.shape)
        (height, width), seen = self.shape, self.seen(camera)
        scale = min(height / seen.height, width / seen.width)
        rows, columns = max(1, round(scale * seen.height)), max(1, round(scale * seen.width))
        if self.letterbox.place == "top_left":
            return Box(0, 0, rows, columns)
        return Box((height - rows) // 2, (width - columns) // 2, rows, columns)

    def of(self, frames: Tensor) -> Tensor:
        """Give the network's input for uint8 `batch x H x W x 3` frames."""
        return self.normalised(self.framed(frames.permute(0, 3, 1, 2)))

    def framed(self, images: Tensor) -> Tensor:
        """Crop, resize and letterbox uint8 `batch x 3 x H x W`."""
        camera = int(images.shape[2]), int(images.shape[3])
        part, box = self.seen(camera).of(images), self.filled(camera)
        if self.interpolation in resizing.INTERPOLATIONS:
            part = resizing.resize(part, (box.height, box.width), resizing.INTERPOLATIONS[self.interpolation])
        elif self.interpolation == "antialias":
            part = resize(part, (box.height, box.width))
        elif self.interpolation == "linear" and part.dtype == torch.uint8 and part.is_cpu:  # This kernel is faster.
            part = functional.interpolate(part, (box.height, box.width), mode="bilinear")
        else:
            part = functional.interpolate(part.float(), (box.height, box.width), mode=_MODES[self.interpolation])
            part = part.round().clamp(0, 255).to(torch.uint8)
        return box.within(part, self.shape, self.letterbox.fill if self.letterbox else 0)

    def normalised(self, framed: Tensor) -> Tensor:
        """Give the network's input for what `framed` gave."""
        pixels = framed.float()
        if self.order == "grey":
            pixels = (pixels * pixels.new_tensor(_LUMA).view(3, 1, 1)).sum(dim=1, keepdim=True).round()
        elif self.order == "bgr":
            pixels = pixels[:, [2, 1, 0]]
        elif self.order == "yuv":
            pixels = resizing.to_yuv(pixels)
        mean, std = (pixels.new_tensor(values).view(-1, 1, 1) for values in (self.mean, self.std))
        pixels = ((pixels * self.scale - mean) / std).to(getattr(torch, self.type))
        return (pixels.permute(0, 2, 3, 1) if self.layout == "nhwc" else pixels).contiguous()

    def without_letterbox(self, maps: Tensor, camera: tuple[int, int]) -> Tensor:
        """Give the part of the network's `... x h x w` output that shows `seen`."""
        if not self.letterbox:
            return maps
        box, size = self.filled(camera), (int(maps.shape[-2]), int(maps.shape[-1]))
        coarse = box.scaled(self.shape, size)
        if coarse.scaled(size, self.shape) == box:
            return coarse.of(maps)
        return box.of(functional.interpolate(maps, self.shape, mode="bilinear"))  # The edge cuts through a cell.
