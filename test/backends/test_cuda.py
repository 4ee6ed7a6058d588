"""The whole CUDA path, on the shipped heads and a random trunk of the shipped shape. It downloads nothing."""

import dataclasses
import sys

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.model.bundle import load_bundle
from bnn_perception.model.trunk import trunk_checksum
from bnn_perception.tasks.images import resize
from bnn_perception.tasks.reduction import reduce_with_torch
from support.networks import reduction_cases, save_trunk

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]
FASTEST = "CUDA graph, float16, Triton"


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    trunk = save_trunk(tmp_path_factory.mktemp("trunk"), hidden_size=384, num_attention_heads=6, image_size=518)

    def load(device):
        bundle = load_bundle("road")
        spec = bundle.manifest.trunk.model_copy(update={"name": str(trunk), "sha256": trunk_checksum(trunk)})
        manifest = bundle.manifest.model_copy(update={"trunk": spec})
        return Perception(dataclasses.replace(bundle, manifest=manifest), device=device)

    return load


def frame(seed, height=1080, width=1920):
    blotches = np.random.default_rng(seed).integers(0, 256, (1, 3, 9, 12), np.uint8)
    return resize(torch.from_numpy(blotches), (height, width))[0].permute(1, 2, 0).numpy()


def assert_agree(actual, expected):
    maps, reference = actual.segmentation, expected.segmentation
    assert np.abs(maps.probabilities - reference.probabilities).sum(axis=0).mean() < 0.03
    assert (maps.labels == reference.labels).mean() > 0.95
    assert actual.means.mutual_information == pytest.approx(expected.means.mutual_information, rel=0.05)
    assert actual.ood.score == pytest.approx(expected.ood.score, abs=0.003)
    np.testing.assert_allclose(
        actual.steering.samples, expected.steering.samples, atol=0.2 * expected.steering.samples.std()
    )


def test_the_kernel_equals_the_plain_reduction():
    from bnn_perception.backends.kernel import reduce_with_triton

    for logits, detail in reduction_cases():
        result = reduce_with_triton(logits.cuda(), detail.cuda()).cpu()
        torch.testing.assert_close(result, reduce_with_torch(logits, detail), atol=1e-4, rtol=0)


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
    monkeypatch.setitem(sys.modules, "bnn_perception.backends.kernel", None)
    gpu = load("cuda")
    assert_agree(gpu(frame(1)), load("cpu")(frame(1)))
    assert (gpu.backend, len(gpu.fallbacks)) == ("CUDA graph, float16, no Triton", 1)


def test_it_runs_plain_cuda_if_capture_fails(load, monkeypatch):
    monkeypatch.delattr(torch.cuda, "graph")
    gpu = load("cuda")
    assert_agree(gpu(frame(1)), load("cpu")(frame(1)))
    assert (gpu.backend, len(gpu.fallbacks)) == ("plain CUDA, float32", 2)
