"""With no labels, the second opinion says when and where an adopted network is wrong."""

import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.metrics.segmentation import to_size
from support.foreign import ByColour, Lambda, adopted, save_onnx
from support.scenes import HEIGHT, WIDTH, save, scene


class Brittle(ByColour):
    """If the first pixel is black, it takes the left half of the frame for sky, and is sure of that."""

    def forward(self, pixels):
        is_upset = (pixels[:, :, :1, :1].sum(dim=1, keepdim=True) < 0.01).float()
        left_is_sky = torch.tensor([200.0, 0, 0]).view(3, 1, 1) * (torch.arange(WIDTH) < WIDTH // 2)
        return super().forward(pixels) + is_upset * left_is_sky


def upset(rgb):
    rgb = rgb.copy()
    rgb[0, 0] = 0
    return rgb


@pytest.fixture(scope="module")
def brittle(tmp_path_factory, tiny_data):
    folder = tmp_path_factory.mktemp("brittle")
    return adopted(folder, tiny_data, save_onnx(folder / "net.onnx", Brittle()))


@pytest.mark.parametrize("samples", [1, 32])
def test_a_confident_mistake_on_a_familiar_scene_is_found_and_flagged(brittle, samples):
    perception, (rgb, truth) = Perception.load(brittle, samples=samples), scene(0.02, 999)
    clean, broken = perception(rgb), perception(upset(rgb))
    assert clean.risk.expected_error < 0.05
    assert not clean.risk.flagged
    wrong = broken.segmentation.labels != truth
    assert wrong.mean() > 0.3
    assert broken.risk.expected_error == pytest.approx(wrong.mean(), abs=0.04)
    assert broken.risk.flagged
    assert broken.ood.score == pytest.approx(clean.ood.score, abs=0.002)
    chance = to_size(broken.segmentation.error_probability, wrong.shape)
    assert ((chance > 0.5) == wrong).mean() > 0.95


def test_the_samples_carry_the_disagreement_and_the_ordinary_pass_stays_the_networks(brittle):
    rgb, _ = scene(0.02, 999)
    p = Perception.load(brittle, deterministic=True)(upset(rgb))
    _, height, width = p.segmentation.probabilities.shape
    row, left, right = height - 2, 3 * width // 8, 5 * width // 8
    assert p.segmentation.probabilities[:, row, left] == pytest.approx([0.5, 0, 0.5], abs=0.05)
    assert p.segmentation.mutual_information[row, left] > 0.6
    assert p.segmentation.mutual_information[row, right] < 0.05
    assert p.deterministic.probabilities[0, row, left] > 0.99


def test_what_the_crop_cuts_away_is_unsure_but_is_not_counted_as_the_networks_error(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", ByColour(), torch.zeros(1, 3, HEIGHT // 2, WIDTH))
    p = Perception.load(adopted(tmp_path, tiny_data, network, input={"crop": {"top": 0.5}}))(scene(0.02, 999)[0])
    assert p.segmentation.error_probability[2].mean() == pytest.approx(2 / 3)
    assert p.segmentation.probabilities[:, 2].max(axis=0).mean() < 0.45
    assert p.risk.expected_error < 0.1
    assert not p.risk.flagged


def poor_driver(pixels):
    """It steers a little by the picture, and far to the left if the first pixel is black."""
    is_upset = (pixels[:, :, 0, 0].sum(dim=1, keepdim=True) < 0.01).float()
    return pixels[:, 1:2, :, : WIDTH // 2].mean((2, 3)) / 10 + 0.3 * is_upset


def test_the_steering_interval_widens_where_the_network_leaves_its_habit(tmp_path, tiny_data, capsys):
    network = save_onnx(tmp_path / "net.onnx", Lambda(poor_driver))
    perception = Perception.load(adopted(tmp_path, tiny_data, network, classes=None, steering={"unit": "radians"}))
    assert "The interval is not calibrated." in capsys.readouterr().out
    rgb, _ = scene(0.02, 999)
    clean, broken = perception(rgb).steering, perception(upset(rgb)).steering
    assert broken.mean == pytest.approx(clean.mean + 0.3, abs=1e-3)
    assert clean.epistemic_variance**0.5 < 0.02
    assert broken.epistemic_variance**0.5 == pytest.approx(0.3, abs=0.03)


def test_a_log_calibrates_the_interval_of_a_poor_network(tmp_path, tiny_data):
    network = save_onnx(tmp_path / "net.onnx", Lambda(poor_driver))
    logged, angles = np.split(np.random.default_rng(0).uniform(-0.1, 0.1, 350), [150])
    for number, angle in enumerate(logged):
        save(tmp_path / f"frames/{number}.png", scene(angle, number)[0])
    rows = (f"{number},{angle}" for number, angle in enumerate(logged))
    (tmp_path / "log.csv").write_text("\n".join(["frame_id,steering_angle", *rows]))
    familiar = [{"path": str(tmp_path / "frames"), "steering": {"log": str(tmp_path / "log.csv")}}]
    keys = {"classes": None, "steering": {"unit": "radians"}, "familiar": familiar, "frames": 150}
    perception = Perception.load(adopted(tmp_path, tiny_data, network, **keys))
    predicted = [perception(scene(angle, 200 + n)[0]).steering for n, angle in enumerate(angles)]
    intervals = np.array([each.interval for each in predicted])
    # The planner reads the samples, so they must reach as far as the interval does.
    reach = np.array([np.quantile(each.samples, 0.95) - each.mean for each in predicted])
    assert np.median(reach / [each.epistemic_variance**0.5 for each in predicted]) > 1.45
    assert 0.8 <= np.mean((intervals[:, 0] <= angles) & (angles <= intervals[:, 1])) <= 0.97
