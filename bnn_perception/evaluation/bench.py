"""`bnn bench`: what a frame costs on this machine."""

import dataclasses
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from bnn_perception.errors import ConfigError
from bnn_perception.model.backbone import backbone_checksum
from bnn_perception.model.bundle import AnyBundle
from bnn_perception.progress import track
from bnn_perception.runtime.perception import Perception
from bnn_perception.sources.images import Rgb
from bnn_perception.uncertainty.tensors import dummy_image

_SHAPES = {"facebook/dinov2-small": {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14, "image_size": 518}}
_WARM_UP_FRAMES = 3
_STAGED_FRAMES = 9


@dataclass(frozen=True)
class Cost:
    """This is the cost of going from a frame in host memory to all its results in host memory."""

    model: str
    backend: str
    fallbacks: tuple[str, ...]
    hardware: str
    samples: int
    width: int
    height: int
    frames: int
    median_ms: float
    p99_ms: float
    stages_ms: dict[str, float]
    """Medians, from further frames on the plain path."""
    peak_resident_mb: float
    peak_gpu_mb: float | None


def measure(perception: Perception, *, width: int, height: int, frames: int) -> Cost:
    pictures = [picture(height, width, seed) for seed in range(2)]
    times, answer = [], perception.model.any_answer((height, width))
    for index in track(range(_WARM_UP_FRAMES + frames), "timing"):
        start = time.perf_counter()
        perception(pictures[index % 2], answer)
        times.append(1000 * (time.perf_counter() - start))
    median, p99 = np.percentile(times[_WARM_UP_FRAMES:], [50, 99]).tolist()
    staged = [perception.time_stages(pictures[index % 2]) for index in range(min(frames, _STAGED_FRAMES))]
    on_gpu = perception.device.type == "cuda"
    return Cost(
        model=perception.manifest.name,
        backend=perception.backend,
        fallbacks=perception.fallbacks,
        hardware=hardware(perception.device),
        samples=perception.samples,
        width=width,
        height=height,
        frames=frames,
        median_ms=median,
        p99_ms=p99,
        stages_ms={stage: 1000 * float(np.median([frame[stage] for frame in staged])) for stage in staged[0]},
        peak_resident_mb=peak_resident_mb(),
        peak_gpu_mb=torch.cuda.max_memory_allocated(perception.device) / 1e6 if on_gpu else None,
    )


def picture(height: int, width: int, seed: int = 0) -> Rgb:
    return dummy_image(height, width, seed)[0].permute(1, 2, 0).contiguous().numpy()


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    names = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return f"{names[0] if names else 'CPU'}, {torch.get_num_threads()} threads, torch {torch.__version__}"


def peak_resident_mb(process: int | str = "self") -> float:
    """Return the peak resident memory. `ru_maxrss` would start at the size of the process that started this one."""
    return int(re.findall(rb"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_bytes())[0]) * 1024 / 1e6


def with_random_backbone(bundle: AnyBundle, folder: Path) -> AnyBundle:
    """Return the bundle on a backbone of the same shape, made in `folder`.

    It costs the same, and its results mean nothing.
    """
    spec = bundle.manifest.trunk
    if spec.name not in _SHAPES:
        raise ConfigError(f"Random weights can stand in for {', '.join(_SHAPES)}, but the backbone is {spec.name}.")
    transformers.utils.logging.disable_progress_bar()
    transformers.Dinov2Model(transformers.Dinov2Config(**_SHAPES[spec.name])).save_pretrained(folder)
    backbone = spec.model_copy(update={"name": str(folder), "sha256": backbone_checksum(folder)})
    manifest: Any = bundle.manifest.model_copy(update={"trunk": backbone})
    return dataclasses.replace(bundle, manifest=manifest, folder=None)
