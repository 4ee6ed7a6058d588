"""As much of H.264's headers as tells whether a packet was lost. The clauses are those of ITU-T H.264.

FFmpeg's decoder puts a copy of the last picture in the place of a lost one, and marks nothing as damaged.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

_START = b"\0\0\1"
_SLICE, _IDR, _SEI, _SPS, _PPS = 1, 5, 6, 7, 8
_RECOVERY_POINT = 6
_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_SLICE_HEADER_BYTES = 32
_MOST_HEADER_BYTES = 4096


@dataclass(frozen=True)
class Header:
    """This is what a packet says of its picture."""

    frame_num: int
    """It counts the reference pictures since the last IDR picture, and wraps at `max_frame_num`."""
    max_frame_num: int
    slices: int
    is_idr: bool
    is_reference: bool
    is_second_field: bool
    follows_gap: bool
    """A reference picture before it is missing."""
    recovery: int | None
    """If decoding can start here, after how many more reference pictures the whole picture is right."""


@dataclass(frozen=True)
class _Sequence:
    frame_num_bits: int
    references: int
    has_colour_planes: bool
    has_fields: bool


class _Bits:
    """Its methods raise `ValueError` at the end of the data."""

    def __init__(self, data: bytes) -> None:
        self._bits, self._at = f"{int.from_bytes(data, 'big'):0{8 * len(data)}b}", 0

    def take(self, count: int) -> int:
        self._at += count
        if self._at > len(self._bits):
            raise ValueError("cut short")
        return int(self._bits[self._at - count : self._at] or "0", 2)

    def unsigned(self) -> int:
        """Read an Exp-Golomb code (9.1)."""
        return self.take(2 * (self._bits.index("1", self._at) - self._at) + 1) - 1

    def signed(self) -> int:
        code = self.unsigned()
        return (code + 1) // 2 if code % 2 else -code // 2


class HeaderReader:
    """Give it every packet, in order. `extradata` is a container's, which may hold the parameter sets."""

    def __init__(self, extradata: bytes) -> None:
        self._sequences: dict[int, _Sequence] = {}
        self._sequence_ids: dict[int, int] = {}
        self._last_reference: int | None = None
        self._first_field: int | None = None
        self._length_bytes = 0
        """MP4 and Matroska put a length before each NAL unit, in the place of a start code."""
        if len(extradata) > 6 and extradata[0] == 1:
            self._length_bytes = (extradata[4] & 3) + 1
            extradata = _with_start_codes(extradata)
        for unit in extradata.split(_START)[1:]:
            self._note_parameters(unit)

    def read(self, packet: bytes) -> Header | None:
        """Give the header of the packet's picture, if it has one that can be read."""
        recovery = None
        units = list(self._units(packet))
        for unit in units:
            self._note_parameters(unit)
            if _kind(unit) == _SEI:
                with suppress(ValueError):
                    recovery = _recovery(_payload(unit))
        slices = [unit[:_SLICE_HEADER_BYTES] for unit in units if _kind(unit) in (_SLICE, _IDR)]
        try:
            return self._header(slices, recovery) if slices else None
        except (ValueError, KeyError):
            return None

    def _units(self, packet: bytes) -> Iterator[bytes]:
        if not self._length_bytes:
            yield from filter(None, packet.split(_START)[1:])
            return
        end = 0
        while (start := end + self._length_bytes) < len(packet):
            end = start + int.from_bytes(packet[end:start], "big")
            if end == start:
                return
            yield packet[start:end]

    def _note_parameters(self, unit: bytes) -> None:
        with suppress(ValueError):  # The decoder reports a damaged set.
            if _kind(unit) == _SPS:
                number, sequence = _sequence(_payload(unit))
                self._sequences[number % 32] = sequence
            elif _kind(unit) == _PPS:
                bits = _payload(unit)
                number = bits.unsigned()
                self._sequence_ids[number % 256] = bits.unsigned()

    def _header(self, slices: list[bytes], recovery: int | None) -> Header:
        """See 7.3.3, and 7.4.3 for the rule that `frame_num` follows."""
        is_idr, is_reference, is_intra = _kind(slices[0]) == _IDR, bool(slices[0][0] & 0x60), True
        for bits in map(_payload, reversed(slices)):
            bits.unsigned()  # first_mb_in_slice
            is_intra &= bits.unsigned() % 5 == 2
        sequence = self._sequences[self._sequence_ids[bits.unsigned()]]
        bits.take(2 * sequence.has_colour_planes)
        number, wrap = bits.take(sequence.frame_num_bits), 1 << sequence.frame_num_bits
        is_field = sequence.has_fields and bool(bits.take(1))
        is_second_field = is_field and self._first_field == number
        self._first_field = number if is_field and not is_second_field else None
        is_next = self._last_reference is None or number == (self._last_reference + 1) % wrap
        follows_gap = not (is_idr or is_next or is_second_field)
        if self._last_reference is None and number == 0 and not is_intra:
            recovery = None  # FFmpeg cannot start here: it makes up a picture to refer to only for a gap.
        if is_reference or follows_gap:
            self._last_reference = number if is_reference else (number - 1) % wrap
        if is_idr or (is_intra and is_reference and sequence.references <= 1):
            recovery = 0
        return Header(number, wrap, len(slices), is_idr, is_reference, is_second_field, follows_gap, recovery)


