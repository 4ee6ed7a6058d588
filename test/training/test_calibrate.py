import numpy as np
import pytest

from bnn_perception import Perception
from bnn_perception.errors import BundleError, InputError, OutputError
from support.bags import PERIOD, START, raw, write_bag
from support.commands import here
from support.scenes import road, strange


def other_camera(seed):
    return np.ascontiguousarray(road(seed)[:, :, ::-1])


def write_drive(path, seeds):
    messages = [("/cam/image", raw(other_camera(seed), START + n * PERIOD)) for n, seed in enumerate(seeds)]
    return write_bag(path, messages)


def flagged(model, pictures):
    perception = Perception.load(model, device="cpu", samples=1)
    return np.mean([perception(rgb).ood.flagged for rgb in pictures])


def test_a_new_camera_becomes_familiar_and_the_heads_stay(tiny, tmp_path, capsys):
    drives = [write_drive(tmp_path / f"drive{n}", range(20 * n, 20 * n + 20)) for n in range(10)]
    assert here("calibrate", *drives, "--model", tiny, "--false-alarm-rate", 0.1, "--out", tmp_path / "mine") == 0
    assert "warning" not in capsys.readouterr().err
    unseen = [other_camera(seed) for seed in range(500, 600)]
    assert flagged(tiny, unseen) == 1
    assert flagged(tmp_path / "mine", unseen) <= 0.2
    assert flagged(tmp_path / "mine", map(strange, range(20))) == 1
    for head in ("segmentation.safetensors", "steering.safetensors"):
        assert (tmp_path / "mine" / head).read_bytes() == (tiny / head).read_bytes()
    as_option = Perception.load(tiny, device="cpu", calibration=tmp_path / "mine")
    assert as_option(unseen[0]).ood == Perception.load(tmp_path / "mine", device="cpu")(unseen[0]).ood
    with pytest.raises(BundleError, match="other features"):
        Perception.load("sim", calibration=tmp_path / "mine")
    with pytest.raises(OutputError, match="already exists"):
        here("calibrate", *drives, "--model", tiny, "--out", tmp_path / "mine")


def test_short_footage_works_with_a_warning_and_a_packed_bundle_stays_packed(tiny, tmp_path, capsys):
    here("pack", tiny, "--out", tmp_path / "packed")
    here(
        "calibrate", write_drive(tmp_path / "drive", range(91)), "--model", tmp_path / "packed", "--out", tmp_path / "b"
    )
    assert "9 s of footage is too short to support a false-alarm rate of 5%" in capsys.readouterr().err
    assert (tmp_path / "b/trunk/model.safetensors").exists()
    assert flagged(tmp_path / "b", map(strange, range(5))) == 1


@pytest.mark.parametrize(("frames", "copies", "message"), [(10, 1, "could never rise"), (30, 2, "given twice")])
def test_footage_that_cannot_calibrate_is_refused(tiny, tmp_path, frames, copies, message):
    drives = [write_drive(tmp_path / "drive", range(frames))] * copies
    with pytest.raises(InputError, match=message):
        here("calibrate", *drives, "--model", tiny, "--out", tmp_path / "mine")
    assert not (tmp_path / "mine").exists()
