"""The three file formats of bags, read as serialized messages, with limits and up to any damage.

rosbags reads sound ROS 1 bags. Its MCAP reader unpacks chunks of any size. Its sqlite3 reader fails on a path with `#`,
and on any QoS or definition that it does not know.
"""

import bz2
import heapq
import io
import sqlite3
import struct
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from rosbags.rosbag1.reader import Chunk, Header, Reader, RecordType, normalize, read_uint32

from bnn_perception.errors import InputError

_LATEST_NS = 2**62
"""This is in the year 2116. The difference of two earlier times still fits in 64 bits."""
MAX_UNPACKED_BYTES = 1 << 30
_HELD_BYTES = 1 << 26
_PIECE_BYTES = 1 << 22
_OPENERS: dict[str, Callable[[io.BytesIO], Any]] = {"zstd": zstandard.open, "lz4": lz4.frame.open, "bz2": bz2.open}
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_HEAD = struct.Struct("<BQ")


class Channel(NamedTuple):
    topic: str
    type: str
    """As ROS 2 spells it: `package/msg/Name`."""
    serialization: str
    """`cdr`, `ros1`, or something that cannot be decoded."""

    @classmethod
    def of(cls, topic: str, type_name: str, serialization: str) -> "Channel":
        return cls(topic, type_name.replace("/", "/msg/") if type_name.count("/") == 1 else type_name, serialization)


class Record(NamedTuple):
    channel: Channel
    time_ns: int
    data: bytes


class Storage(ABC):
    """This is one file of a bag.

    It is read by its index if that is sound, and otherwise from the start up to the damage.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged = False
        self.definitions: dict[str, str] = {}
        """The text of each message type that the file defines."""
        try:
            self.counts = self._indexed_counts()
        except PermissionError:
            raise
        except Exception:  # A damaged index fails in the libraries in any number of ways.
            self.counts = Counter(record.channel for record in self._until_damage(self._scan()))
            self._indexed = False
        else:
            self._indexed = True

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """Messages on `topics`, in the order recorded. If they end early, `damaged` is set."""
        if self._indexed:
            return self._until_damage(self._indexed_records(topics))
        return (record for record in self._until_damage(self._scan()) if record.channel.topic in topics)

    def _defined(self, channel: Channel, definition: str) -> Channel:
        self.definitions[channel.type] = definition
        return channel

    def _until_damage(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            for record in records:
                if abs(record.time_ns) >= _LATEST_NS:
                    raise ValueError("a damaged time")
                yield record
        except InputError as error:
            raise InputError(f"{self.path} has too large a chunk. {error} Rewrite it with smaller chunks.") from error
        except Exception:
            self.damaged = True

    @abstractmethod
    def _indexed_counts(self) -> Counter[Channel]: ...

    @abstractmethod
    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]: ...

    @abstractmethod
    def _scan(self) -> Iterator[Record]:
        """Every message from the start of the file, without the index. Raises where the file breaks off."""


def unpack(data: bytes, compression: str) -> bytes:
    """Data cut short gives what precedes the cut. Large data is measured first, so a refusal needs little memory."""
    if compression in ("", "none"):
        return data
    held, size = [], 0
    for piece in _pieces(data, compression):
        size += len(piece)
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"It unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB at once, which is the limit.")
        if size <= _HELD_BYTES:
            held.append(piece)
    return b"".join(held if size <= _HELD_BYTES else _pieces(data, compression))


def _pieces(data: bytes, compression: str) -> Iterator[bytes]:
    with _OPENERS[compression](io.BytesIO(data)) as stream, suppress(EOFError):
        while piece := stream.read1(_PIECE_BYTES):
            yield piece


class McapStorage(Storage):
    """See https://mcap.dev/spec."""

    def _indexed_counts(self) -> Counter[Channel]:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if summary is None or summary.statistics is None or not summary.chunk_indexes or not summary.channels:
            raise LookupError("no index")
        self._chunks = sorted(summary.chunk_indexes, key=_place)
        self._channels = {
            key: self._channel(channel, summary.schemas.get(channel.schema_id))
            for key, channel in summary.channels.items()
        }
        counts: Counter[Channel] = Counter()
        for key, channel in self._channels.items():
            counts[channel] += summary.statistics.channel_message_counts.get(key, 0)
        return counts

    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Chunks may overlap in time. The mcap package merges them too, but unpacks them without a limit."""
        waiting: list[tuple[int, int, int, Record]] = []
        with self.path.open("rb") as file:
            for chunk in self._chunks:
                inside = chunk.message_index_offsets  # Empty if the writer kept no index of messages.
                if inside and not any(self._channels[key].topic in topics for key in inside):
                    continue
                while waiting and waiting[0][:2] < _place(chunk):
                    yield heapq.heappop(waiting)[-1]
                for number, message in enumerate(_messages(file, chunk)):
                    if (channel := self._channels[message.channel_id]).topic in topics:
                        record = Record(channel, message.log_time, message.data)
                        heapq.heappush(waiting, (record.time_ns, chunk.chunk_start_offset, number, record))
        yield from (entry[-1] for entry in sorted(waiting))

    def _scan(self) -> Iterator[Record]:
        schemas: dict[int, records.Schema] = {}
        channels: dict[int, Channel] = {}
        with self.path.open("rb") as file:
            if file.read(len(_MCAP_MAGIC)) != _MCAP_MAGIC:
                raise ValueError("not MCAP")
            for opcode, body in _mcap_records(file, self.path.stat().st_size):
                stream = ReadDataStream(io.BytesIO(body))
                if opcode == Opcode.SCHEMA:
                    schema = records.Schema.read(stream)
                    schemas[schema.id] = schema
                elif opcode == Opcode.CHANNEL:
                    channel = records.Channel.read(stream)
                    channels[channel.id] = self._channel(channel, schemas.get(channel.schema_id))
                elif opcode == Opcode.MESSAGE:
                    message = records.Message.read(stream, len(body))
                    yield Record(channels[message.channel_id], message.log_time, message.data)
                elif opcode == Opcode.FOOTER:
                    return
        raise EOFError

    def _channel(self, channel: records.Channel, schema: records.Schema | None) -> Channel:
        name, text = (schema.name, schema.data.decode(errors="replace")) if schema else ("unknown", "")
        return self._defined(Channel.of(channel.topic, name, channel.message_encoding), text)


def _place(chunk: records.ChunkIndex) -> tuple[int, int]:
    return chunk.message_start_time, chunk.chunk_start_offset


def _messages(file: BinaryIO, index: records.ChunkIndex) -> Iterator[records.Message]:
    file.seek(index.chunk_start_offset + _MCAP_HEAD.size)
    chunk = records.Chunk.read(ReadDataStream(file))
    data = unpack(chunk.data, chunk.compression)
    if len(data) < chunk.uncompressed_size or (chunk.uncompressed_crc and chunk.uncompressed_crc != zlib.crc32(data)):
        raise ValueError("damaged chunk")
    for opcode, body in _mcap_records(io.BytesIO(data), len(data)):
        if opcode == Opcode.MESSAGE:
            yield records.Message.read(ReadDataStream(io.BytesIO(body)), len(body))


def _mcap_records(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Records, with chunks opened up. Unlike the mcap package, it also reads the chunk that holds the cut."""
    while head := file.read(_MCAP_HEAD.size):
        opcode, length = _MCAP_HEAD.unpack(head)
        body = file.read(min(length, size))
        if opcode == Opcode.CHUNK:
            (name_length,) = struct.unpack_from("<I", body, 28)
            data = unpack(body[40 + name_length :], body[32 : 32 + name_length].decode())
            yield from _mcap_records(io.BytesIO(data), len(data))
        if len(body) < length or not opcode:
            raise EOFError
        yield opcode, body


