"""Imitations of the computers that vehicles have: their Python, the versions that apt installs, and a ROS folder."""

import re
import subprocess
from dataclasses import dataclass

from support.commands import ROOT


@dataclass(frozen=True)
class System:
    python: str
    pip: str
    """The version that `python3 -m venv` puts into a new environment."""
    setuptools: str
    packages: str
    """What apt installs with ROS's desktop variant, as far as it can meet our dependencies."""
    torch: str = ""
    """The version of torch from conda-forge, if the system has one."""
    torch_label: str = ""
    """The version that it claims to be."""


# apt has PyYAML 5.4.1, which has no wheel for Python 3.10.
JAMMY = (
    "numpy==1.21.5 scipy==1.8.0 pillow==9.0.1 packaging==21.3 matplotlib==3.5.1 pyparsing==2.4.7 jinja2==3.0.3 "
    "markupsafe==2.0.1 pyyaml==6.0.1 psutil==5.9.0 lz4==3.1.3 sympy==1.9 pytest==6.2.5 empy==3.3.4 lark==1.1.1"
)
# apt has Matplotlib 3.6.3, but 3.7.3 is the oldest with a wheel for Python 3.12.
NOBLE = (
    "numpy==1.26.4 scipy==1.11.4 pillow==10.2.0 packaging==24.0 matplotlib==3.7.3 pyparsing==3.1.1 jinja2==3.1.2 "
    "markupsafe==2.1.5 pyyaml==6.0.1 psutil==5.9.8 sympy==1.12 pytest==7.4.4 empy==3.3.4 lark==1.1.9"
)
SYSTEMS = {
    "ubuntu-22.04": System("3.10", "22.0.2", "59.6.0", JAMMY),
    "ubuntu-24.04": System("3.12", "24.0", "68.1.2", NOBLE),
    "jetpack-6": System("3.10", "22.0.2", "59.6.0", JAMMY, "2.5.1", "2.5.0a0+872d972e41.nv24.8"),
}


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def conda_environment(prefix, python, torch=""):
    packages = [f"python={python}", "pip", *([f"pytorch={torch}=cpu*"] if torch else [])]
    run("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", *packages)
    return prefix / "bin/python"


def build_system(system, folder):
    """Make `folder/usr`, which stands for the system's Python, and `folder/ros`, which stands for /opt/ros."""
    python = conda_environment(folder / "usr", system.python, system.torch)
    library = folder / f"usr/lib/python{system.python}"
    pip = [python, "-m", "pip", "--quiet"]
    wanted = re.findall(r"(?m)^[a-z].*", (ROOT / "requirements/jazzy.txt").read_text())
    tools = [name for name in wanted if not name.startswith(("ros-", "numpy"))]
    run(*pip, "install", "colcon-bash", *tools, *system.packages.split(), f"setuptools=={system.setuptools}")
    _install_ros(pip, [name for name in wanted if name.startswith("ros-")], folder / "ros", system.python)
    _seed_environments_with(pip, library / "ensurepip", pip_version=system.pip, setuptools_version=system.setuptools)
    if system.torch_label:
        (record,) = [*library.glob("site-packages/torch-*/PKG-INFO"), *library.glob("site-packages/torch-*/METADATA")]
        record.write_text(re.sub(r"(?m)^Version: .*", f"Version: {system.torch_label}", record.read_text()))
        record.parent.rename(record.parent.with_name(f"torch-{system.torch_label}{record.parent.suffix}"))


def _install_ros(pip, names, prefix, python):
    """The wheels go into a prefix that is sourced, as apt's ROS is, and without their start-up hook."""
    run(*pip, "download", "--dest", prefix / "wheels", *names)
    wheels = [wheel for wheel in prefix.glob("wheels/ros_*.whl") if "bootstrapper" not in wheel.name]
    run(*pip, "install", "--no-deps", "--no-warn-script-location", "--prefix", prefix, *wheels)
    site = prefix / f"lib/python{python}/site-packages"
    libraries = ":".join(map(str, [prefix / "lib", *site.glob("ros_*.libs")]))
    (prefix / "setup.bash").write_text(
        f"export AMENT_PREFIX_PATH={prefix} CMAKE_PREFIX_PATH={prefix} PYTHONPATH={site} LD_LIBRARY_PATH={libraries}\n"
        f"export ROS_DISTRO=jazzy ROS_VERSION=2 ROS_PYTHON_VERSION=3 PATH={prefix}/bin:$PATH\n"
    )


def _seed_environments_with(pip, ensurepip, *, pip_version, setuptools_version):
    """Ubuntu's `venv` installs Ubuntu's versions of pip and setuptools, not those that Python ships with."""
    text = (ensurepip / "__init__.py").read_text()
    for name, version in (("pip", pip_version), ("setuptools", setuptools_version)):
        run(*pip, "download", "--no-deps", "--dest", ensurepip / "_bundled", f"{name}=={version}")
        text = re.sub(rf"(?m)^_{name.upper()}_VERSION = .*", f'_{name.upper()}_VERSION = "{version}"', text)
    (ensurepip / "__init__.py").write_text(text)
