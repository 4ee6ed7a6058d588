"""What the diagnostics say, for results of the real loop."""

import dataclasses

import pytest

from bnn_perception import Perception
from bnn_perception.inference.parameters import LoopParameters
from bnn_perception.ood.risk import NOT_FITTED
from bnn_perception.ros.perception.health import Health
from bnn_perception.runtime.loop import FrameLoop
from support.scenes import frame_of, road, strange


def diagnosed(perception, pictures, **parameters):
    loop, health = FrameLoop(perception, LoopParameters(**parameters)), Health(("novelty", "expected_error"))
    for index, rgb in enumerate(pictures):
        health.note_result(loop.process(frame_of(rgb, index * 10**8)))
    return " ".join(text for _, text in health.findings(perception, "/image")), health.values(perception)


@pytest.mark.parametrize(
    ("pictures", "limit", "causes"),
    [
        ([road()], 0.99, ""),
        ([road()], 1e-9, "expected_error"),
        ([strange()], 1e-9, "novelty expected_error"),
        ([strange(), road()], 0.99, "novelty"),
    ],
)
def test_they_say_what_holds_the_alarm_up(perception, pictures, limit, causes):
    text, values = diagnosed(perception, pictures, expected_error_limit=limit)
    assert values["alarm_cause"] == causes
    assert ("novelty" in text) == ("novelty" in causes)
    assert ("expected error" in text) == ("expected_error" in causes)


def test_they_say_why_there_is_no_bound(perception):
    assert diagnosed(perception, [road()])[1]["why_no_bound"] == ""
    unbounded = perception.manifest.model_copy(update={"risk": perception.manifest.risk.without_bounds()})
    bundle = dataclasses.replace(perception.model.bundle, manifest=unbounded)
    _, values = diagnosed(Perception(bundle, device="cpu"), [road()])
    assert (values["error_bound"], values["why_no_bound"]) == ("1.0000", NOT_FITTED)
