"""A decoder for deltas, written from docs/delta-format.md alone."""

import struct
import zlib
from itertools import pairwise

from tensor_decoder import TYPES, Array, Refused, ceil_div, require, unpack

# For each type: a unit's letter in `struct`, and the lowest bit and the number of bits of its exponent.
UNITS = [("B", 0, 0), ("B", 3, 4), ("B", 2, 5), ("H", 10, 5), ("H", 7, 8), ("I", 23, 8), ("I", 0, 0)]
BLOCK = 8192


class WrongBase(Refused):
    """The data is sound, but was made against another base."""


def require_base(condition: bool, problem: str) -> None:
    if not condition:
        raise WrongBase(problem)


class List:
    """A string of bits."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def peek(self, bits: int) -> int:
        byte, bit = divmod(self.at, 8)
        return (int.from_bytes(self.data[byte : byte + 5], "little") >> bit) % 2**bits

    def take(self, bits: int) -> int:
        value = self.peek(bits)
        self.at += bits
        require(self.at <= 8 * len(self.data), "a list runs out")
        return value

    def code(self, order: int) -> int:
        if self.peek(16) == 0:
            self.take(16)
            return self.take(32)
        z = 0
        while self.take(1) == 0:
            z += 1
        extra = max(z - 3, 0)
        rest = self.take(min(order + extra, 31))
        return ((min(z, 3) + 2**extra - 1) * 2**order + rest) % 2**32

    def finish(self) -> None:
        require(4 * ceil_div(self.at, 32) == len(self.data), "a list does not end in its last word")


def decode(delta: bytes, base: bytes) -> Array:
    magic, version, type_number, zeros, elements, words, crc = unpack("<4s2BHQ2I", delta)
    require(magic == b"\x89L3D" and version == 1, "unknown format")
    require(crc == zlib.crc32(delta[:20]), "wrong checksum of the header")
    require(type_number < len(TYPES) and zeros == 0, "unknown type, or no zeros after it")
    require(len(delta) == 4 * words, "wrong length")
    type_name, size = TYPES[type_number]
    block_bytes = BLOCK * struct.calcsize(UNITS[type_number][0])
    blocks = ceil_div(elements * size, block_bytes)
    index = unpack(f"<{blocks + 1}I", delta, 24)
    require(index[0] == 7 + blocks and index[-1] == words, "the blocks do not fill their space")
    require(all(4 <= end - start <= 16384 for start, end in pairwise(index)), "bad index")
    require_base(len(base) == elements * size, "the base has another length")

    data = bytearray()
    for b, (start, end) in enumerate(pairwise(index)):
        block = delta[4 * start : 4 * end - 4]
        require(
            unpack("<I", delta, 4 * end - 4) == (zlib.crc32(block, b + 1),), f"wrong checksum of block {b}"
        )
        data += decode_block(block, base[b * block_bytes : (b + 1) * block_bytes], *UNITS[type_number])
    return Array(type_name, bytes(data))


def decode_block(block: bytes, base: bytes, letter: str, exponent_at: int, exponent_bits: int) -> bytes:
    base_crc, parameters, busy_words, entries = unpack("<2I2H", block)
    require(parameters < 2**24 and 12 + 4 * busy_words <= len(block), "bad parameters or sizes")
    require_base(base_crc == zlib.crc32(base + bytes(-len(base) % 4)), "the base has another checksum")
    scale, sloped, shift, gap_order, jump = map(List(block[4:8]).take, (9, 1, 5, 4, 5))
    busy_list, quiet_list = List(block[12 : 12 + 4 * busy_words]), List(block[12 + 4 * busy_words :])
    units, bits = [unit for (unit,) in struct.iter_unpack(f"<{letter}", base)], 8 * struct.calcsize(letter)

    changes, quiet, is_f64 = {}, [], letter == "I" and exponent_bits == 0
    for n, unit in enumerate(units):
        e = (1, 31)[n % 2] if is_f64 else (unit >> exponent_at) % 2**exponent_bits
        if sloped and 0 < e < scale:
            changes[n] = busy_list.code(min(scale - 1 - e, bits - 1))
        elif not sloped and scale > 0:
            changes[n] = busy_list.code(min(scale - 1, bits - 1))
        else:
            quiet.append(n)
    at = -1
    for _ in range(entries):
        at += quiet_list.code(gap_order) + 1
        require(at < len(quiet), "a gap leads past the last quiet unit")
        low = quiet_list.take(1)
        high = quiet_list.code(jump - 1) if jump else 0
        changes[quiet[at]] = (2 * high + low + 1) % 2**32
    busy_list.finish()
    quiet_list.finish()

    for n, change in changes.items():
        step = -(change + 1) // 2 if change % 2 else change // 2
        units[n] = (units[n] + step * 2**shift) % 2**bits
    return struct.pack(f"<{len(units)}{letter}", *units)
