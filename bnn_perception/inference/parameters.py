"""The perception node's parameters, with their meanings and limits. Replay and evaluation take the same ones."""

from typing import Any, Literal

from pydantic import Field, model_validator

from bnn_perception.ood.alarm import CLEAR_AFTER, RAISE_AFTER
from bnn_perception.schema import MAX_SAMPLES, MIN_SAMPLES, Schema
from bnn_perception.sources.images import PixelRangeText

NODE_NAME = "bnn_perception"
LIVE = frozenset({"samples", "overlay_rate", "input_timeout", "inference_timeout"})
"""These can change at any time; the others only while the node is unconfigured."""
Transport = Literal["raw", "compressed", "h264", "h265", "ffmpeg", "foxglove"]
AlarmOn = Literal["novelty", "expected_error", "either"]


class LoopParameters(Schema):
    """These decide what becomes of a frame."""

    model: str = Field("road", min_length=1, description="A bundle's name or folder, or package.module:factory.")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:[0-9]+)?)$", description="auto, cpu, cuda or cuda:N.")
    precision: Literal["auto", "float32", "float16", "int8"] = Field(
        "auto", description="auto is float16 on CUDA, and the bundle's own on a CPU. int8 is for a CPU."
    )
    backend: Literal["auto", "torch", "onnx", "tensorrt"] = Field(
        "auto", description="auto is ONNX Runtime for a mobile backbone on a CPU, and otherwise torch."
    )
    calibration: str = Field("", description="A folder that `bnn calibrate` wrote for this model.")
    samples: int = Field(32, ge=MIN_SAMPLES, le=MAX_SAMPLES, description="Networks sampled for each frame.")
    seed: int = Field(0, ge=0, description="Chooses the sampled networks.")
    resample: bool = Field(False, description="Draw new networks for each frame, from the seed and its stamp.")
    steering: bool = Field(True, description="Predict steering. Switch it off for a camera that does not face ahead.")
    ignore_mask: str = Field("", description="An image that is white where pixels stay out of the frame's scores.")
    pixel_range: PixelRangeText = Field("", description="For 16-bit images, the values for black and white: LOW:HIGH.")
    alarm_on: AlarmOn = Field(
        "either",
        description="What raises the alarm: novelty, expected_error, or either, which is all that the model has.",
    )
    expected_error_limit: float = Field(
        0.0, ge=0, lt=1, description="The share of expected error above which a frame is flagged. 0 takes the model's."
    )
    alarm_raise_after: float = Field(
        RAISE_AFTER, ge=0, le=60, description="Seconds more flagged than unflagged before the alarm rises."
    )
    alarm_clear_after: float = Field(CLEAR_AFTER, ge=0, le=60, description="Seconds unflagged before it clears.")

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, values: Any) -> Any:
        """A stored parameter file may name the device `cpu-int8`, which stood for the CPU with the precision int8."""
        if not isinstance(values, dict) or values.get("device") != "cpu-int8":
            return values
        if values.get("precision", "auto") not in ("auto", "int8"):
            raise ValueError(
                f"the device cpu-int8 contradicts the precision {values['precision']}; choose the device cpu"
            )
        return values | {"device": "cpu", "precision": "int8"}


class Parameters(LoopParameters):
    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager.")
    require_alarm: bool = Field(True, description="Refuse to start with a model that can raise no alarm.")
    transport: Transport = Field("raw", description="raw, compressed, or for video h264, h265, ffmpeg or foxglove.")
    answer_topic: str = Field(
        "", description="For a bundle that listens, their node's topic. Empty takes the bundle's."
    )
    reliability: Literal["best_effort", "reliable"] = Field(
        "best_effort", description="QoS of the image subscription. best_effort suits any camera."
    )
    base_frame: str = Field("base_link", min_length=1, description="Frame of steering and markers, at the rear axle.")
    wheelbase: float = Field(0.0, ge=0, le=20, description="Metres, for the markers. 0 takes the bundle's.")
    overlay_width: int = Field(640, ge=64, le=4096, description="The most pixels across an overlay.")
    overlay_rate: float = Field(10.0, ge=0.01, le=1000, description="The most overlays a second.")
    input_timeout: float = Field(1.5, gt=0, le=3600, description="Seconds with no image before it is reported.")
    inference_timeout: float = Field(
        2.0, gt=0, le=3600, description="Seconds after which a frame has hung, if that is also ten times the usual."
    )
    warm_up_width: int = Field(640, ge=1, le=8000, description="The camera's width, to have the first frame on time.")
    warm_up_height: int = Field(480, ge=1, le=8000, description="The camera's height, likewise.")
    cpu_threads: int = Field(0, ge=0, le=256, description="Threads for inference on the CPU. 0 leaves it to torch.")
    diagnostic_name: str = Field("", description="Name in /diagnostics. Empty takes the node's full name.")
    label_info: bool = Field(False, description="Publish the class names as a latched vision_msgs/LabelInfo.")