def _kind(unit: bytes) -> int:
    return unit[0] & 31 if unit else 0


def _payload(unit: bytes) -> _Bits:
    return _Bits(unit[1:_MOST_HEADER_BYTES].replace(b"\0\0\3", b"\0\0"))


def _with_start_codes(record: bytes) -> bytes:
    """Give the parameter sets of an AVCDecoderConfigurationRecord (ISO/IEC 14496-15)."""
    units, at = [], 5
    for mask in (31, 255):  # The sequence's sets, and then the pictures'.
        count, at = int.from_bytes(record[at : at + 1], "big") & mask, at + 1
        for _ in range(count):
            start, at = at + 2, at + 2 + int.from_bytes(record[at : at + 2], "big")
            units.append(_START + record[start:at])
    return b"".join(units)


def _sequence(bits: _Bits) -> tuple[int, _Sequence]:
    """Read a sequence parameter set (7.3.2.1.1), and give its number too."""
    profile, _, number, has_colour_planes = bits.take(8), bits.take(16), bits.unsigned(), False
    if profile in _HIGH_PROFILES:
        is_444 = bits.unsigned() == 3
        has_colour_planes = is_444 and bool(bits.take(1))
        bits.unsigned(), bits.unsigned(), bits.take(1)  # Bit depths, and lossless coding.
        for index in range((12 if is_444 else 8) * bits.take(1)):  # Scaling lists.
            scale = 8
            for _ in range((16 if index < 6 else 64) * bits.take(1)):
                if not (scale := (scale + bits.signed()) % 256):
                    break
    if (frame_num_bits := bits.unsigned() + 4) > 16:
        raise ValueError("damaged")
    if (order_type := bits.unsigned()) == 0:
        bits.unsigned()
    elif order_type == 1:
        bits.take(1), bits.signed(), bits.signed()
        for _ in range(bits.unsigned()):
            bits.signed()
    references = bits.unsigned()
    bits.take(1), bits.unsigned(), bits.unsigned()  # Whether gaps are allowed, the width and the height.
    return number, _Sequence(frame_num_bits, references, has_colour_planes, has_fields=not bits.take(1))


def _recovery(bits: _Bits) -> int:
    """Give `recovery_frame_cnt` (D.1.8). SEI messages that hold none run into the end of the data."""

    def number() -> int:
        total = 0
        while (byte := bits.take(8)) == 255:
            total += byte
        return total + byte

    while True:
        kind, size = number(), number()
        if kind == _RECOVERY_POINT:
            return bits.unsigned()
        bits.take(8 * size)
