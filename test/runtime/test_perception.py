import dataclasses
import math

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import ConfigError, DeviceError, FrameError, InferenceError
from bnn_perception.model.bundle import load_bundle
from support.scenes import road, scene, strange


def test_it_segments_and_steers_an_unseen_scene(perception):
    for angle in (-0.07, 0.07):
        rgb, labels = scene(angle, seed=500)
        prediction = perception(rgb)
        assert (prediction.segmentation.labels == labels).mean() > 0.95
        assert prediction.steering.mean == pytest.approx(angle, abs=0.02)


def test_a_strange_scene_raises_every_kind_of_doubt(perception):
    familiar, odd = perception(road()), perception(strange())
    assert (familiar.ood.flagged, odd.ood.flagged) == (False, True)
    assert odd.ood.p_value == 1 / 101
    assert odd.steering.epistemic_variance > 3 * familiar.steering.epistemic_variance
    assert odd.means.mutual_information > familiar.means.mutual_information > 0


@pytest.mark.parametrize("size", [(96, 128), (1, 1), (1, 500), (333, 7), (1080, 1920)])
@pytest.mark.parametrize("level", [0, 255, None])
def test_any_frame_gives_results_within_their_bounds(perception, size, level):
    shape = (*size, 3)
    rgb = (
        np.random.default_rng(0).integers(0, 256, shape, np.uint8) if level is None else np.full(shape, level, np.uint8)
    )
    prediction = perception(rgb)
    maps, steering = prediction.segmentation, prediction.steering
    assert (maps.labels.shape, maps.labels.dtype) == (size, np.uint8)
    assert maps.probabilities.shape == (3, *prediction.novelty.shape)
    np.testing.assert_allclose(maps.probabilities.sum(axis=0), 1, atol=1e-5)
    assert (maps.mutual_information >= 0).all()
    assert (maps.mutual_information <= maps.entropy).all()
    assert (maps.entropy <= math.log(3) + 1e-5).all()
    assert ((maps.variation_ratio >= 0) & (maps.variation_ratio <= 2 / 3)).all()
    assert steering.epistemic_variance == pytest.approx(steering.samples.var(), rel=1e-3)
    assert steering.aleatoric_variance == pytest.approx(steering.sample_variances.mean(), rel=1e-3)


def test_a_frame_gives_the_same_result_whatever_came_before(perception):
    first = perception(road())
    kept = first.segmentation.entropy.copy()
    perception(strange())
    np.testing.assert_array_equal(first.segmentation.entropy, kept)
    np.testing.assert_array_equal(perception(road()).segmentation.entropy, kept)


def test_fewer_samples_are_the_first_networks_and_leave_the_score_alone(perception):
    many = perception(road())
    perception.samples = 5
    few = perception(road())
    np.testing.assert_allclose(few.steering.samples, many.steering.samples[:5], atol=1e-6)
    assert few.ood == many.ood


def test_reseeding_equals_loading_with_that_seed(tiny, perception):
    before = perception(road()).steering.samples
    perception.reseed(7)
    after = perception(road()).steering.samples
    assert not np.allclose(before, after)
    np.testing.assert_array_equal(after, Perception.load(tiny, device="cpu", seed=7)(road()).steering.samples)


def test_views_and_read_only_frames_are_taken(perception):
    rgb = road()
    frozen = np.frombuffer(rgb.tobytes(), np.uint8).reshape(rgb.shape)
    assert perception(frozen).ood == perception(rgb[:, :, ::-1].copy()[:, :, ::-1]).ood == perception(rgb).ood


def test_the_ignore_mask_takes_the_bonnet_out_of_the_scores(tiny, perception):
    rgb, mask = road(), np.zeros((12, 16), np.uint8)
    rgb[72:], mask[9:] = strange()[72:], 255
    masked, plain = Perception.load(tiny, device="cpu", ignore=mask)(rgb), perception(rgb)
    assert masked.ood.score == pytest.approx(plain.novelty[:36].mean())
    assert masked.ood.score < plain.ood.score
    assert masked.means.entropy == pytest.approx(plain.segmentation.entropy[:36].mean())


