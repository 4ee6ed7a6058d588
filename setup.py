import re
from glob import glob
from pathlib import Path

from setuptools import find_packages, setup

NAME = "bnn_perception"
HERE = Path(__file__).resolve().parent

setup(
    name=NAME,
    version=re.findall(r"<version>(.+)</version>", (HERE / "package.xml").read_text(encoding="utf-8"))[0],
    description="Steering and segmentation with per-pixel uncertainty, for ROS 2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: ["py.typed", "bundles/*/*", "drives/*/*"],
        f"{NAME}.reports": ["templates/*"],
        f"{NAME}.messages": ["definitions/*.msg"],
        f"{NAME}.ros.common": ["*.xml"],
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/launch", glob("launch/*.xml")),
        (f"share/{NAME}/config", glob("config/*.*")),
    ],
    install_requires=re.findall(r"(?m)^[a-z].*", (HERE / "requirements/runtime.txt").read_text(encoding="utf-8")),
    extras_require={
        "triton": ["triton>=3"],
        "ray": ["ray>=2.30"],
        "hmc": ["pyro-ppl>=1.9"],
        "int8": [],  # All that it needs is now always installed.
    },
    entry_points={
        "console_scripts": [
            f"bnn = {NAME}.__main__:main",
            f"perception_node = {NAME}.ros.main:main",
            f"cameras_node = {NAME}.ros.main:cameras",
            f"fusion_node = {NAME}.ros.main:fusion",
            f"planner_node = {NAME}.ros.main:planner",
        ]
    },
    zip_safe=False,
)
