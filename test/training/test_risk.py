"""Fitting the expected error, in training and by `bnn calibrate --labels`."""

import json

import numpy as np
import pytest

from bnn_perception import BnnError, Perception
from bnn_perception.ood.risk import NOT_FAMILIAR, NOT_FITTED, RiskSpec
from bnn_perception.training.blocks import Split
from bnn_perception.training.risk import Observation, fit_limit, fit_risk, harmful_on_familiar
from support.commands import here
from support.risk import assess
from support.scenes import road, save, scene, strange
from support.suites import evaluated, values, write_drive, write_suite


def overconfident(generator):
    """Give a frame whose pixels are wrong at three times the stated odds if called class 1, and how often that was."""
    doubt, called = generator.uniform(0, generator.uniform(0.05, 0.4), (40, 50)), generator.integers(0, 2, (40, 50))
    odds = doubt / (1 - doubt) * np.where(called, 3, 1) * generator.lognormal(0, 0.2)
    wrong = generator.random((40, 50)) < odds / (1 + odds)
    second = np.where(called, 1 - doubt, doubt)
    return np.stack([1 - second, second]).astype(np.float32), (called ^ wrong).astype(np.uint8), wrong.mean()


def test_it_recovers_known_odds_and_its_bound_holds_on_new_frames():
    generator, drivable = np.random.default_rng(0), [False, True]
    observations = [Observation.of(*overconfident(generator)[:2], drivable) for _ in range(400)]
    spec = fit_risk(observations, Split(np.arange(400), 0.9), classes=2)
    assert [spec.frame.slope, *spec.frame.offsets] == pytest.approx([1, 0, np.log(3)], abs=0.08)
    assert spec.drivable.offsets == pytest.approx([np.log(3)], abs=0.08)
    frames = [overconfident(generator) for _ in range(1000)]
    risks = [(assess(spec, probabilities, drivable), error) for probabilities, _, error in frames]
    assert np.mean([error <= risk.error_bound for risk, error in risks]) == pytest.approx(0.9, abs=0.05)


def test_the_limit_flags_the_stated_rate_and_never_exceeds_the_harmful_error():
    expected, blocks = np.linspace(0, 0.4, 400).tolist(), np.arange(400)
    tolerant = RiskSpec(harmful_error=0.5)
    assert np.mean(np.array(expected) > fit_limit(tolerant, expected, blocks, 0.1).limit) == pytest.approx(
        0.09, abs=0.01
    )
    assert not harmful_on_familiar(tolerant, expected, 0.1)
    assert fit_limit(RiskSpec(), expected, blocks, 0.1).limit == 0.15
    assert "On 62% of the familiar frames" in harmful_on_familiar(RiskSpec(), expected, 0.1)[0]


def test_labels_that_join_the_road_with_other_classes_set_no_drivable_bound():
    generator = np.random.default_rng(0)
    frames = [(overconfident(generator)[0], np.zeros((40, 50), np.uint8)) for _ in range(20)]
    observations = [Observation.of(*frame, [False, True], merged=[0, 0]) for frame in frames]
    spec = fit_risk(observations, Split(np.arange(20), 0.9))
    assert spec.frame.bound is not None
    assert spec.drivable.bound is None


def test_a_limit_from_one_moment_leaves_room_for_others():
    assert 0.075 < fit_limit(RiskSpec(), [0.039, 0.04] * 50, np.zeros(100, int), 0.025).limit < 0.09


def test_errors_that_doubt_does_not_explain_leave_the_estimate_alert_to_doubt():
    generator, drivable = np.random.default_rng(0), [False, True]

    def frame(doubt):
        return np.stack([1 - doubt, doubt]).astype(np.float32)

    easy = [frame(10 ** generator.uniform(-4, -2, (40, 50))) for _ in range(40)]
    observations = [
        Observation.of(each, (generator.random((40, 50)) < 0.01).astype(np.uint8), drivable) for each in easy
    ]
    spec = fit_risk(observations, Split(np.arange(40), 0.9))
    assert assess(spec, easy[0], drivable).expected_error == pytest.approx(0.01, abs=0.002)
    assert assess(spec, frame(np.full(100, 0.4)), drivable).expected_error > 0.05


