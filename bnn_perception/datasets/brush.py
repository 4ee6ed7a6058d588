"""The run-length code of Label Studio's brush masks.

It is a stream of bits over the picture's RGBA bytes. The header has their count (32 bits), the bits of a value less
one (5), and four widths less one (4 each). Each run then has a bit that says whether it repeats one value, the number
of the width of its length (2), its length less one, and its value or values.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_WIDTHS = (3, 4, 8, 16)
_LONGEST = 1 << _WIDTHS[-1]


def encode_brush(mask: NDArray[np.bool_]) -> list[int]:
    flat = mask.ravel()
    starts = np.flatnonzero(np.diff(flat, prepend=~flat[:1]))
    bits = [f"{4 * len(flat):032b}{7:05b}", *(f"{width - 1:04b}" for width in _WIDTHS)]
    for is_set, run in zip(flat[starts].tolist(), (4 * np.diff(starts, append=len(flat))).tolist(), strict=True):
        for length in (min(_LONGEST, run - done) for done in range(0, run, _LONGEST)):
            kind = next(kind for kind, width in enumerate(_WIDTHS) if length <= 1 << width)
            bits.append(f"1{kind:02b}{length - 1:0{_WIDTHS[kind]}b}{255 * is_set:08b}")
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) == ord("1")).tolist()


def decode_brush(code: Sequence[int], height: int, width: int) -> NDArray[np.bool_]:
    """A pixel is in the mask if it is at least half as opaque as the most opaque one."""
    bits, at = (np.unpackbits(np.frombuffer(bytes(list(code)), np.uint8)) + ord("0")).tobytes(), 0

    def take(count: int) -> int:
        nonlocal at
        if (at := at + count) > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[at - count : at], 2)

    if take(32) != 4 * height * width:
        raise ValueError(f"a brush mask is not of {width}x{height}, as its picture is")
    value_bits, widths = take(5) + 1, [take(4) + 1 for _ in range(4)]
    values, done = np.zeros(4 * height * width, np.uint8), 0
    while done < len(values):
        repeats, length = take(1), take(widths[take(2)]) + 1
        values[done : done + length] = take(value_bits) if repeats else [take(value_bits) for _ in range(length)]
        done += length
    alpha = values[3::4].reshape(height, width)
    return np.asarray(alpha > alpha.max() // 2)
