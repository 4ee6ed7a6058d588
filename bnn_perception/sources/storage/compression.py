"""Unpacking a bag's chunks and messages, whatever size their headers claim."""

import bz2
import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import lz4.frame
import zstandard

from bnn_perception.errors import InputError

MAX_UNPACKED_BYTES = 1 << 30
_HELD_BYTES = 1 << 26
_PIECE_BYTES = 1 << 22
_OPENERS: dict[str, Callable[[io.BytesIO], Any]] = {"zstd": zstandard.open, "lz4": lz4.frame.open, "bz2": bz2.open}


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