class SqliteStorage(Storage):
    """Every version of rosbag2's schema has the columns used here."""

    def _connect(self) -> closing[sqlite3.Connection]:
        # `immutable` takes no lock and leaves no file, so a read-only folder works.
        return closing(sqlite3.connect(f"{self.path.resolve().as_uri()}?immutable=1", uri=True))

    def _indexed_counts(self) -> Counter[Channel]:
        with self._connect() as database:
            self._read_definitions(database)
            found = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
            counts: Counter[Channel] = Counter()
            for key, channel in _channels(database).items():
                counts[channel] += found.get(key, 0)
            return counts

    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        with self._connect() as database:
            channels = {key: channel for key, channel in _channels(database).items() if channel.topic in topics}
            query = (
                f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({','.join('?' * len(channels))})"
            )
            for key, time_ns, data in database.execute(f"{query} ORDER BY timestamp", list(channels)):
                yield _record(channels[key], time_ns, data)

    def _scan(self) -> Iterator[Record]:
        self.damaged = True
        with self._connect() as database:
            # Without this, SQLite refuses a file that is shorter than its header says.
            database.execute("PRAGMA writable_schema = ON")
            self._read_definitions(database)
            channels = _channels(database)
            # One row a query: a cursor reads ahead, and would lose the last whole message to the broken one.
            query, row_id = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1", -1
            while row := database.execute(query, (row_id,)).fetchone():
                if row[0] <= row_id:
                    raise ValueError("a damaged table leads back to an earlier row")
                row_id, key, time_ns, data = row
                yield _record(channels[key], time_ns, data)

    def _read_definitions(self, database: sqlite3.Connection) -> None:
        with suppress(sqlite3.DatabaseError):  # Humble and older have no such table.
            self.definitions |= database.execute(
                "SELECT topic_type, ifnull(CAST(encoded_message_definition AS TEXT), '') FROM message_definitions"
            )


def _channels(database: sqlite3.Connection) -> dict[int, Channel]:
    rows = database.execute("SELECT id, name, type, serialization_format FROM topics")
    return {key: Channel.of(*map(str, fields)) for key, *fields in rows}


def _record(channel: Channel, time_ns: object, data: object) -> Record:
    """SQLite lets any column hold any type, and a damaged row does."""
    if not isinstance(time_ns, int):
        raise ValueError("a damaged row has no time")
    return Record(channel, time_ns, data if isinstance(data, bytes) else b"")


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
            for kind, header, body in _ros1_records(file, self.path.stat().st_size):
                if kind == RecordType.CONNECTION:
                    details = Header.read(io.BytesIO(len(body).to_bytes(4, "little") + body))
                    topic = normalize(header.get_string("topic"))
                    channel = Channel.of(topic, details.get_string("type"), "ros1")
                    channels[header.get_uint32("conn")] = self._defined(
                        channel, details.get_string("message_definition")
                    )
                elif kind == RecordType.MSGDATA:
                    yield Record(channels[header.get_uint32("conn")], header.get_time("time"), body)


def _ros1_records(file: BinaryIO, size: int) -> Iterator[tuple[int, Header, bytes]]:
    """Records, with chunks opened up, the one that holds the cut included."""
    while file.tell() < size:
        header = Header.read(file)
        kind, length = header.get_uint8("op"), read_uint32(file)
        body = file.read(min(length, size))
        if kind == RecordType.CHUNK:
            data = unpack(body, header.get_string("compression"))
            yield from _ros1_records(io.BytesIO(data), len(data))
        if len(body) < length:
            raise EOFError
        yield kind, header, body
