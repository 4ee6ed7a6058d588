import html
import json
import os
import resource
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

from bnn_perception.errors import OutputError
from bnn_perception.model.bundle import load_bundle, write_bundle
from bnn_perception.ood.risk import NOT_FITTED
from bnn_perception.replay.recording import typestore
from support.bags import PERIOD, START, camera_info, drive, raw, read_recording, write_bag
from support.commands import ROOT, here, read_rows, refusal, succeed
from support.damage import contents
from support.probe import image
from support.scenes import road, save, strange

FILES = "frames.csv", "objects.csv", "report.html", "summary.json"


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    """Six familiar frames, a broken one, then six strange ones."""
    messages = [("/cam/camera_info", camera_info(START)), *drive(6)]
    messages += [("/cam/image", raw(road(), START + 6 * PERIOD, step=8))]
    messages += [("/cam/image", raw(strange(index), START + index * PERIOD)) for index in range(7, 13)]
    return write_bag(tmp_path_factory.mktemp("drive") / "bag", messages)


@pytest.fixture(scope="module")
def offline(tmp_path_factory, bag, tiny):
    out = tmp_path_factory.mktemp("offline")
    return out, succeed("replay", bag, "--out", out, "--model", tiny, "--record", "--seed", 3, "--samples", 12)


def test_the_table_and_summary_tell_what_happened(offline):
    out, run = offline
    rows, summary = read_rows(out), json.loads((out / "summary.json").read_text())
    assert [(int(row["stamp_ns"]) - START) // PERIOD for row in rows] == [*range(6), *range(7, 13)]
    assert "".join(row["ood_flagged"] for row in rows) == "000000111111"
    assert "".join(row["alarm"] for row in rows) == "000000000111"
    assert (summary["frames"], summary["frames_rejected"]) == (12, 1)
    (alarm,) = summary["inputs"][0]["alarms"]
    assert (alarm["start"], alarm["end"]) == pytest.approx((1.0, 1.2))
    assert "The alarm rose at 1.0 s (by novelty" in run.stdout
    assert "rejected 1 of its frames. The step is 8" in run.stderr
    assert {path.name for path in out.glob("[!.]*")} == {*FILES, "recording"}
    assert [float(row["seconds"]) for row in rows] == pytest.approx(np.array([*range(6), *range(7, 13)]) / 10)


def test_the_recording_stands_alone_and_suits_humble(offline):
    out, _ = offline
    recorded = read_recording(out / "recording")
    steering = [message.mean for message in recorded["/bnn_perception/steering"]]
    assert steering == pytest.approx([float(row["steering_mean"]) for row in read_rows(out)], rel=1e-6)
    assert [message.state for message in recorded["/bnn_perception/status"]] == [0] * 6 + [3] + [0] * 6
    assert yaml.safe_load((out / "recording/metadata.yaml").read_text())["rosbag2_bagfile_information"]["version"] == 8


def test_offline_replay_equals_what_the_live_node_published(offline, bag, tiny, tmp_path):
    succeed("replay", bag, "--out", tmp_path, "--model", tiny, "--record", "--seed", 3, "--samples", 12, "--live")
    tables = [[row | {"inference_time": ""} for row in read_rows(out)] for out in (offline[0], tmp_path)]
    assert tables[0] == tables[1]

    expected, live = read_recording(offline[0] / "recording"), read_recording(tmp_path / "recording")
    del expected["/bnn_perception/objects"]  # This node has no vision_msgs.
    assert live.keys() == expected.keys() | {"/diagnostics"}
    for message in expected["/bnn_perception/status"] + live["/bnn_perception/status"]:
        message.latency = message.inference_time = 0.0
    for topic, messages in expected.items():
        wanted, got = ([as_bytes(message) for message in each] for each in (messages, live[topic]))
        if "overlay" in topic or "camera_info" in topic:  # A busy node may skip an overlay, or hear camera_info late.
            assert set(got) <= set(wanted), topic
        else:
            assert got == wanted, topic


def as_bytes(message):
    return bytes(typestore().serialize_cdr(message, message.__msgtype__))


def test_a_live_camera_at_speed_accounts_for_every_frame(tiny, tmp_path):
    bag = write_bag(tmp_path / "bag", drive(60))
    succeed("replay", bag, "--out", tmp_path, "--model", tiny, "--live", "--speed", 100, "--samples", 256)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["frames_dropped"] > 0
    assert summary["frames"] + summary["frames_dropped"] == 60
    assert int(read_rows(tmp_path)[-1]["stamp_ns"]) == START + 59 * PERIOD


def test_several_inputs_are_kept_apart_and_names_stay_text(bag, tiny, tmp_path):
    save(tmp_path / "=cmd" / "@1.png", road())
    (tmp_path / "=cmd" / "broken.png").write_text("no picture")
    run = succeed("replay", bag, "=cmd", "--out", "out", "--model", tiny, "--limit", 2, "--record", cwd=tmp_path)
    rows = read_rows(tmp_path / "out")
    assert [(row["input"], row["file"]) for row in rows] == [(str(bag), "")] * 2 + [("'=cmd", "'@1.png")]
    assert "broken.png" in run.stderr
    assert [len(read_recording(tmp_path / "out/recording" / n)["/bnn_perception/steering"]) for n in "12"] == [2, 1]


@pytest.mark.parametrize("has_record", [True, False])
def test_earlier_results_are_replaced_only_when_asked(offline, bag, tiny, tmp_path, has_record):
    out = shutil.copytree(offline[0] if has_record else ROOT / "test/released/v1/replay", tmp_path / "out")
    if not has_record:
        (out / "report.html").touch()
        (out / "summary.json").touch()  # A checkout keeps no times.
    (out / "notes.txt").write_text("mine")
    before, flags = contents(out), ["--out", out, "--model", tiny, "--limit", 1]
    with pytest.raises(OutputError, match="pass --overwrite"):
        here("replay", bag, *flags)
    with pytest.raises(OutputError, match="is an input"):
        here("replay", out / "recording", "--topic", "/bnn_perception/segmentation/mask", *flags, "--overwrite")
    assert contents(out) == before
    assert here("replay", bag, *flags, "--overwrite") == 0
    assert len(read_rows(out)) == 1
    assert {path.name for path in out.glob("[!.]*")} == {*FILES, "notes.txt"}


@pytest.mark.parametrize("command", [["replay", "--overwrite"], ["demo"]])
def test_the_users_own_files_are_not_replaced(bag, tiny, tmp_path, command):
    (tmp_path / "summary.json").write_text('{"mine": 1}')
    with pytest.raises(OutputError, match=r"summary\.json is not known to be from"):
        here(*command, bag, "--out", tmp_path, "--model", tiny)
    assert (tmp_path / "summary.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([("/gps", camera_info(0))], [], "no image topic with messages. It holds: /gps"),
        (drive(1) + drive(1, topic="/rear"), [], "several cameras"),
        ([("/depth", raw(road(), 0, encoding="16UC1"))], [], "no usable frame on /depth. '16UC1' is a depth"),
        (drive(1), ["--samples", 0], "samples must be"),
        (drive(1), ["--device", "cuda:63"], "CUDA GPUs"),
        (drive(1), ["--device", "cuda:63", "--live"], "CUDA GPUs"),
        (drive(1), ["--speed", 2], "--live"),
        (drive(1), ["--limit", 0], "--limit"),
        (drive(1), ["--rate", "nan"], "--rate"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_results(tiny, tmp_path, messages, options, cause):
    bag = write_bag(tmp_path / "bag", messages)
    assert cause in refusal("replay", bag, "--out", tmp_path / "out", "--model", tiny, *options)
    assert not list(tmp_path.glob("out/*"))


def test_with_no_backbone_and_no_network_it_names_pack(bag, tmp_path):
    environment = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    assert "bnn pack" in refusal("replay", bag, "--out", tmp_path / "out", env=environment)


@pytest.mark.parametrize("kibibytes", [4, 100])
def test_a_disk_that_fills_during_a_recording_leaves_the_earlier_results(bag, tiny, tmp_path, offline, kibibytes):
    def small_disk():  # A cap on the size of files fails the same writes, and needs no privilege.
        resource.setrlimit(resource.RLIMIT_FSIZE, (1024 * kibibytes,) * 2)

    before = contents(shutil.copytree(offline[0], tmp_path, dirs_exist_ok=True))
    line = refusal("replay", bag, "--model", tiny, "--out", tmp_path, "--record", "--overwrite", preexec_fn=small_disk)
    assert f"Cannot write {tmp_path}" in line
    assert contents(tmp_path) == before


def test_the_node_the_replay_and_the_evaluation_agree_on_the_nodes_own_file(offline, bag, tiny, probe, tmp_path):
    save(tmp_path / "bonnet.png", np.repeat([[0], [0], [255]], 4, axis=1).astype(np.uint8))
    values = {"model": str(tiny), "samples": 12, "seed": 3, "ignore_mask": str(tmp_path / "bonnet.png")}
    values |= {"alarm_raise_after": 0.1, "reliability": "reliable"}
    (file := tmp_path / "node.yaml").write_text(yaml.safe_dump({"bnn_perception": {"ros__parameters": values}}))
    probe.start("--params-file", file)
    assert here("replay", bag, "--params-file", file, "--out", tmp_path / "replay") == 0
    assert here("evaluate", "--in", bag, "--params-file", file, "--out", tmp_path / "evaluation") == 0
    rows = read_rows(tmp_path / "replay")
    assert "".join(row["alarm"] for row in rows) == "000000011111"
    assert rows[0]["ood_score"] != read_rows(offline[0])[0]["ood_score"]

    probe.connect({"status": "bnn_msgs/msg/Status"})
    camera, pictures = probe.camera(), [*map(road, range(6)), *map(strange, range(7, 13))]
    for row, evaluated, rgb in zip(rows, read_rows(tmp_path / "evaluation"), pictures, strict=True):
        status = probe.ask(camera, image(rgb, int(row["stamp_ns"])))
        for column in ("entropy", "mutual_information", "ood_score", "ood_p_value", "ood_flagged", "alarm"):
            assert np.float32(row[column]) == np.float32(getattr(status, column)), column
            assert float(evaluated[column]) == pytest.approx(float(row[column]), abs=1e-5), column


def test_frames_flagged_by_expected_error_alone_and_a_withheld_bound_show_everywhere(tiny, tmp_path, capsys):
    bundle = load_bundle(tiny)
    risk = bundle.manifest.risk.without_bounds().model_copy(update={"limit": 1e-6})
    (model := tmp_path / "model").mkdir()
    write_bundle(replace(bundle, manifest=bundle.manifest.model_copy(update={"risk": risk})), model)
    flags = [write_bag(tmp_path / "bag", drive(4)), "--model", model, "--out", tmp_path, "--overwrite"]
    assert here("replay", *flags) == 0
    assert [row["flagged_by"] for row in read_rows(tmp_path)] == ["expected_error"] * 4
    (summary,) = json.loads((tmp_path / "summary.json").read_text())["inputs"]
    assert summary["flagged_by"] == {"novelty": 0, "expected_error": 1}
    assert summary["alarms"][0]["raised_by"] == ["expected_error"]
    for text in (capsys.readouterr().out, html.unescape((tmp_path / "report.html").read_text())):
        assert "Flagged: 100%, with 0% by novelty and 100% by expected error." in text
        assert f"No error bound is claimed on 4 of 4 frames. {NOT_FITTED}" in text
    assert here("replay", *flags, "--alarm-on", "novelty") == 0
    assert "100% would be flagged by expected error" in capsys.readouterr().out


def test_it_says_what_was_wrong_with_the_picture(tiny, tmp_path, capsys):
    save(tmp_path / "frames/0.png", 0 * road())
    assert here("replay", tmp_path / "frames", "--model", tiny, "--out", tmp_path) == 0
    for text in (capsys.readouterr().err, (tmp_path / "report.html").read_text()):
        assert "The picture is one flat colour." in text


def test_thinning_says_which_alarm_it_hid(tiny, tmp_path, capsys):
    pictures = [strange(n) if 8 <= n < 15 else road(n) for n in range(25)]
    bag = write_bag(tmp_path / "bag", [("/cam", raw(rgb, START + n * PERIOD)) for n, rgb in enumerate(pictures)])
    here("replay", bag, "--model", tiny, "--alarm-on", "novelty", "--rate", 10, "--out", tmp_path / "whole")
    printed = capsys.readouterr()
    assert ("The alarm rose at 1.1 s" in printed.out, "thinned" in printed.err) == (True, False)
    here("replay", bag, "--model", tiny, "--alarm-on", "novelty", "--rate", 1, "--out", tmp_path / "thin")
    for text in (capsys.readouterr().err, (tmp_path / "thin/report.html").read_text()):
        assert "Flagged frames raised no alarm at 0.9 s" in text
