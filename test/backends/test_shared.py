import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from bnn_perception import Perception
from bnn_perception.backends.interface import Measures
from bnn_perception.backends.shared import SharedBackends
from bnn_perception.model.bundle import Bundle
from support.commands import here
from support.scenes import save, strange


class Slow:
    """Its first batch waits for `go`."""

    batch_size = 8

    def __init__(self):
        self.batches, self.started, self.go = [], threading.Event(), threading.Event()

    def resample(self, seed, samples):
        self.seed = seed

    def __call__(self, frames):
        self.started.set()
        self.go.wait(30)
        self.batches.append(len(frames))
        if self.seed == 9:
            raise RuntimeError("out of memory")
        return Measures(novelty=frames + 100 * self.seed)


def test_frames_that_wait_together_are_batched_and_each_camera_gets_its_own_result():
    backend, shared = Slow(), SharedBackends(7)
    cameras = [shared.for_camera("same", lambda: backend) for _ in range(7)]  # The last one never sends a frame.
    with ThreadPoolExecutor(6) as pool:
        answers = []
        for number, seed in enumerate([0, 0, 0, 1, 9, 0]):
            cameras[number].resample(seed, 32)
            answers.append(pool.submit(cameras[number], torch.full((1, 2), number)))
            backend.started.wait(30)
        while len(cameras[0]._queue._waiting) < 5:
            assert not answers[0].done()
        backend.go.set()
    with pytest.raises(RuntimeError, match="out of memory"):
        answers.pop(4).result()
    assert [int(answer.result().novelty[0, 0]) for answer in answers] == [0, 1, 2, 103, 5]
    assert sorted(backend.batches) == [1, 1, 1, 3]


def test_cameras_with_their_own_calibrations_share_one_trunk_and_give_what_they_would_alone(
    tiny, tmp_path, monkeypatch
):
    for index in range(40):
        save(tmp_path / "ordinary" / f"{index}.png", strange(index))
    assert here("calibrate", tmp_path / "ordinary", "--model", tiny, "--out", tmp_path / "rear") == 0
    settings = [{}, {"calibration": tmp_path / "rear", "steering": False}]
    alone = [Perception.load(tiny, device="cpu", **own)(strange(99)) for own in settings]
    loads, load, shared = [], Bundle.load_trunk, SharedBackends(2)
    monkeypatch.setattr(Bundle, "load_trunk", lambda bundle: loads.append(None) or load(bundle))
    cameras = [Perception.load(tiny, device="cpu", shared=shared, **own) for own in settings]
    together = [camera(strange(99)) for camera in cameras]
    assert [(p.ood, p.means, p.steering is None) for p in together] == [
        (p.ood, p.means, p.steering is None) for p in alone
    ]
    assert (len(loads), [p.ood.flagged for p in together]) == (1, [True, False])
