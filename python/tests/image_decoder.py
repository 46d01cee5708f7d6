"""A decoder for `.l3` images, written from docs/format.md alone to show that the page suffices."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

PAETH, DENSE, LEARNED = 0, 1, 2
PATCH_SIZES = {PAETH: [(32, 32), (64, 64), (128, 128)], DENSE: [(16, 32)], LEARNED: [(64, 64)]}
FLAT, RAW = 1, 2

Pixel = list[int]
Rows = list[list[Pixel]]
Sections = list[tuple[bytes, bytes]]


class Refused(ValueError):
    """The file breaks a rule of the format."""


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise Refused(problem)


@dataclass
class Image:
    width: int
    height: int
    channels: int
    depth: int
    sections: Sections
    # Rows top to bottom, channels interleaved, each sample in B bits, little-endian.
    pixels: bytes = b""

    @property
    def bits(self) -> int:
        """B."""
        return 16 if self.depth == 16 else 8

    @property
    def planes(self) -> list[int]:
        """The channel of each plane."""
        return [1, 0, 2, 3][: self.channels] if self.channels >= 3 else [0, 1][: self.channels]


class Stream:
    """Bits, from bit 0 of each byte."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def read(self, count: int) -> int:
        start, self.at = self.at, self.at + count
        require(self.at <= 8 * len(self.data), "a field runs past its stream")
        number = int.from_bytes(self.data[start // 8 : ceil_div(self.at, 8)], "little")
        return (number >> start % 8) % 2**count

    def unary(self, most: int) -> int:
        q = 0
        while not self.read(1):
            q += 1
            require(q <= most, "a unary number is too large")
        return q

    def pixel(self, channels: int, sample_bits: int) -> Pixel:
        return [self.read(sample_bits) for _ in range(channels)]

    def split_off(self, count: int) -> "Stream":
        """Makes the last `count` bytes a stream of their own."""
        cut = len(self.data) - count
        require(8 * cut >= self.at, "the low bits overlap the opening")
        self.data, last = self.data[:cut], self.data[cut:]
        return Stream(last)

    def finish(self) -> None:
        require(ceil_div(self.at, 8) == len(self.data), "a patch does not end in its stream's last byte")


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def zigzag(z: int) -> int:
    return -(z + 1) // 2 if z % 2 else z // 2


def with_green(image: Image, pixel: Pixel, sign: int) -> Pixel:
    """Subtracts green if `sign` is -1, and adds it back if it is 1."""
    change = sign * (pixel[1] - 2 ** (image.bits - 1))
    return [(s + change) % 2**image.bits if c in (0, 2) else s for c, s in enumerate(pixel)]


def add_green(image: Image, rows: Rows) -> Rows:
    return [[with_green(image, pixel, 1) for pixel in row] for row in rows]


def decode(file: bytes) -> Image:
    # That module builds on this one, so importing it at the top would make a cycle.
    from learned_decoder import learned_patch, read_network

    require(len(file) >= 32, "the header is cut short")
    magic, version, mode, channels, depth, width, height = struct.unpack_from("<4s4B2I", file)
    patch_width, patch_height, flags, metadata_bytes, words, crc = struct.unpack_from("<2BH3I", file, 16)
    require(magic == b"\x89L3\n" and version == 1 and mode in PATCH_SIZES, "unknown format")
    require(1 <= channels <= 4 and 1 <= width <= 2**20 and 1 <= height <= 2**20, "bad shape")
    require(depth in (8, 16) or (channels == 1 and depth in (1, 2, 4) and mode != LEARNED), "bad depth")
    require(flags == 0 or (flags == 1 and mode == PAETH and channels >= 3), "bad flags")
    require((patch_width, patch_height) in PATCH_SIZES[mode], "bad patch size")

    widths = [min(patch_width, width - x) for x in range(0, width, patch_width)]
    heights = [min(patch_height, height - y) for y in range(0, height, patch_height)]
    patch_count = len(widths) * len(heights)
    count = {PAETH: patch_count, DENSE: 1 + len(heights), LEARNED: 2 + patch_count}[mode]
    body_at, body_bytes = 32 + metadata_bytes, 4 * (count + 1 + words)
    require(len(file) == body_at + body_bytes + 4 * ceil_div(body_bytes, 4096), "wrong length")
    metadata, body = file[32:body_at], file[body_at : body_at + body_bytes]
    require(zlib.crc32(file[:28] + metadata) == crc, "wrong checksum of the header")
    for n, (crc,) in enumerate(struct.iter_unpack("<I", file[body_at + body_bytes :])):
        require(zlib.crc32(body[4096 * n : 4096 * (n + 1)]) == crc, "wrong checksum of the body")

    image = Image(width, height, channels, depth, read_sections(metadata))
    check_sections(image)
    index, payload = list(struct.unpack_from(f"<{count + 1}I", body)), body[4 * (count + 1) :]
    require(index[0] == 0 and index[-1] == words and index == sorted(index), "bad index")
    pieces = (payload[4 * start : 4 * end] for start, end in pairwise(index))

    table = value_table(image, next(pieces)) if mode != PAETH else []
    network = read_network(image, next(pieces)) if mode == LEARNED else None
    sample_bits = (len(table) - 1).bit_length() if table else depth
    samples = []
    for rows in heights:
        if mode == PAETH:
            patches = [paeth_patch(image, next(pieces), columns, rows) for columns in widths]
            patches = [add_green(image, patch) if flags else patch for patch in patches]
        elif network:
            patches = [learned_patch(image, network, next(pieces), columns, rows) for columns in widths]
        else:
            patches = list(dense_row(image, next(pieces), widths, rows, sample_bits))
        for y in range(rows):
            for patch, columns in zip(patches, widths, strict=True):
                samples += [sample % 2**depth for pixel in patch[y][:columns] for sample in pixel]
    if table:
        samples = [table[min(sample, len(table) - 1)] for sample in samples]
    image.pixels = b"".join(sample.to_bytes(image.bits // 8, "little") for sample in samples)
    return image


def read_sections(metadata: bytes) -> Sections:
    sections, at = [], 0
    while at < len(metadata):
        start, length = at + 8, int.from_bytes(metadata[at + 4 : at + 8], "little")
        sections.append((metadata[at : at + 4], metadata[start : start + length]))
        at = start + 4 * ceil_div(length, 4)
    require(at == len(metadata), "a section runs past the metadata")
    return sections


def check_sections(image: Image) -> None:
    tags = [tag for tag, _ in image.sections]
    colours = len(dict(image.sections).get(b"PLTE", b"")) // 3
    for tag, content in image.sections:
        length, chunk = len(content), content[:4]
        is_ancillary = len(chunk) == 4 and chunk.isalpha() and chunk[:1].islower()
        allowed = {
            b"PLTE": length in range(3, 769, 3) and image.channels == 1 and image.depth <= 8,
            b"alph": colours > 0 and length <= colours,
            b"tkey": colours == 0 and image.channels in (1, 3) and length == 2 * image.channels,
            b"iccp": True,
            b"gama": length == 4,
            b"srgb": length == 1,
            b"exif": True,
            b"pngc": is_ancillary or (chunk == b"PLTE" and image.channels >= 3),
        }
        require(allowed.get(tag, tag[:1].islower()), f"section {tag!r} is not allowed")
        require(tag not in allowed or tag == b"pngc" or tags.count(tag) == 1, f"section {tag!r} repeats")


def paeth_patch(image: Image, piece: bytes, width: int, height: int) -> Rows:
    stream, bits, runs = Stream(piece), image.bits, ceil_div(width, 32)
    rows: Rows = []
    for y in range(height):
        if y % 8 == 0:
            heads = [
                ([stream.read(4) for _ in range(8)], [stream.read(bits) for _ in range(8)])
                for _ in range(image.channels)
            ]
        row: list[Pixel] = [[] for _ in range(32 * runs)]
        for channel, (codes, bases) in enumerate(heads):
            w = 16 if bits == 16 and codes[y % 8] == 15 else codes[y % 8]
            require(w <= bits, "a row's width exceeds B")
            deltas = [delta for _ in range(runs) for delta in paeth_run(stream, w)]
            for x, delta in enumerate(deltas):
                prediction = paeth_prediction(rows[-1], x, channel) if rows else 2 ** (bits - 1)
                row[x].append((prediction + bases[y % 8] + delta) % 2**bits)
        rows.append(row)
    stream.finish()
    return rows


def paeth_run(stream: Stream, w: int) -> list[int]:
    n = [0] * 16
    for k in range(w):
        for i in range(16):
            n[i] |= stream.read(2) << 2 * k
    return [pair % 2**w for pair in n] + [pair >> w for pair in n]


def three_above(above: list[Pixel], x: int, channel: int) -> tuple[int, int, int]:
    """NW, N and NE, with N in place of any outside the row."""
    return above[max(x - 1, 0)][channel], above[x][channel], above[min(x + 1, len(above) - 1)][channel]


def paeth_prediction(above: list[Pixel], x: int, channel: int) -> int:
    nw, n, ne = three_above(above, x, channel)
    return min(nw, n, ne, key=lambda sample: (abs(nw + ne - n - sample), -sample))


def value_table(image: Image, piece: bytes) -> list[int]:
    table = [value for (value,) in struct.iter_unpack("<H", piece)]
    require(len(table) <= 2**image.depth and max(table, default=0) < 2**image.depth, "bad value table")
    return table


def read_entries(stream: Stream, count: int) -> list[int]:
    entries: list[int] = []
    while len(entries) < count:
        a = stream.read(8)
        if a < 128:
            entries.append(a)
        elif b := stream.read(8):
            entries.append(a - 128 + 128 * b)
        else:
            entries += [0] * (a - 125)
    require(len(entries) == count and entries[0] != 0, "a row has too many entries, or starts with 0")
    return entries


def dense_row(image: Image, piece: bytes, widths: list[int], height: int, sample_bits: int) -> Iterator[Rows]:
    head = Stream(piece)
    entries = read_entries(head, len(widths))
    start = end = head.at // 8
    for entry, width in zip(entries, widths, strict=True):
        if entry != 0:
            kind, pixels = entry, 1 if entry == FLAT else width * height
            length = ceil_div(pixels * image.channels * sample_bits, 8) if entry <= RAW else (entry - 1) // 2
            start, end = end, end + length
        stream = Stream(piece[start:end])
        if kind == FLAT:
            rows = [[stream.pixel(image.channels, sample_bits)] * width] * height
        elif kind == RAW:
            rows = [[stream.pixel(image.channels, sample_bits) for _ in range(width)] for _ in range(height)]
        else:
            opening = stream.pixel(image.channels, sample_bits)
            subtract_green = image.channels >= 3 and stream.read(1)
            above = [with_green(image, opening, -1) if subtract_green else opening] * 16
            rows = (predicted_patch if kind % 2 else painted_patch)(image, stream, above, height)
            rows = add_green(image, rows) if subtract_green else rows
        stream.finish()
        yield rows
    require(0 <= len(piece) - end <= 3, "a row does not add up to its piece")


def predicted_patch(image: Image, stream: Stream, above: list[Pixel], height: int) -> Rows:
    bits = image.bits
    low_bits = stream.split_off(stream.read(9 + (image.channels * bits // 8).bit_length()))
    predictors = [
        [stream.read(4) - bias for bias in (4, 8, 8, 8)] if stream.read(1) else None for _ in image.planes
    ]
    codes = [[2, 2] for _ in image.planes]
    rows = []
    for y in range(height):
        row, residuals = [[0] * image.channels for _ in range(16)], [0] * 16
        for plane, channel in enumerate(image.planes):
            if y % 2 == 0:
                codes[plane] = [(code + zigzag(stream.unary(bits - 1))) % bits for code in codes[plane]]
            weights, before = predictors[plane], residuals
            residuals = [zigzag(z) for code in codes[plane] for z in group(stream, low_bits, code, bits)]
            for x in range(16):
                nw, n, ne = three_above(above, x, channel)
                w = row[x - 1][channel] if x else n
                if weights is None or y == 0:
                    prediction = sorted([w, n, w + n - nw])[1]
                else:
                    a, b, c, d = weights
                    prediction = n + (a * (w - n) + b * (nw - n) + c * (ne - n) + d * before[x] + 5) // 8
                row[x][channel] = (prediction + residuals[x]) % 2**bits
        rows.append(row)
        above = row
    low_bits.finish()
    return rows


def group(stream: Stream, low_bits: Stream, code: int, bits: int) -> list[int]:
    if code == 0:
        return [0] * 8
    if code == bits - 1:
        return [low_bits.read(bits) for _ in range(8)]
    start, k = stream.at, code - 1
    numbers = [stream.unary(32) * 2**k + low_bits.read(k) for _ in range(8)]
    require(stream.at - start <= 32 and max(numbers) < 2**bits, "a group is too large")
    return numbers


def painted_patch(image: Image, stream: Stream, above: list[Pixel], height: int) -> Rows:
    orders = [stream.read(4)]
    if image.channels > 1:
        orders += [stream.read(4)] * (image.channels - 1)
    recent, newest = above[:4], above[0]
    rows = []
    for _ in range(height):
        row, x = above.copy(), 0
        while x < 16 and stream.read(1):
            first = stream.read(4) if stream.read(1) else x
            last = stream.read(4) if stream.read(1) else first
            require(x <= first <= last, "a stroke goes backwards")
            if number := stream.unary(4):
                colour = recent.pop(number - 1)
                recent.insert(0, colour)
            else:
                colour = newest = newest.copy()
                for channel, order in zip(image.planes, orders, strict=True):
                    q = stream.unary(16 - max(order, 1))
                    difference = zigzag((2**q - 1) * 2**order + stream.read(q + order))
                    colour[channel] = (colour[channel] + difference) % 2**image.bits
                recent = [recent[0], colour, *recent[1:3]]
            x = last + 1
            row[first:x] = [colour] * (x - first)
        rows.append(row)
        above = row
    return rows
