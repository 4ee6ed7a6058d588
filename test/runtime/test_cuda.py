"""The whole CUDA path, on the shipped heads and a random backbone of the shipped shape. It downloads nothing."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import RestartError
from bnn_perception.heads.reduction import reduce_with_torch
from bnn_perception.runtime import cuda
from bnn_perception.runtime.shared import SharedBackbones
from bnn_perception.uncertainty.tensors import resize
from support.networks import random_adoption, reduction_cases, road_on, save_backbone

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
FASTEST = "CUDA graph, float16, Triton"


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("trunk"), hidden_size=384, num_attention_heads=6, image_size=518)


@pytest.fixture
def load(backbone):
    return lambda device, **options: Perception(road_on(backbone), device=device, **options)


def frame(seed, height=1080, width=1920):
    blotches = np.random.default_rng(seed).integers(0, 256, (1, 3, 9, 12), np.uint8)
    return resize(torch.from_numpy(blotches), (height, width))[0].permute(1, 2, 0).numpy()


def assert_agree(actual, expected):
    maps, reference = actual.segmentation, expected.segmentation
    assert np.abs(maps.probabilities - reference.probabilities).sum(axis=0).mean() < 0.03
    assert (maps.labels == reference.labels).mean() > 0.95
    assert actual.means.mutual_information == pytest.approx(expected.means.mutual_information, rel=0.05)
    assert actual.ood.score == pytest.approx(expected.ood.score, abs=0.003)
    if steering := expected.steering:
        np.testing.assert_allclose(actual.steering.samples, steering.samples, atol=0.2 * steering.samples.std())


def test_the_kernel_equals_the_plain_reduction():
    from bnn_perception.runtime.kernel import reduce_with_triton

    for logits, detail in reduction_cases():
        result = reduce_with_triton(logits.cuda(), None if detail is None else detail.cuda())
        torch.testing.assert_close(result, reduce_with_torch(logits, detail), atol=1e-4, rtol=0, check_device=False)


def test_the_graph_follows_the_cpu_through_new_frames_seeds_counts_and_sizes(load):
    gpu, cpu = load("cuda"), load("cpu")
    gpu.warm_up(1080, 1920)
    for seed, samples, rgb in [(0, 32, frame(1)), (0, 32, frame(2)), (5, 32, frame(2)), (5, 7, frame(3, 481, 641))]:
        for perception in (gpu, cpu):
            perception.reseed(seed)
            perception.samples = samples
        assert_agree(gpu(rgb), cpu(rgb))
        assert (gpu.backend, gpu.fallbacks) == (FASTEST, ())


def test_results_survive_the_next_frame_and_repeat(load):
    gpu = load("cuda")
    first = gpu(frame(1))
    kept = first.segmentation.entropy.copy()
    assert not np.array_equal(gpu(frame(2)).segmentation.entropy, kept)
    np.testing.assert_array_equal(first.segmentation.entropy, kept)
    np.testing.assert_array_equal(gpu(frame(1)).segmentation.entropy, kept)


def test_it_runs_without_triton(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "bnn_perception.runtime.kernel", None)
    gpu = load("cuda")
    assert_agree(gpu(frame(1)), load("cpu")(frame(1)))
    assert (gpu.backend, len(gpu.fallbacks)) == ("CUDA graph, float16, no Triton", 1)


def test_it_runs_plain_cuda_if_a_capture_begins_and_fails(load, monkeypatch):
    gpu, begun = load("cuda"), []
    sample = gpu.model.sample

    def failing(*arguments, **options):
        samples = sample(*arguments, **options)
        if torch.cuda.is_current_stream_capturing():
            begun.append(None)
            raise RuntimeError("this cannot be captured")
        return samples

    monkeypatch.setattr(gpu.model, "sample", failing)
    assert_agree(gpu(frame(1)), load("cpu")(frame(1)))
    assert len(begun) == 2
    assert (gpu.backend, len(gpu.fallbacks)) == ("plain CUDA, float32", 2)


def test_a_capture_that_cuda_itself_ends_asks_for_a_new_process():
    program = "import torch; from bnn_perception.runtime.cuda import Graphed; Graphed(float)(torch.ones(1).cuda())"
    assert (
        RestartError.__name__ in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


def test_an_adopted_network_gets_the_graph_and_keeps_its_mask(backbone):
    gpu, cpu = (Perception(random_adoption(road_on(backbone), "segmentation"), device=on) for on in ("auto", "cpu"))
    for rgb in (frame(1), frame(2, 481, 641)):
        actual, expected = gpu(rgb), cpu(rgb)
        assert_agree(actual, expected)
        assert (actual.segmentation.labels == expected.segmentation.labels).mean() > 0.999
    assert gpu.backend == FASTEST


def test_six_cameras_with_their_own_sample_counts_share_a_backbone(load):
    shared, frames = SharedBackbones(6), [frame(seed) for seed in range(6)]
    cameras = [load("cuda", shared=shared, samples=8 + number) for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda camera, rgb: [camera(rgb) for _ in range(20)][-1], cameras, frames))
    cpu = load("cpu")
    for camera, rgb, result in zip(cameras, frames, results, strict=True):
        cpu.samples = camera.samples
        assert_agree(result, cpu(rgb))
        assert camera.fallbacks == ()


def test_more_shapes_than_the_cache_holds(load, monkeypatch):
    monkeypatch.setattr(cuda, "GRAPHS_KEPT", 4)
    gpu, cpu = load("cuda"), load("cpu")
    for width in (300, 500, 800, 1200, 300, 1200):
        assert_agree(gpu(frame(1, 400, width)), cpu(frame(1, 400, width)))
    assert (gpu.backend, gpu.fallbacks) == (FASTEST, ())
