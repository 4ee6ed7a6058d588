"""ROS 1 bags, format 2.0."""

import io
from collections import Counter
from collections.abc import Collection, Iterator
from functools import partial
from typing import BinaryIO

from rosbags.rosbag1.reader import Chunk, Header, Reader, RecordType, normalize, read_uint32

from bnn_perception.sources.storage.compression import unpack
from bnn_perception.sources.storage.record import Channel, Record, Storage


class _BoundedReader(Reader):
    """rosbags would unpack a chunk of any size."""

    def read_chunk(self) -> Chunk:
        assert self.bio
        start = self.bio.tell()
        compression = Header.read(self.bio).get_string("compression")
        self.bio.seek(start)
        return super().read_chunk()._replace(decompressor=partial(unpack, compression=compression))


class Ros1Storage(Storage):
    def _indexed_counts(self) -> Counter[Channel]:
        counts: Counter[Channel] = Counter()
        with Reader(self.path) as reader:
            for connection in reader.connections:
                channel = Channel.of(connection.topic, connection.msgtype, "ros1")
                counts[self._defined(channel, connection.msgdef.data)] += connection.msgcount
        return counts

    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        with _BoundedReader(self.path) as reader:
            if wanted := [connection for connection in reader.connections if connection.topic in topics]:
                for connection, time_ns, data in reader.messages(wanted):
                    yield Record(Channel.of(connection.topic, connection.msgtype, "ros1"), time_ns, data)

    def _scan(self) -> Iterator[Record]:
        self.damaged = True  # Only a recorder that was stopped short leaves no index.
        channels: dict[int, Channel] = {}
        with self.path.open("rb") as file:
            if file.readline(16) != b"#ROSBAG V2.0\n":
                return
            for kind, header, body in _walk(file, self.path.stat().st_size):
                if kind == RecordType.CONNECTION:
                    details = Header.read(io.BytesIO(len(body).to_bytes(4, "little") + body))
                    topic = normalize(header.get_string("topic"))
                    channel = Channel.of(topic, details.get_string("type"), "ros1")
                    channels[header.get_uint32("conn")] = self._defined(
                        channel, details.get_string("message_definition")
                    )
                elif kind == RecordType.MSGDATA:
                    yield Record(channels[header.get_uint32("conn")], header.get_time("time"), body)


def _walk(file: BinaryIO, size: int) -> Iterator[tuple[int, Header, bytes]]:
    """Records, with chunks opened up, the one that holds the cut included."""
    while file.tell() < size:
        header = Header.read(file)
        kind, length = header.get_uint8("op"), read_uint32(file)
        body = file.read(min(length, size))
        if kind == RecordType.CHUNK:
            data = unpack(body, header.get_string("compression"))
            yield from _walk(io.BytesIO(data), len(data))
        if len(body) < length:
            raise EOFError
        yield kind, header, body
