"""`bnn demo` as a newcomer runs it. Everything is judged from what the real node published."""

import cv2
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bnn_perception.cli.demo import DEMO_DRIVE, MONITORED_DRIVE
from bnn_perception.messages.overlays import BOXES
from bnn_perception.sources.images import decode_message
from sim.picture import draw, draw_monitor
from sim.protocol import CLASSES
from support.bags import read_recording
from support.commands import ROOT, read_rows, succeed


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run = succeed("demo", cwd=folder)
    return folder / "out/demo", run.stdout


@pytest.fixture(scope="module")
def truth():
    """For each frame: its obstacle's pixels, whether it is clear highway, and whether it is dirt."""
    drive = read_recording(DEMO_DRIVE)
    obstacles = np.array([decode_message(m)[:, :, 0] for m in drive["/camera/labels/compressed"]])
    obstacles = obstacles == CLASSES.index("obstacle")
    dirt = np.array([message.data == "dirt" for message in drive["/condition"]])
    return obstacles, ~dirt & ~obstacles.any(axis=(1, 2)), dirt


def column(demo, name):
    return np.array([float(row[name]) for row in read_rows(demo[0])])


def test_the_drive_is_small_and_is_what_the_demo_says(demo, truth):
    assert sum(file.stat().st_size for file in DEMO_DRIVE.iterdir()) < 2_000_000
    obstacles, _, dirt = truth
    assert (obstacles.any(axis=(1, 2)).argmax(), dirt.argmax()) == (70, 100)
    assert "obstacle from 7 s, then a dirt track from 10 s" in demo[1]
    assert "The alarm rose at " in demo[1]
    assert "Report: out/demo/report.html" in demo[1]


def test_the_alarm_is_quiet_on_the_highway_and_raised_on_dirt(demo, truth):
    _, clear, dirt = truth
    alarm = column(demo, "alarm")
    print(
        f"quiet on {1 - alarm[clear].mean():.1%} of {clear.sum()}; raised on {alarm[dirt].mean():.1%} of {dirt.sum()}"
    )
    assert 1 - alarm[clear].mean() >= 0.95
    assert alarm[dirt].mean() >= 0.95


def test_steering_is_unsure_on_dirt(demo, truth):
    _, clear, dirt = truth
    variance = column(demo, "steering_epistemic_variance")
    ratio = np.median(variance[dirt]) / np.median(variance[clear])
    print(f"median epistemic variance on dirt: {ratio:.1f} times the highway's")
    assert ratio >= 3


def test_the_obstacle_stands_out_in_the_novelty_map(demo, truth):
    maps = read_recording(demo[0] / "recording")["/bnn_perception/uncertainty/novelty"]
    seen = np.flatnonzero(truth[0].any(axis=(1, 2)))
    masks = truth[0][seen]
    novelty = np.array(
        [cv2.resize(maps[i].data.view("<f4").reshape(maps[i].height, -1), masks.shape[:0:-1]) for i in seen]
    )
    auroc, ratio = roc_auc_score(masks.ravel(), novelty.ravel()), np.median(novelty[masks]) / np.median(novelty[~masks])
    print(f"obstacle pixels: AUROC {auroc:.3f}, median novelty {ratio:.1f} times the rest's")
    assert auroc >= 0.95
    assert ratio >= 3


def test_the_monitor_follows_the_true_error_of_their_masks(demo):
    drive, rows = read_recording(MONITORED_DRIVE), read_rows(demo[0] / "monitor")
    masks = [decode_message(m)[:, :, 0].repeat(2, 0).repeat(2, 1) for m in drive["/segmentation/mask/compressed"]]
    labels = [decode_message(m)[:, :, 0] for m in drive["/camera/labels/compressed"]]
    true, expected = np.not_equal(masks, labels).mean(axis=(1, 2)), [float(row["expected_error"]) for row in rows]
    print(f"true error {true[:30].mean():.1%} by day and {true[60:].mean():.1%} at dusk")
    assert np.corrcoef(true, expected)[0, 1] > 0.95
    assert {row["alarm"] for row in rows[:30]} == {"0"}
    assert {row["alarm"] for row in rows[65:]} == {"1"}

    # Without vision_msgs, the node tells of objects only in their overlay.
    overlays = read_recording(demo[0] / "monitor/recording")["/bnn_perception/overlay/objects/compressed"]
    outlined = [(np.abs(decode_message(m)[:216] - np.array(BOXES["unknown"])).max(axis=2) < 40).sum() for m in overlays]
    assert max(outlined[:30]) == 0
    assert max(outlined[30:60]) > 100


def test_the_readme_pictures_can_be_drawn_from_it(demo):
    assert draw_monitor(demo[0]).shape == cv2.imread(str(ROOT / "docs/monitor.jpg")).shape
    assert draw(demo[0]).shape == cv2.imread(str(ROOT / "docs/demo.jpg")).shape


def test_it_runs_on_a_real_drive_and_replaces_its_last_run(data, tmp_path):
    succeed("demo", data / "drives/udacity_20s", "--limit", 1, "--model", "road-fast", cwd=tmp_path)
    run = succeed("demo", data / "drives/udacity_20s", "--limit", 4, cwd=tmp_path)
    assert "The alarm stayed quiet." in run.stdout
    recorded = read_recording(tmp_path / "out/demo/recording")
    assert [mask.width for mask in recorded["/bnn_perception/segmentation/mask"]] == [640] * 4
    assert len(read_rows(tmp_path / "out/demo")) == 4


@pytest.mark.parametrize("model", ["sim", "sim-monitor"])
def test_each_simulated_bundle_passes_its_shipped_suite(model, tmp_path):
    run = succeed("evaluate", ROOT / f"config/suites/{model}.yaml", "--model", model, "--out", tmp_path / "out")
    assert run.stdout.count("PASS") == 4
