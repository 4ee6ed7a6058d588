"""Writing a ROS 2 bag."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rosbags.interfaces import Connection, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from bnn_perception.replay.cdr import typestore
from bnn_perception.replay.engine import Serialized

_NEVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _NEVER,
    _NEVER,
    QosLiveliness.AUTOMATIC,
    _NEVER,
    False,
)
_LATCHED_TOPICS = ("/tf_static", "/bnn_fusion/view", "/bnn_fusion/alarm")
"""Their subscribers are transient local, and would not hear a player that is not."""


class Recording:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}

    def write(self, time_ns: int, messages: Iterable[Serialized]) -> None:
        for topic, type_name, data in messages:
            if topic not in self._connections:
                qos = [_LATCHED] if topic in _LATCHED_TOPICS else []
                self._connections[topic] = self._writer.add_connection(
                    topic, type_name, typestore=typestore(), offered_qos_profiles=qos
                )
            self._writer.write(self._connections[topic], time_ns, data)


@contextmanager
def open_recording(folder: Path) -> Iterator[Recording]:
    """MCAP with its definitions embedded, under version 8 metadata, since Humble cannot read version 9."""
    writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with writer:
        yield Recording(writer)
