"""A decoder for coded arrays, written from docs/tensor-format.md alone."""

import struct
import zlib
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

TYPES = [("u8", 1), ("f8e4m3", 1), ("f8e5m2", 1), ("f16", 2), ("bf16", 2), ("f32", 4), ("f64", 8)]
REST_BITS = {1: 0, 2: 8, 4: 24, 8: 56}
STORED, SPLIT, SPARSE = 0, 1, 2
BLOCK = 8192

# For each slot: its symbol, and the start and end of that symbol's slots.
Slots = list[tuple[int, int, int]]


class Refused(ValueError):
    """The data breaks a rule of the format."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise Refused(problem)


@dataclass
class Array:
    type: str
    data: bytes


class Stream:
    """rANS with a 32-bit state."""

    def __init__(self, halves: list[int]) -> None:
        self.x, self.halves = halves[0] << 16 | halves[1], deque(halves[2:])
        require(self.x >= 65536, "a stream starts with too small a state")

    def refill(self) -> None:
        if self.x < 65536:
            require(len(self.halves) > 0, "a stream runs out")
            self.x = self.x << 16 | self.halves.popleft()

    def symbol(self, slots: Slots) -> int:
        slot = self.x % 2048
        symbol, start, end = slots[slot]
        self.x = (end - start) * (self.x >> 11) + slot - start
        self.refill()
        return symbol

    def field(self, width: int) -> int:
        field = 0
        for done in range(0, width, 16):
            self.x, piece = divmod(self.x, 2 ** min(16, width - done))
            field |= piece << done
            self.refill()
        return field


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def unpack(layout: str, data: bytes, at: int = 0) -> tuple[Any, ...]:
    require(at + struct.calcsize(layout) <= len(data), "cut short")
    return struct.unpack_from(layout, data, at)


def decode_array(coded: bytes) -> Array:
    magic, version, type_number, coding, elements, shift, width, entries, words = unpack("<4s2BHQ2BHI", coded)
    require(magic == b"\x89L3A" and version == 1, "unknown format")
    require(type_number < len(TYPES) and coding <= SPARSE, "unknown type or coding")
    require(len(coded) == 4 * words, "wrong length")
    type_name, size = TYPES[type_number]
    table_end = 24 + 4 * entries
    require(
        unpack("<I", coded, table_end) == (zlib.crc32(coded[:table_end]),), "wrong checksum of the header"
    )

    padded = ceil_div(elements * size, 16) * 16 // size
    blocks, index_at = ceil_div(padded, BLOCK), table_end + 4
    require(4 * blocks <= len(coded), "too many elements")
    if coding == STORED:
        require(shift == width == entries == 0, "a stored array has a table or fields")
        require(len(coded) == index_at + padded * size + 4 * blocks, "wrong length")
        starts = [index_at + b * (BLOCK * size + 4) for b in range(blocks)]
    else:
        require(elements > 0 and (coding == SPLIT or size > 1), "the coding is not for this array")
        require(shift + width <= REST_BITS[size], "the fields do not fit the rest")
        slots = read_table(coded[24:table_end], 258 if coding == SPARSE else 256)
        starts = [4 * word for word in unpack(f"<{blocks}I", coded, index_at)]
        require(starts[0] == index_at + 4 * blocks, "block 0 does not follow the index")

    data = bytearray()
    for b, (start, end) in enumerate(pairwise([*starts, len(coded)])):
        require(start < end, "bad index")
        block, count = coded[start : end - 4], min(BLOCK, padded - b * BLOCK)
        require(unpack("<I", coded, end - 4) == (zlib.crc32(block, b + 1),), f"wrong checksum of block {b}")
        data += block if coding == STORED else decode_block(block, count, size, coding, shift, width, slots)
    return Array(type_name, bytes(data[: elements * size]))


def read_table(table: bytes, symbols: int) -> Slots:
    slots: Slots = []
    before = -1
    for symbol, end in struct.iter_unpack("<2H", table):
        start = len(slots)
        require(before < symbol < symbols and start < end, "bad table")
        slots += [(symbol, start, end)] * (end - start)
        before = symbol
    require(len(slots) == 2048, "the table does not end at 2,048")
    return slots


def decode_block(
    block: bytes, count: int, size: int, coding: int, shift: int, width: int, slots: Slots
) -> bytes:
    rows_at = 16 + (4 * ceil_div(count * width, 32) if coding == SPLIT else 0)
    streams = read_streams(unpack("<8H", block), block[rows_at:])
    data = bytearray()
    for n in range(count):
        stream = streams[n * size // 16 % 8]
        symbol = stream.symbol(slots)
        if symbol >= 256:
            element = (symbol - 256) << (8 * size - 1)
        elif coding == SPARSE:
            element = join(size, symbol, stream.field(width) << shift)
        else:
            byte, bit = divmod(n * width, 8)
            field = (int.from_bytes(block[16 + byte : 24 + byte], "little") >> bit) % 2**width
            element = join(size, symbol, field << shift)
        data += element.to_bytes(size, "little")
    require(all(s.x == 65536 and not s.halves for s in streams), "a stream does not end as it should")
    return bytes(data)


def read_streams(lengths: tuple[int, ...], rows_and_tails: bytes) -> list[Stream]:
    counts = [ceil_div(length, 2) for length in lengths]
    require(min(lengths) >= 2 and 4 * sum(counts) == len(rows_and_tails), "a block's parts do not fill it")
    words, r = list(struct.iter_unpack("<2H", rows_and_tails)), min(counts)
    streams, tail_end = [], 8 * r
    for s, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        tail_start, tail_end = tail_end, tail_end + count - r
        halves = [half for word in words[s : 8 * r : 8] + words[tail_start:tail_end] for half in word]
        streams.append(Stream(halves[length % 2 :]))
    return streams


def join(size: int, symbol: int, rest: int) -> int:
    """The element that has this symbol and rest."""
    if size == 1:
        return symbol
    low = {2: 7, 4: 23, 8: 52}[size]
    exponent, sign = symbol, rest >> low & 1
    if size == 8:
        exponent = ((rest >> 53 << 8 | symbol) + 0x380) % 2048
        if exponent in (0, 0x380, 0x47F, 0x7FF):
            exponent ^= 0x380
    return sign << (8 * size - 1) | exponent << low | rest % 2**low
