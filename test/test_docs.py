"""The manual's commands run as they are written, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from bnn_perception.inference.prediction import State
from support.bags import write_answered_bag
from support.commands import BIN, ROOT, here
from support.launch import launch_commands
from support.probe import image
from support.scenes import scene, strange

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


MASK = "/segmentation/mask"


def write_drive(path, count, *, seed, is_dirt=False, spoil=lambda road: road):
    scenes = [scene(0.08 * np.sin(index), 2000 + 100 * seed + index) for index in range(count)]
    images = [strange(100 * seed + index) if is_dirt else rgb for index, (rgb, _) in enumerate(scenes)]
    path.parent.mkdir(parents=True, exist_ok=True)
    write_answered_bag(path, images, [spoil(labels == 2) for _, labels in scenes], topic=MASK)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """What the tutorial's reader starts with."""
    for seed, (name, count) in enumerate({"ordinary": 40, "vehicle": 60, "highway": 20, "dirt": 20}.items()):
        write_drive(tmp_path / "drives" / name / "monday", count, seed=seed, is_dirt=name == "dirt")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_tutorial_leads_to_a_calibrated_node_and_a_gate(workspace, probe):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for script in blocks(ROOT / "docs/tutorial.md", "sh"):
        if script.startswith("ros2 launch"):
            _, _, _, file, *arguments = shlex.split(script)
            probe.spawn(*launch_commands(ROOT / "launch" / file, **dict(each.split(":=") for each in arguments)))
            probe.connect({"status": "bnn_msgs/msg/Status"})
            camera, theirs, statuses = probe.camera("/front/image_raw"), probe.camera(MASK), []
            rgb, labels = scene(0.02, 7)
            for stamp, picture in enumerate((rgb, strange()), 1):
                camera.publish(image(picture, stamp))
                statuses.append(probe.ask(theirs, image((labels == 2).astype(np.uint8), stamp)))
        else:
            run = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, check=False)
            assert run.returncode == 0, script + run.stdout + run.stderr
    assert [(status.state, status.ood_flagged) for status in statuses] == [(State.OK, False), (State.OK, True)]
    results = ElementTree.parse(workspace / "out/ci/junit.xml")
    kinds = [case.get("name").split()[0] for case in results.findall(".//testcase")]
    assert (kinds, results.findall(".//failure")) == (["limit", "limit", "limit", "baseline", *6 * ["change"]], [])

    # A bundle that finds the dirt familiar must not get through this gate.
    drives = "drives/dirt/monday", "drives/vehicle/monday"
    assert here("calibrate", *drives, "--model", "adopted", "--harmful-error", 0.99, "--out", "blind") == 0
    assert here("evaluate", "suite.yaml", "--model", "blind", "--out", "out/blind") == 1

    # Nor must a network that has lost most of the road.
    write_drive(workspace / "drives/highway/tuesday", 20, seed=9, spoil=lambda road: road & (np.arange(128) < 40))
    assert here("evaluate", "suite.yaml", "--model", "calibrated", "--out", "out/worse") == 1
    assert "mean.expected_error" in ElementTree.parse("out/worse/junit.xml").find(".//testcase[failure]").get("name")


def test_the_readme_adopts_as_the_tutorial_does():
    (config,) = blocks(ROOT / "README.md", "yaml")
    lines = config.splitlines()
    assert set(lines) <= set((ROOT / "docs/tutorial.md").read_text().splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], name
