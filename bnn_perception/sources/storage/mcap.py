"""MCAP files, as laid out in https://mcap.dev/spec."""

import io
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from typing import BinaryIO

import lz4.frame
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader

from bnn_perception.sources.storage.record import Channel, Record, Storage

_MAGIC = b"\x89MCAP0\r\n"


class McapStorage(Storage):
    def _indexed_counts(self) -> Counter[Channel]:
        with self.path.open("rb") as file:
            summary = SeekingReader(file).get_summary()
        if summary is None or summary.statistics is None or not summary.chunk_indexes or not summary.channels:
            raise LookupError("no index")
        counts: Counter[Channel] = Counter()
        for key, channel in summary.channels.items():
            count = summary.statistics.channel_message_counts.get(key, 0)
            counts[self._channel(channel, summary.schemas.get(channel.schema_id))] += count
        return counts

    def _indexed_records(self, topics: Collection[str]) -> Iterator[Record]:
        with self.path.open("rb") as file:
            for schema, channel, message in SeekingReader(file, validate_crcs=True).iter_messages(list(topics)):
                yield Record(self._channel(channel, schema), message.log_time, message.data)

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


def _walk(file: BinaryIO, size: int) -> Iterator[tuple[int, bytes]]:
    """Records, with chunks opened up. Unlike the mcap package, it also reads the chunk that holds the cut."""
    while head := file.read(9):
        opcode, length = struct.unpack("<BQ", head)
        body = file.read(min(length, size))
        if opcode == Opcode.CHUNK:
            (name_length,) = struct.unpack_from("<I", body, 28)
            compression, data = body[32 : 32 + name_length], body[40 + name_length :]
            if compression == b"zstd":
                data = zstandard.ZstdDecompressor().decompressobj().decompress(data)
            elif compression == b"lz4":
                data = lz4.frame.LZ4FrameDecompressor().decompress(data)
            yield from _walk(io.BytesIO(data), len(data))
        if len(body) < length or not opcode:
            raise EOFError
        yield opcode, body
