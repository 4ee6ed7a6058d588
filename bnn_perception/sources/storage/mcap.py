"""MCAP files, as laid out in https://mcap.dev/spec."""

import heapq
import io
import struct
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import BinaryIO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader

from bnn_perception.sources.storage.compression import unpack
from bnn_perception.sources.storage.record import Channel, Record, Storage

_MAGIC = b"\x89MCAP0\r\n"
_HEAD = struct.Struct("<BQ")


class McapStorage(Storage):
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
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ValueError("not MCAP")
            for opcode, body in _walk(file, self.path.stat().st_size):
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
    file.seek(index.chunk_start_offset + _HEAD.size)
    chunk = records.Chunk.read(ReadDataStream(file))
    data = unpack(chunk.data, chunk.compression)
    if len(data) < chunk.uncompressed_size or (chunk.uncompressed_crc and chunk.uncompressed_crc != zlib.crc32(data)):
        raise ValueError("damaged chunk")
    for opcode, body in _walk(io.BytesIO(data), len(data)):
        if opcode == Opcode.MESSAGE:
            yield records.Message.read(ReadDataStream(io.BytesIO(body)), len(body))


def _walk(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Records, with chunks opened up. Unlike the mcap package, it also reads the chunk that holds the cut."""
    while head := file.read(_HEAD.size):
        opcode, length = _HEAD.unpack(head)
        body = file.read(min(length, size))
        if opcode == Opcode.CHUNK:
            (name_length,) = struct.unpack_from("<I", body, 28)
            data = unpack(body[40 + name_length :], body[32 : 32 + name_length].decode())
            yield from _walk(io.BytesIO(data), len(data))
        if len(body) < length or not opcode:
            raise EOFError
        yield opcode, body
