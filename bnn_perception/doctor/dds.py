"""Checks of the DDS settings, without which most raw camera frames are lost."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

from bnn_perception.doctor.finding import Finding
from bnn_perception.ros.common.dds import PROFILE_REMEDY, SHARED_MEMORY, middleware, selected_profile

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