def test_a_missing_task_is_none(tiny):
    assert Perception.load(tiny, device="cpu", steering=False)(road()).steering is None
    manifest = (bundle := load_bundle(tiny)).manifest.model_copy(update={"segmentation": None, "risk": None})
    prediction = Perception(dataclasses.replace(bundle, manifest=manifest, segmentation=None), device="cpu")(road())
    assert (prediction.segmentation, prediction.means) == (None, None)


def test_normalisation_statistics_and_the_random_state_are_untouched(tiny):
    state = torch.get_rng_state()
    bundle = load_bundle(tiny)
    before = {name: tensor.clone() for name, tensor in bundle.segmentation.state_dict().items()}
    Perception(bundle, device="cpu")(strange())
    torch.testing.assert_close(dict(bundle.segmentation.state_dict()), before, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_result_that_is_not_finite_is_never_returned(tiny):
    bundle = load_bundle(tiny)
    bundle.steering.angle_scale.fill_(math.nan)
    with pytest.raises(InferenceError):
        Perception(bundle, device="cpu")(road())


@pytest.mark.parametrize(
    "frame", [np.zeros((4, 4, 3)), np.zeros((4, 4), np.uint8), np.zeros((0, 4, 3), np.uint8), None]
)
def test_a_wrong_array_is_refused(perception, frame):
    with pytest.raises(FrameError, match="uint8"):
        perception(frame)


@pytest.mark.parametrize("options", [{"samples": 0}, {"samples": 10**9}, {"seed": -1}, {"ignore": np.ones((4, 4))}])
def test_options_out_of_range_are_refused(tiny, options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Perception.load(tiny, **options)


@pytest.mark.parametrize("device", ["gpu", f"cuda:{torch.cuda.device_count()}"])
def test_a_device_that_is_not_there_is_an_error(tiny, device):
    with pytest.raises(DeviceError, match=device):
        Perception.load(tiny, device=device)


def test_the_deterministic_pass_changes_no_sample_and_has_no_seed(tiny, perception):
    first, second = (Perception.load(tiny, device="cpu", seed=seed, deterministic=True)(road()) for seed in (0, 1))
    usual = perception(road())
    assert usual.deterministic is None
    np.testing.assert_allclose(first.segmentation.probabilities, usual.segmentation.probabilities, atol=1e-5)
    np.testing.assert_allclose(first.steering.samples, usual.steering.samples, atol=1e-6)
    np.testing.assert_allclose(first.deterministic.probabilities, second.deterministic.probabilities, atol=1e-6)
    assert first.deterministic.steering.mean == pytest.approx(second.deterministic.steering.mean)
    assert first.deterministic.steering.epistemic_variance == 0


@pytest.mark.parametrize("model", [None, "support.factories:with_novelty", "bnn_perception.examples.pilotnet:binned"])
def test_a_batch_equals_the_single_calls(tiny, model):
    perception = Perception.load(model or tiny, device="cpu", backend="torch", samples=4, deterministic=True)
    frames = [road(0), strange(), road(1), road(2, height=60, width=200), road(3)]
    single = [dataclasses.asdict(perception(rgb)) for rgb in frames]
    np.testing.assert_equal([dataclasses.asdict(each) for each in perception.batch(frames)], single)
    assert perception.batch([]) == []

    # A GPU is given several frames at once, which changes only the order of sums.
    perception.runtime.batch_size = 2
    for together, alone in zip(map(dataclasses.asdict, perception.batch(frames)), single, strict=True):
        for task, field in (
            ("segmentation", "probabilities"),
            ("steering", "samples"),
            ("means", "entropy"),
            ("ood", "score"),
        ):
            if alone[task]:
                np.testing.assert_allclose(together[task][field], alone[task][field], atol=1e-4)


@pytest.mark.parametrize(
    ("device", "precision", "message"),
    [("cpu", "float16", "cannot run on cpu"), ("cpu", "half", "unknown")],
)
def test_a_precision_that_cannot_run_is_refused(tiny, device, precision, message):
    with pytest.raises(DeviceError, match=message):
        Perception.load(tiny, device=device, precision=precision)
