"""The frames of one input that went worst, kept as it is replayed."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from bnn_perception.evaluation.metrics.segmentation import CONFIDENT
from bnn_perception.evaluation.suite.judge import Judgement
from bnn_perception.evaluation.suite.shard import PicturedFrame
from bnn_perception.inference.loop import Result
from bnn_perception.model.manifest import Description
from bnn_perception.render.jpeg import to_jpeg
from bnn_perception.render.overlays import draw_mistakes, draw_steering
from bnn_perception.replay.drive import PICTURE_WIDTH, draw_pictures

SHOWN = 3
_APART = 2.0
"""Seconds between two frames of one section, since neighbours are near copies."""


class Section(NamedTuple):
    title: str
    describe: Callable[[float], str]


SECTIONS = {
    "wrong_pixels": Section("Worst segmentation", lambda share: f"{share:.0%} of pixels wrong"),
    "confident_pixels": Section(
        "Confident mistakes in segmentation", lambda share: f"{share:.1%} of pixels wrong and {CONFIDENT:.0%} sure"
    ),
    "familiar_but_wrong": Section("Familiar, but wrong", lambda share: f"{share:.0%} of pixels wrong"),
    "strange_but_right": Section("Strange, but right", lambda share: f"{-share:.0%} of pixels wrong"),
    "wrong_angle": Section("Worst steering", lambda angle: f"{math.degrees(angle):.2f}° off"),
    "confident_angle": Section(
        "Confident mistakes in steering", lambda z: f"{z:.1f} standard deviations off, outside its 90% interval"
    ),
    "missed": Section("Out of distribution, but least strange", lambda score: f"novelty {-score:.3f}"),
    "strange": Section("In distribution, but strangest", lambda score: f"novelty {score:.3f}"),
}


class Gallery:
    def __init__(self, manifest: Description) -> None:
        self._manifest = manifest
        self._kept: dict[str, list[tuple[PicturedFrame, dict[str, bytes]]]] = defaultdict(list)

    def offer(self, result: Result, judgement: Judgement, *, time: float, file: str) -> None:
        pictures, p_value = None, result.prediction.ood.p_value if self._manifest.novelty else None
        for section, fault in judgement.faults.items():
            kept = self._kept[section]
            near = [pictured for pictured, _ in kept if abs(pictured.time - time) < _APART]
            if any(pictured.fault >= fault for pictured in near) or (len(kept) == SHOWN and kept[-1][0].fault >= fault):
                continue
            pictures = pictures or self._draw(result, judgement)
            pictured = PicturedFrame(
                section=section, fault=fault, time=time, file=file, p_value=p_value, flagged_by=result.flagged_by
            )
            rivals = [(pictured, pictures), *(pair for pair in kept if pair[0] not in near)]
            self._kept[section] = sorted(rivals, key=lambda pair: -pair[0].fault)[:SHOWN]

    def pictured_frames(self) -> list[tuple[PicturedFrame, dict[str, bytes]]]:
        return [pair for kept in self._kept.values() for pair in kept]

    def _draw(self, result: Result, judgement: Judgement) -> dict[str, bytes]:
        pictures = draw_pictures(result, self._manifest)
        if judgement.pixels:
            pictures["mistakes"] = to_jpeg(draw_mistakes(result.rgb, *judgement.pixels, width=PICTURE_WIDTH))
            pictures.pop("novelty", None)
        if judgement.angle is not None and result.prediction.steering:
            pictures["camera"] = to_jpeg(draw_steering(result, width=PICTURE_WIDTH, truth=judgement.angle))
        return pictures
