"""What scripts/install-deps refuses, and what it asks of pip. `make test-installs` runs it with the real pip."""

import json
import subprocess
import sys
import venv

import pytest

from support.commands import ROOT

SCRIPT = ROOT / "scripts/install-deps"
JETPACK = "2.5.0a0+872d972e41.nv24.8"
PIP = """
import json, sys
if "--constraint" not in sys.argv:
    sys.exit()
constraints = open(sys.argv[sys.argv.index("--constraint") + 1]).read().split()
print("pip", json.dumps(constraints))
refused = {"needs-a-patch": ["numpy==1.21.5"], "needs-new-numpy": ["numpy==1.21.5", "numpy==1.21.*"]}
sys.exit(any(pin in constraints for pin in refused.get(sys.argv[-1], [])) or "impossible" in sys.argv)
"""


def install(tmp_path, system, *packages, inside=(), python=None):
    """Run it in a new environment, on a system that has these versions and a pip that only reports."""
    venv.create(tmp_path / "venv")
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for folder, versions in ((tmp_path / "system", system), (site, dict(inside))):
        for name, version in versions.items():
            (folder / f"{name}-{version}.dist-info").mkdir(parents=True)
            (folder / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (site / "pip.py").write_text(PIP)
    (site / "system.pth").write_text(str(tmp_path / "system"))
    command = [python or tmp_path / "venv/bin/python", SCRIPT, *packages]
    run = subprocess.run(command, capture_output=True, text=True, env={})
    return run, [json.loads(line[4:]) for line in run.stdout.splitlines() if line.startswith("pip ")]


@pytest.mark.parametrize(
    ("system", "inside", "constraints"),
    [
        ({}, {}, []),
        ({"numpy": "1.26.4"}, {"numpy": "2.2.0"}, ["numpy==1.26.4"]),
        ({"numpy": "1.21.5", "torch": JETPACK}, {}, [f"torch=={JETPACK}", "transformers<5", "numpy==1.21.5"]),
        ({}, {"torch": "2.10.0"}, ["torch==2.10.0"]),
    ],
)
def test_torch_and_the_systems_numpy_are_held(tmp_path, system, inside, constraints):
    run, calls = install(tmp_path, system, inside=inside)
    assert (run.returncode, calls) == (0, [constraints])


@pytest.mark.parametrize(
    ("package", "tried"), [("needs-a-patch", ["1.21.5", "1.21.*"]), ("needs-new-numpy", ["1.21.5", "1.21.*", "1.*"])]
)
def test_numpy_moves_only_if_it_must_and_never_to_another_major_version(tmp_path, package, tried):
    run, calls = install(tmp_path, {"numpy": "1.21.5"}, package)
    assert (run.returncode, calls) == (0, [[f"numpy=={version}"] for version in tried])


def test_pips_failure_is_the_scripts(tmp_path):
    run, _ = install(tmp_path, {"numpy": "1.21.5"}, "impossible")
    assert (run.returncode, "could not install" in run.stderr) == (1, True)


def test_a_torch_that_is_too_old_is_left_alone(tmp_path):
    run, calls = install(tmp_path, {"torch": "2.1.0a0+41361538.nv23.6"})
    assert (run.returncode, calls, "never replaces torch" in run.stderr) == (1, [], True)


def test_it_refuses_to_change_the_systems_python(tmp_path):
    run, calls = install(tmp_path, {}, python=sys._base_executable)
    assert (run.returncode, calls, "no virtual environment" in run.stderr) == (1, [], True)


def test_the_dockerfile_builds_as_the_readme_does():
    dockerfile, readme = ((ROOT / name).read_text() for name in ("Dockerfile", "README.md"))
    build = "python -m colcon build --base-paths src src/bnn_perception/interfaces"
    for command in ("src/bnn_perception/scripts/install-deps", "venv --system-site-packages", build):
        assert (command in dockerfile, command in readme) == (True, True)