def test_training_can_calibrate_by_folds(train):
    def change(config):
        del config["steering"]
        config["segmentation"]["risk"] = {"folds": 2, "confidence": 0.5}

    perception = Perception.load(train(change), device="cpu")
    scenes = [scene(0.1 * np.sin(seed), seed) for seed in range(300, 330)]
    found = [(p.risk, (p.segmentation.labels != labels).mean()) for rgb, labels in scenes for p in [perception(rgb)]]
    assert np.mean([abs(risk.expected_error - error) for risk, error in found]) < 0.01
    claimed = [risk for risk, _ in found if not risk.why_no_bound]
    assert len(claimed) >= 24
    assert all(risk.confidence == 0.5 and risk.error_bound < 0.05 for risk in claimed)


def write_site(folder, seeds):
    """Write drawn roads from a site whose labels take the road's nearest rows for verge, as the model never does."""
    for seed in seeds:
        rgb, labels = scene(0.1 * np.sin(seed), seed)
        labels[72 + seed % 12 :] = 1
        save(folder / "frames" / f"{seed}.png", rgb)
        save(folder / "labels" / f"{seed}.png", labels)
    return folder


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny):
    folder = write_site(tmp_path_factory.mktemp("site"), range(200, 250))
    arguments = folder / "frames", "--labels", folder / "labels", "--rate", 0.1, "--model", tiny
    assert here("calibrate", *arguments, "--out", folder / "mine") == 0
    return folder


def test_labels_mend_an_expected_error_and_a_bound_that_failed(site, tiny, tmp_path):
    write_site(tmp_path, range(400, 448))
    entry = {"path": "frames", "distribution": "in", "labels": {"folder": "labels"}}
    suite = write_suite(tmp_path, entry, limits=[{"score": "risk.coverage", "min": 0.8}])
    before = values(evaluated(suite, tiny, status=1))
    after = values(evaluated(suite, tiny, "--calibration", site / "mine"))
    for area in ("risk", "risk.drivable"):
        assert (before[f"{area}.coverage"], after[f"{area}.coverage"] >= 0.8) == (0, True)
        assert after[f"{area}.mae"] < before[f"{area}.mae"] / 3
    assert after["segmentation.log_probability"] > before["segmentation.log_probability"]
    assert json.loads((site / "mine/bundle.json").read_text())["risk"]["temperature"] > 1.2
    assert (site / "mine/segmentation.safetensors").read_bytes() == (tiny / "segmentation.safetensors").read_bytes()


def test_calibrating_does_not_make_the_heads_look_as_if_they_had_learned_a_camera(tiny, perception, tmp_path, capsys):
    for seed in range(30):
        save(tmp_path / "frames" / f"{seed}.png", strange(seed))
    assert (
        here("calibrate", tmp_path / "frames", "--model", tiny, "--harmful-error", 0.02, "--out", tmp_path / "mine")
        == 0
    )
    assert "so the alarm will rise on such footage" in capsys.readouterr().err
    before, after = perception(strange(3)), Perception.load(tmp_path / "mine", device="cpu")(strange(3))
    assert (before.ood.flagged, after.ood.flagged) == (True, False)
    assert after.risk.expected_error == before.risk.expected_error
    assert after.risk.flagged
    assert (after.risk.error_bound, after.risk.why_no_bound) == (1, NOT_FAMILIAR)
    np.testing.assert_array_equal(after.segmentation.mutual_information, before.segmentation.mutual_information)


def test_calibrating_without_labels_keeps_the_bound_only_on_frames_like_the_labelled_ones(tiny, tmp_path):
    def foggy(seed):
        return (0.4 * road(seed) + 130).astype(np.uint8)

    for seed in range(60):
        save(tmp_path / "frames" / f"{seed}.png", foggy(seed) if seed % 2 else road(seed))
    assert here("calibrate", tmp_path / "frames", "--model", tiny, "--out", tmp_path / "mine") == 0
    mine = Perception.load(tmp_path / "mine", device="cpu")
    in_fog, clear = ([mine(draw(seed)) for seed in range(100, 120)] for draw in (foggy, road))
    assert np.mean([p.ood.flagged for p in in_fog]) <= 0.2
    assert {p.risk.error_bound for p in in_fog} == {1}
    assert np.mean([p.risk.error_bound < 0.1 for p in clear]) >= 0.8
    assert mine.manifest.novelty.least_p_value == pytest.approx(0.025)


