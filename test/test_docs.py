"""The manual's commands run as they are written, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest

from bnn_perception.inference.loop import State
from support.commands import BIN, ROOT, here
from support.foreign import ByColour, save_onnx
from support.launch import launch_commands
from support.probe import image
from support.scenes import road, strange
from support.suites import write_drive

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """What the tutorial's reader starts with."""
    save_onnx(tmp_path / "network.onnx", ByColour(after=lambda logits: logits[:, 1:]))
    drives = {"ordinary": (40, 0), "vehicle": (60, 0), "highway": (20, 0), "dirt": (0, 20)}
    for seed, (name, frames) in enumerate(drives.items()):
        (tmp_path / "drives" / name).mkdir(parents=True)
        write_drive(tmp_path / "drives" / name / "monday", *frames, seed=seed)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_tutorial_leads_to_a_calibrated_node_and_a_gate(workspace, probe):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}
    for script in blocks(ROOT / "docs/tutorial.md", "sh"):
        if script.startswith("ros2 launch"):
            _, _, _, file, *arguments = shlex.split(script)
            probe.spawn(*launch_commands(ROOT / "launch" / file, **dict(each.split(":=") for each in arguments)))
            probe.connect({"status": "bnn_msgs/msg/Status"})
            camera = probe.camera("/front/image_raw")
            statuses = [probe.ask(camera, image(rgb, stamp)) for stamp, rgb in enumerate((road(), strange()), 1)]
        else:
            run = subprocess.run(["bash", "-ec", script], env=environment, capture_output=True, text=True, check=False)
            assert run.returncode == 0, script + run.stdout + run.stderr
    assert [(status.state, status.ood_flagged) for status in statuses] == [(State.OK, False), (State.OK, True)]
    results = ElementTree.parse(workspace / "out/ci/junit.xml")
    kinds = [case.get("name").split()[0] for case in results.findall(".//testcase")]
    assert (kinds, results.findall(".//failure")) == (["limit", "limit", "baseline", *6 * ["change"]], [])

    # A bundle that finds the dirt familiar must not get through this gate.
    drives = "drives/dirt/monday", "drives/vehicle/monday"
    assert here("calibrate", *drives, "--model", "adopted", "--harmful-error", 0.99, "--out", "blind") == 0
    assert here("evaluate", "suite.yaml", "--model", "blind", "--out", "out/blind") == 1


def test_the_readme_adopts_as_the_tutorial_does():
    (config,) = blocks(ROOT / "README.md", "yaml")
    lines = config.replace("size: [640, 360], ", "").splitlines()
    assert set(lines) <= set((ROOT / "docs/tutorial.md").read_text().splitlines())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], name
