import numpy as np
import pytest
import torch

from bnn_perception import Perception
from bnn_perception.errors import InputError
from bnn_perception.training.steering import calibrate_noise
from support.scenes import road, scene, strange


def test_the_calibration_holds_on_new_scenes(perception):
    angles = np.random.default_rng(0).uniform(-0.1, 0.1, 150)
    predictions = [perception(scene(angle, 2000 + seed)[0]) for seed, angle in enumerate(angles)]
    low, high = np.array([prediction.steering.interval for prediction in predictions]).T
    assert ((low <= angles) & (angles <= high)).mean() >= 0.8
    assert (high - low).mean() < 0.06
    assert np.mean([prediction.ood.flagged for prediction in predictions]) <= 0.1


def test_the_error_bound_holds_on_new_scenes_at_the_cameras_own_size(perception):
    scenes = [scene(0.1 * np.sin(seed), seed) for seed in range(3000, 3100)]
    found = [(p.risk, (p.segmentation.labels != labels).mean()) for rgb, labels in scenes for p in [perception(rgb)]]
    claimed = [(risk.error_bound, error) for risk, error in found if not risk.why_no_bound]
    assert len(claimed) >= 80
    assert np.mean([error <= bound for bound, error in claimed]) >= 0.8
    assert np.mean([risk.expected_error for risk, _ in found]) == pytest.approx(np.mean([e for _, e in found]), rel=0.2)
    assert max(bound for bound, _ in claimed) < 0.03


def test_the_distance_term_widens_the_posterior_only_away_from_the_training_data(train):
    def trained(name, **keys):
        def change(config):
            del config["steering"]
            config["segmentation"] |= {"dropout": 0.1} | keys  # More would drown all else in a head of 16 units.

        return Perception.load(train(change, name), device="cpu", deterministic=True)

    perception, without = trained("with"), trained("without", distance_term=False)
    assert without.manifest.segmentation.distance_term is None
    assert (perception(road()).segmentation.labels == without(road()).segmentation.labels).mean() > 0.998
    on, off = perception(strange()), without(strange())
    assert on.means.mutual_information > 1.25 * off.means.mutual_information
    assert (on.means.entropy > off.means.entropy, on.means.variation_ratio > off.means.variation_ratio) == (True, True)
    assert on.segmentation.probabilities.max(axis=0).mean() < off.segmentation.probabilities.max(axis=0).mean()


def test_noise_calibration_recovers_a_known_floor_and_gain():
    torch.manual_seed(0)
    own, epistemic = torch.rand(20000) ** 2, torch.full((20000,), 0.2)
    errors = torch.randn(20000) * (0.5 + 3 * own + epistemic).sqrt()
    assert calibrate_noise(errors, own, epistemic).tolist() == pytest.approx([0.5, 3], rel=0.15)


@pytest.mark.parametrize("task", ["segmentation", "steering"])
def test_a_bundle_may_lack_a_task(train, task):
    def change(config):
        config["steering"] |= {"linear_spread": False, "mirror": False, "steps": 10}
        config["segmentation"]["steps"] = 10
        del config[task]

    prediction = Perception.load(train(change), device="cpu")(road())
    assert [name for name in ("segmentation", "steering") if getattr(prediction, name) is None] == [task]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config["segmentation"]["val"][0].update(labels="train_labels"), r"no label for 80\.png"),
        (lambda config: config["segmentation"]["classes"].pop(), "the label 2"),
        (lambda config: config["steering"]["drives"][0].update(ratio=0.1), "Set `ratio`"),
        (lambda config: config["novelty"].update(false_alarm_rate=0.001), "could never rise"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing(train, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(change)
    assert not list(tmp_path.iterdir())


def test_the_bound_of_the_drivable_area_can_be_withheld(train, tiny):
    out = train(lambda config: config["segmentation"].update(risk={"drivable_bound": False}))
    claimed, withheld = (Perception.load(bundle).manifest.risk for bundle in (tiny, out))
    assert claimed.drivable.bound is not None
    assert withheld.drivable.bound is None
    assert withheld.frame == claimed.frame
