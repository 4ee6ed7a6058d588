"""Checks of ROS and the workspace: rclpy, the messages, the node's interpreter and the bag storage plugins."""

import os
import sys
from pathlib import Path

from bnn_perception.doctor.finding import Finding, run_python

_BUILD = (
    "With the virtual environment active, run `python -m colcon build --base-paths src src/bnn_perception/interfaces` "
    "and then `source install/setup.bash`."
)
_DEFINITIONS = Path(__file__).parents[1] / "messages" / "definitions"
_IMPORT_ROS = "import rclpy.lifecycle, diagnostic_msgs, nav_msgs, sensor_msgs.msg, std_srvs, visualization_msgs"
_LOAD_MESSAGES = """
import sys, bnn_msgs.msg
for name in sys.argv[1:]:
    type(getattr(bnn_msgs.msg, name)).__import_type_support__()
"""
_STORAGE_PLUGINS = {
    "MCAP": ["rosbag2_storage_mcap"],
    "sqlite3": ["rosbag2_storage_sqlite3", "rosbag2_storage_default_plugins"],  # Humble has it under the second name.
}


def check_ros() -> Finding:
    if failure := run_python(_IMPORT_ROS).failure:
        remedy = (
            "Run `source /opt/ros/DISTRIBUTION/setup.bash`, and `rosdep install` for missing packages. The virtual "
            "environment must be made from the Python that ROS was built for."
        )
        return Finding("ROS", "error", f"ROS 2 cannot be imported: {failure}.", remedy)
    return Finding("ROS", "ok", "rclpy and the standard messages can be imported.")


def check_messages() -> Finding:
    names = sorted(path.stem for path in _DEFINITIONS.glob("*.msg"))
    if failure := run_python(_LOAD_MESSAGES, *names).failure:
        return Finding("bnn_msgs", "error", f"bnn_msgs is missing or out of date: {failure}.", _BUILD)
    return Finding("bnn_msgs", "ok", f"bnn_msgs has {', '.join(names)}.")


def check_interpreter() -> list[Finding]:
    """apt's own `colcon` writes the system's Python into the node's first line, which hides the environment."""
    if not (node := _in_workspace("lib/bnn_perception/perception_node")):
        return []
    interpreter = node.read_text(encoding="utf-8", errors="replace").partition("\n")[0].removeprefix("#!").strip()
    if Path(interpreter).name.startswith("python") and Path(interpreter).parent != Path(sys.executable).parent:
        message = f"`ros2 launch` starts the node with {interpreter}, but these checks ran in {sys.executable}."
        return [Finding("interpreter", "error", message, f"Delete build/ and install/. {_BUILD}")]
    return [Finding("interpreter", "ok", "`ros2 launch` starts the node with this Python.")]


def check_storage_plugins() -> list[Finding]:
    findings = []
    for storage, packages in _STORAGE_PLUGINS.items():
        if any(_in_workspace(f"share/ament_index/resource_index/packages/{package}") for package in packages):
            findings.append(Finding(f"{storage} bags", "ok", f"`ros2 bag` has the {storage} storage plugin."))
        else:
            message = f"`ros2 bag` has no {storage} storage plugin. `bnn play` and `bnn replay` do not need it."
            package = f"ros-{os.environ.get('ROS_DISTRO', 'DISTRIBUTION')}-{packages[-1].replace('_', '-')}"
            findings.append(Finding(f"{storage} bags", "warning", message, f"Run `sudo apt install {package}`."))
    return findings


def _in_workspace(path: str) -> Path | None:
    prefixes = filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep))
    return next((Path(prefix, path) for prefix in prefixes if Path(prefix, path).exists()), None)
