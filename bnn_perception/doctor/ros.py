"""Checks of ROS: the workspace, the messages and DDS."""

import os
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

from bnn_perception.doctor.finding import Finding, run_python
from bnn_perception.ros.common.context import PROFILE_REMEDY, SHARED_MEMORY, middleware, selected_profile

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


_FRAME_BYTES = 1920 * 1080 * 3
_CYCLONE_BUFFER_BYTES = 10 * 10**6
_RECEIVE_BUFFER_LIMIT = Path("/proc/sys/net/core/rmem_max")


def check_dds() -> Finding:
    name = middleware()
    if "fastrtps" in name:
        return _check_fast_dds()
    if "cyclonedds" in name:
        return _check_cyclone_dds()
    return _warning(f"The settings of {name} are not checked.", "Watch frames_lost in the diagnostics.")


def _check_fast_dds() -> Finding:
    if not (profile := selected_profile()):
        return _warning("Fast DDS has no profile, so a camera started here loses most raw frames.", PROFILE_REMEDY)
    try:
        sizes = [int(size.text or "") for size in ElementTree.parse(profile).iterfind(".//{*}segment_size")]
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return _warning(f"The Fast DDS profile {profile} cannot be read: {error}.", PROFILE_REMEDY)
    if (segment := max(sizes, default=0)) < _FRAME_BYTES:
        return _warning(f"{profile} has no shared-memory segment that holds a 1080p frame.", PROFILE_REMEDY)
    if (free := shutil.disk_usage(SHARED_MEMORY).free) < 2 * segment:
        message = f"{SHARED_MEMORY} has {free >> 20} MiB free, but the camera and the node take {segment >> 20} each."
        return _warning(message, "Enlarge it. For a Docker container, pass --ipc=host.")
    return Finding("DDS", "ok", f"Fast DDS has {segment >> 20} MiB of shared memory for large images.")


def _check_cyclone_dds() -> Finding:
    if (limit := int(_RECEIVE_BUFFER_LIMIT.read_text(encoding="ascii"))) < _CYCLONE_BUFFER_BYTES:
        message = f"The kernel limits a receive buffer to {limit} bytes, so Cyclone DDS loses large images."
        return _warning(message, "Run `sudo sysctl -w net.core.rmem_max=2147483647`.")
    # CYCLONEDDS_URI is a list of files and of XML fragments.
    entries = [entry.strip().removeprefix("file://") for entry in os.environ.get("CYCLONEDDS_URI", "").split(",")]
    texts = [Path(entry).read_text(errors="replace") if os.path.isfile(entry) else entry for entry in entries]
    if not any("SocketReceiveBufferSize" in text for text in texts):
        remedy = 'Set Internal/SocketReceiveBufferSize to min="10MB" in CYCLONEDDS_URI.'
        return _warning("Cyclone DDS keeps its small default receive buffer, so it loses large images.", remedy)
    return Finding("DDS", "ok", "Cyclone DDS sets its receive buffer, and the kernel allows a large one.")


def _warning(message: str, remedy: str) -> Finding:
    return Finding("DDS", "warning", message, remedy)
