"""Writing a ROS 2 bag."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rosbags.interfaces import Connection
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer

from bnn_perception.replay.cdr import typestore
from bnn_perception.replay.engine import Serialized


class Recording:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._connections: dict[str, Connection] = {}

    def write(self, time_ns: int, messages: Iterable[Serialized]) -> None:
        for topic, type_name, data in messages:
            if topic not in self._connections:
                self._connections[topic] = self._writer.add_connection(topic, type_name, typestore=typestore())
            self._writer.write(self._connections[topic], time_ns, data)


@contextmanager
def open_recording(folder: Path) -> Iterator[Recording]:
    """MCAP with its definitions embedded, under version 8 metadata, since Humble cannot read version 9."""
    writer = Writer(folder, version=8, storage_plugin=StoragePlugin.MCAP)
    writer.set_compression(CompressionMode.STORAGE, CompressionFormat.ZSTD)
    with writer:
        yield Recording(writer)
