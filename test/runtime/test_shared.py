import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bnn_perception import Perception
from bnn_perception.model.bundle import Bundle
from bnn_perception.runtime.shared import SharedBackbones
from support.commands import here
from support.scenes import save, strange


class Slow:
    """Its first batch waits for `go`."""

    def __init__(self):
        self.batches, self.started, self.go = [], threading.Event(), threading.Event()

    def __call__(self, images):
        self.started.set()
        self.go.wait(30)
        self.batches.append(len(images))
        if images.shape[1] == 9:
            raise RuntimeError("out of memory")
        return images + 100


def test_frames_that_wait_together_are_batched_and_each_camera_gets_its_own_result():
    backbone, shared = Slow(), SharedBackbones(7)
    cameras = [shared.get("same", lambda: backbone, 8) for _ in range(7)]  # The last one never sends a frame.
    with ThreadPoolExecutor(6) as pool:
        answers = []
        for number, width in enumerate([2, 2, 2, 3, 9, 2]):
            answers.append(pool.submit(cameras[number], torch.full((1, width), number)))
            backbone.started.wait(30)
        while len(cameras[0]._waiting) < 5:
            assert not answers[0].done()
        backbone.go.set()
    with pytest.raises(RuntimeError, match="out of memory"):
        answers.pop(4).result()
    assert [int(answer.result()[0, 0]) for answer in answers] == [100, 101, 102, 103, 105]
    assert sorted(backbone.batches) == [1, 1, 1, 3]


def test_cameras_with_their_own_calibrations_share_one_backbone_and_give_what_they_would_alone(
    tiny, tmp_path, monkeypatch
):
    for index in range(40):
        save(tmp_path / "ordinary" / f"{index}.png", strange(index))
    assert here("calibrate", tmp_path / "ordinary", "--model", tiny, "--out", tmp_path / "rear") == 0
    settings = [{}, {"calibration": tmp_path / "rear", "steering": False, "samples": 8}]
    alone = [Perception.load(tiny, device="cpu", **own)(strange(99)) for own in settings]
    loads, load, shared = [], Bundle.onnx_backbone, SharedBackbones(2)
    monkeypatch.setattr(Bundle, "onnx_backbone", lambda *given, **named: loads.append(None) or load(*given, **named))
    cameras = [Perception.load(tiny, device="cpu", shared=shared, **own) for own in settings]
    together = [camera(strange(99)) for camera in cameras]
    assert [(p.ood, p.means, p.steering is None) for p in together] == [
        (p.ood, p.means, p.steering is None) for p in alone
    ]
    assert (len(loads), [p.ood.flagged for p in together]) == (1, [True, False])