def test_a_bound_that_format_2_carried_to_other_footage_is_not_claimed(tiny, tmp_path):
    for seed in range(30):
        save(tmp_path / "frames" / f"{seed}.png", strange(seed))
    assert here("calibrate", tmp_path / "frames", "--model", tiny, "--out", tmp_path / "mine") == 0
    manifest = Perception.load(tmp_path / "mine", device="cpu").manifest
    stored = manifest.model_copy(update={"novelty": manifest.novelty.model_copy(update={"labelled": None})})
    assert stored.risk.frame.bound is not None
    assert assess(stored.valid_risk, np.full((3, 4), 1 / 3), stored.drivable).why_no_bound == NOT_FITTED


def test_a_fitted_temperature_does_not_shrink_the_doubt_of_the_unknown(site, perception):
    softened = Perception.load(site / "mine", device="cpu")
    assert softened(strange()).means.mutual_information >= perception(strange()).means.mutual_information


def test_labels_in_a_bag_calibrate_a_network_of_ones_own(tmp_path, capsys):
    model = "bnn_perception.examples.segnet:network"
    names = [entry.name for entry in Perception.load(model, device="cpu").manifest.segmentation.classes]
    (tmp_path / "labels.yaml").write_text(f"topic: /cam/labels\nclasses: {{{names[0]}: [0], {names[1]}: [1, 2]}}")
    arguments = write_drive(tmp_path / "drive", 24), "--topic", "/cam/image", "--labels", tmp_path / "labels.yaml"
    assert here("calibrate", *arguments, "--model", model, "--out", tmp_path / "mine") == 0
    assert "The mask's accuracy on the labelled pixels is" in capsys.readouterr().out
    rgb = scene(0)[0]
    plain, mine = (Perception.load(model, device="cpu", calibration=each) for each in (None, tmp_path / "mine"))
    assert (plain(rgb).risk.error_bound, mine(rgb).risk.limit > 0) == (1, True)
    assert mine.manifest.risk.frame.bound is not None
    assert plain.model.fingerprint != mine.model.fingerprint


def test_too_few_labels_give_no_bound_and_say_so(tiny, tmp_path, capsys):
    write_site(tmp_path, range(30))
    for seed in range(6, 30):
        (tmp_path / f"labels/{seed}.png").unlink()
    here("calibrate", tmp_path / "frames", "--labels", tmp_path / "labels", "--model", tiny, "--out", tmp_path / "b")
    assert "there are only 6. The bound is therefore 1." in capsys.readouterr().err
    assert Perception.load(tmp_path / "b", device="cpu")(scene(0)[0]).risk.error_bound == 1


@pytest.mark.parametrize(
    ("labels", "flags", "message"),
    [
        (np.full((96, 128), 255, np.uint8), [], "Only 0 usable frames"),
        (np.full((96, 128), 11, np.uint8), [], "the label 11"),
        (np.full((96, 128), 11, np.uint8), ["--void", 11], "Only 0 usable frames"),
        (np.zeros((96, 96), np.uint8), [], "same proportions"),
        (np.zeros((96, 128), np.uint8), ["--model", "bnn_perception.examples.pilotnet:binned"], "does not segment"),
    ],
)
def test_labels_that_cannot_calibrate_are_refused(site, tiny, tmp_path, labels, flags, message):
    for seed in range(200, 210):
        save(tmp_path / f"labels/{seed}.png", labels)
    with pytest.raises(BnnError, match=message):
        here(
            "calibrate",
            site / "frames",
            "--labels",
            tmp_path / "labels",
            "--model",
            tiny,
            *flags,
            "--out",
            tmp_path / "b",
        )
    assert not (tmp_path / "b").exists()


def test_a_calibration_on_labels_is_refused_for_another_head(site, train):
    other = train(lambda config: (config.pop("steering"), config["segmentation"].update(steps=10)))
    with pytest.raises(BnnError, match="another segmentation head"):
        Perception.load(other, device="cpu", calibration=site / "mine")
