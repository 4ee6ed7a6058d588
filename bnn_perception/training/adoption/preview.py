"""`overlays.jpg`: a few familiar frames as the network is given them, and what the new bundle makes of them."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from bnn_perception.inference.loop import FrameLoop
from bnn_perception.model.framing import InputSpec
from bnn_perception.render import legend
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.render.overlays import draw_overlay, draw_steering, fit_width, overlay_names
from bnn_perception.sources import Frame

_WIDTH = 400


def write_preview(loop: FrameLoop, spec: InputSpec, frames: Sequence[Frame], target: Path) -> None:
    manifest, rows = loop.perception.manifest, []
    for frame in frames:
        loop.restart()
        result = loop.process(frame)
        pictures = [draw_steering(result, width=_WIDTH)] if manifest.steering else []
        if not manifest.answers:
            framed = spec.framed(torch.from_numpy(result.rgb.copy()).permute(2, 0, 1)[None])[0].permute(1, 2, 0).numpy()
            legend.caption(given := fit_width(np.ascontiguousarray(framed), _WIDTH), "the network's input", alarm=False)
            pictures.insert(0, given)
        pictures += [draw_overlay(name, result, manifest, width=_WIDTH) for name in overlay_names(manifest)]
        height = max(map(len, pictures)) + 4
        padded = (cv2.copyMakeBorder(p, 0, height - len(p), 0, _WIDTH + 4 - p.shape[1], 0) for p in pictures)
        rows.append(np.hstack(list(padded)))
    target.write_bytes(to_jpeg(np.vstack(rows), quality=88))
