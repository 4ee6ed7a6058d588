"""Interrupted and distributed runs give the numbers of one that went straight through."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from bnn_perception.evaluation import fleet
from bnn_perception.inference.parameters import LoopParameters
from support.commands import BIN
from support.scenes import save, scene
from support.suites import TRUTH, evaluated, read_summary, values, write_drive, write_suite

FILES = ["frames.csv", "junit.xml", "report.html", "summary.json", "summary.md"]


@pytest.fixture(scope="module")
def straight(tmp_path_factory, tiny):
    folder = tmp_path_factory.mktemp("fleet")
    for index in range(4):
        write_drive(folder / f"drive{index}", 10, 6, seed=index)
    (folder / "drive4.mcap").write_bytes(b"not a bag")
    ranges = [{"start": 1, "distribution": "out"}]
    suite = write_suite(folder, {"path": "drive*", "distribution": "in", "ranges": ranges, **TRUTH})
    return suite, evaluated(suite, tiny)


def until(condition, process):
    deadline = time.monotonic() + 240
    while not (value := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def start(suite, tiny, out, *flags, **options):
    command = [BIN / "bnn", "evaluate", suite, "--model", tiny, "--device", "cpu", "--out", out, *flags]
    return subprocess.Popen(command, **options)


def test_a_killed_run_resumes(straight, tiny, tmp_path, capsys):
    suite, expected = straight
    with start(suite, tiny, tmp_path) as process:
        until(lambda: len(list(tmp_path.glob("shards/*.zip"))) >= 2, process)
        process.kill()
    assert not (tmp_path / "summary.json").exists()
    damaged, *whole = tmp_path.glob("shards/*.zip")
    damaged.write_bytes(damaged.read_bytes()[:5000])
    assert evaluated(suite, tiny, out=tmp_path)["groups"] == expected["groups"]
    assert f"Resumed: {len(whole)} of 5" in capsys.readouterr().out
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*FILES, "shards", ".bnn-evaluate.json"])


def test_nothing_stale_is_resumed(tiny, tmp_path, capsys):
    suite = write_suite(tmp_path, {"path": write_drive(tmp_path / "drive", 2).name, "distribution": "in"})
    first, reseeded = evaluated(suite, tiny), evaluated(suite, tiny, "--seed", 1)
    shutil.rmtree(tmp_path / "drive")
    write_drive(tmp_path / "drive", 3)
    assert evaluated(suite, tiny, "--seed", 1)["frames"] == 3
    assert values(first)["mean.entropy"] != values(reseeded)["mean.entropy"]
    assert "Resumed" not in capsys.readouterr().out


def test_a_change_behind_metadata_or_a_link_is_not_resumed_over(tiny, tmp_path):
    write_drive(tmp_path / "drive", 2)
    save(tmp_path / "frames/1.png", scene(0.0)[0])
    save(tmp_path / "store/1/mask.png", scene(0.0)[1])
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/1").symlink_to(tmp_path / "store/1")
    stills = {"path": "frames", "distribution": "in", "labels": {"folder": "labels", "file": "{frame}/mask.png"}}
    suite = write_suite(tmp_path, {"path": "drive/metadata.yaml", "distribution": "in"}, stills)
    assert values(evaluated(suite, tiny))["segmentation.miou"] > 0.9
    shutil.copy(write_drive(tmp_path / "other", 3) / "other.mcap", tmp_path / "drive/drive.mcap")
    save(tmp_path / "store/1/mask.png", scene(0.0)[1][::-1])
    summary = evaluated(suite, tiny)
    assert (summary["frames"], values(summary)["segmentation.miou"] < 0.5) == (4, True)


@pytest.fixture
def cluster(tmp_path):
    """A Ray cluster of two cores, on loopback: its process, its address and the environment to reach it."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # Without it, Ray asks cloud metadata services.
    environment = os.environ | {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--head", "--block", "--num-cpus=2", "--include-dashboard=false", "--disable-usage-stats"]
    with tempfile.TemporaryDirectory() as scratch, (tmp_path / "ray.log").open("w") as log:
        flags += [f"--port={port}", f"--temp-dir={scratch}", "--object-store-memory=100000000"]
        head = psutil.Popen([BIN / "ray", "start", *flags], env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=log)
        try:
            until(lambda: "Ray runtime started" in (tmp_path / "ray.log").read_text(), head)
            yield head, f"127.0.0.1:{port}", environment
        finally:
            for process in (started := [*head.children(recursive=True), head] if head.poll() is None else []):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(started, timeout=5)


def working(head):
    with suppress(psutil.Error):
        return [child for child in head.children(recursive=True) if "RayWorker.run" in " ".join(child.cmdline())]


def test_ray_survives_a_killed_worker(straight, tiny, cluster, tmp_path):
    (suite, expected), (head, address, environment) = straight, cluster
    with start(suite, tiny, tmp_path / "out", "--ray", address, "--ray-cpus", "1", env=environment) as process:
        try:
            until(lambda: working(head), process)[0].kill()
            assert process.wait(300) == 0
        finally:
            process.kill()
    summary = read_summary(tmp_path / "out")
    assert (summary["inputs"], summary["unreadable"]) == (expected["inputs"], expected["unreadable"])
    # A worker has another number of threads, which changes the order of float32 sums.
    for group in expected["groups"]:
        assert values(summary, group) == pytest.approx(values(expected, group), rel=1e-3, abs=1e-4)


NO_HTTP = """
import os, re, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and re.search(r"169\\.254\\.|metadata", str(arguments)):
        print(event, arguments, file=open(os.environ["CONTACTS"], "a"))
        raise PermissionError("this test allows no request")

if "dashboard" in " ".join(sys.orig_argv):
    print("watching", file=open(os.environ["CONTACTS"], "a"))
sys.addaudithook(refuse)
"""


def test_a_local_cluster_asks_no_metadata_service(straight, tiny, tmp_path):
    """Every Python process that it starts has such requests stopped and noted before they are sent."""
    (tmp_path / "sitecustomize.py").write_text(NO_HTTP)
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path), "CONTACTS": str(tmp_path / "log")}
    with start(straight[0], tiny, tmp_path / "out", "--ray", "local", "--limit", "12", env=environment) as process:
        assert process.wait(300) == 0
    assert set((tmp_path / "log").read_text().splitlines()) == {"watching"}


def test_a_numbered_gpu_becomes_the_only_one_of_a_local_cluster(monkeypatch):
    seen = []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr("ray.init", lambda *_, **__: seen.append(os.environ["CUDA_VISIBLE_DEVICES"]))
    monkeypatch.setattr(fleet, "_deal", lambda ray, jobs, workers, cpus: seen.append(workers.settings.device) or [])
    fleet.Workers(None, LoopParameters(device="cuda:1"), "", fleet.Cluster("local", 1)).finish(
        [None], [Path("none")], None
    )
    assert (seen, os.environ["CUDA_VISIBLE_DEVICES"]) == (["6", "cuda"], "4,6")
