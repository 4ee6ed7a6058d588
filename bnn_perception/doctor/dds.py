"""Checks of the DDS settings, without which most frames of 720p and more are lost."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

from bnn_perception.doctor.finding import Finding

_FRAME_BYTES = 1920 * 1080 * 3
_CYCLONE_BUFFER_BYTES = 10 * 10**6
_RECEIVE_BUFFER_LIMIT = Path("/proc/sys/net/core/rmem_max")
_SHARED_MEMORY = Path("/dev/shm")
_PROFILE_REMEDY = (
    "For the camera and the node, set FASTRTPS_DEFAULT_PROFILES_FILE (from Kilted on, FASTDDS_DEFAULT_PROFILES_FILE) "
    "to share/bnn_perception/config/fastdds_large_images.xml."
)


def check_dds() -> Finding:
    middleware = os.environ.get("RMW_IMPLEMENTATION") or "rmw_fastrtps_cpp"
    if "fastrtps" in middleware:
        return _check_fast_dds()
    if "cyclonedds" in middleware:
        return _check_cyclone_dds()
    return _warning(f"The settings of {middleware} are not checked.", "Compare frames_received with the camera's rate.")


def _check_fast_dds() -> Finding:
    profile = os.environ.get("FASTDDS_DEFAULT_PROFILES_FILE") or os.environ.get("FASTRTPS_DEFAULT_PROFILES_FILE")
    if not profile:
        return _warning("Fast DDS has no profile, so it loses most frames of 720p and more.", _PROFILE_REMEDY)
    try:
        sizes = [int(size.text or "") for size in ElementTree.parse(profile).iterfind(".//{*}segment_size")]
    except (OSError, ValueError, ElementTree.ParseError) as error:
        return _warning(f"The Fast DDS profile {profile} cannot be read: {error}.", _PROFILE_REMEDY)
    if (segment := max(sizes, default=0)) < _FRAME_BYTES:
        return _warning(f"{profile} has no shared-memory segment that holds a 1080p frame.", _PROFILE_REMEDY)
    if (free := shutil.disk_usage(_SHARED_MEMORY).free) < 2 * segment:
        message = f"{_SHARED_MEMORY} has {free >> 20} MiB free, but the camera and the node take {segment >> 20} each."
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
