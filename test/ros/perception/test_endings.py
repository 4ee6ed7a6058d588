"""A node that cannot load its bundle, is told to end, or must end."""

import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from bnn_perception.inference.prediction import State
from support.bags import drive, write_bag
from support.commands import BIN
from support.probe import NODE, image
from support.scenes import road

STATUS = {"status": "bnn_msgs/msg/Status"}


def test_a_bundle_that_cannot_be_loaded_is_reported_until_one_can(probe, tiny, tiny_backbone, tmp_path):
    def changed(name, **fields):
        folder = shutil.copytree(tiny, tmp_path / name)
        (folder / "bundle.json").write_text(json.dumps(manifest | fields))
        return folder

    manifest = json.loads((tiny / "bundle.json").read_text())
    (changed("cut") / "steering.safetensors").write_bytes((tiny / "steering.safetensors").read_bytes()[:-100])
    other = shutil.copytree(tiny_backbone, changed("other") / "trunk") / "model.safetensors"
    other.write_bytes(other.read_bytes()[:-4] + b"else")
    causes = {
        tmp_path / "missing": "nor a folder with bundle.json",
        tmp_path / "cut": "cut short",
        changed("newer", format_version=4): "has format 4",
        tmp_path / "other": "trained on",
        changed("unpacked", trunk=manifest["trunk"] | {"name": "some/trunk"}): "bnn pack",
    }
    with socket.socket() as unreachable:  # Bound, and not listening: the hub refuses every connection.
        unreachable.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{unreachable.getsockname()[1]}", "HF_HOME": str(tmp_path / "cache")}
        probe.start(autostart=False, device="cpu", environment=hub)
        probe.listen(f"{NODE}/status", STATUS["status"])
        statuses = probe.heard[f"{NODE}/status"]
        for folder, cause in causes.items():
            assert probe.set_parameter("model", str(folder)).successful
            assert not probe.transition("configure")
            probe.diagnosed(cause)
            probe.until(lambda cause=cause: statuses and cause in statuses[-1].detail)
            assert (statuses[-1].state, statuses[-1].alarm) == (State.NO_MODEL, True)
    assert probe.set_parameter("model", str(tiny)).successful
    assert [probe.transition(label) for label in ("configure", "activate")] == [True, True]
    probe.until(lambda: "status" in probe.values().get("subscribed", ""))
    assert probe.ask(probe.camera(), image(road(), 1)).state == State.OK


def hang(probe, process):
    probe.inject("hang")
    probe.camera().publish(image(road(), 1))
    probe.until(lambda: "hanging" in process.log.read_text())


def importing(probe, tiny):
    process = probe.start(model=tiny)
    probe.until(lambda: "libtorch" in Path(f"/proc/{process.pid}/maps").read_text())
    return process


def unconfigured(probe, tiny):
    process = probe.start(model=tiny, autostart=False)
    assert probe.state() == "unconfigured"
    return process


def configuring(probe, tiny):
    process = probe.start_faulty("hang", model=tiny, device="cpu")
    probe.until(lambda: "hanging" in process.log.read_text(), timeout=120)
    return process


def inactive(probe, tiny):
    process = unconfigured(probe, tiny)
    assert probe.transition("configure")
    return process


def hanging(probe, tiny):
    process = probe.start_faulty(model=tiny, device="cpu")
    probe.connect(STATUS)
    hang(probe, process)
    return process


# test_startup.py ends an active node and a finalized one.
@pytest.mark.parametrize(
    ("state", "numbers"),
    [
        (importing, [signal.SIGINT]),
        (unconfigured, [signal.SIGTERM]),
        (configuring, [signal.SIGINT, signal.SIGINT]),
        (inactive, [signal.SIGINT, signal.SIGTERM]),
        (hanging, [signal.SIGTERM]),
    ],
)
def test_a_signal_ends_it_cleanly_in_any_state(probe, tiny, state, numbers):
    process = state(probe, tiny)
    for number in numbers:
        process.send_signal(number)
    assert process.wait(30) == 0
    assert "Traceback" not in process.log.read_text()


def test_a_hang_that_lasts_ends_it_for_a_respawn(probe, tiny):
    process = probe.start_faulty(model=tiny, device="cpu")
    probe.connect(STATUS)
    camera = probe.camera()
    for index in range(5):
        probe.ask(camera, image(road(index), 1 + index))
    assert probe.set_parameter("inference_timeout", 0.1).successful
    hang(probe, process)
    assert process.wait(120) == 3
    assert process.log.read_text().splitlines()[-1].startswith("error: Inference hangs")


def test_a_live_replay_that_is_killed_leaves_no_node_and_no_results(probe, tiny, tmp_path):
    bag, out = write_bag(tmp_path / "bag", drive(3)), tmp_path / "out"
    command = [BIN / "bnn", "replay", bag, "--model", tiny, "--out", out, "--live", "--record", "--speed", "0.001"]
    with subprocess.Popen([*command, "--domain", str(probe.domain)], stderr=subprocess.DEVNULL) as replay:
        try:
            probe.until(lambda: probe.values().get("frames_processed") == "1", timeout=120)
            (node,) = psutil.Process(replay.pid).children()
        finally:
            replay.kill()
    probe.until(lambda: not node.is_running() or node.status() == psutil.STATUS_ZOMBIE)
    assert [path.name[:9] for path in out.iterdir()] == [".partial-"]
