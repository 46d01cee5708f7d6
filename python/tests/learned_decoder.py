"""The `learned` mode of `.l3` images, written from docs/learned-format.md alone.

A file that breaks a rule raises `Refused`. The assertions check what the page promises for any file.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
from image_decoder import Image, Pixel, Rows, Stream, ceil_div, require, zigzag

T = [0, 15, 26, 44, 77, 133, 230, 396, 680, 1161, 1961, 3256, 5259, 8152, 11942, 16320]
T += [32640 - T[30 - i] for i in range(16, 31)] + [0]
# Each neighbour is an offset (dx, dy) from the pixel.
NEIGHBOURS = [(dx, dy) for dy in (-1, -2) for dx in (-1, 0, 1, 2)] + [(-2, 0), (-3, 0), (-2, -1), (-2, -2)]

Numbers = list[int] | np.ndarray
# This is the type of the page's `mass` and `first`.
Cumulative = Callable[[int], int]


@dataclass
class Layer:
    # Each unit has one row of weights.
    weights: np.ndarray
    biases: np.ndarray

    def dot(self, inputs: Numbers, start: int = 0) -> np.ndarray:
        """Gives each unit's `dot`, for inputs whose weights begin at `start`."""
        sums = self.weights[:, start : start + len(inputs)] @ np.asarray(inputs, np.int64)
        assert abs(sums).max() < 2**23
        return sums

    def run(self, inputs: Numbers, seen: list[int]) -> np.ndarray:
        return self.dot(np.concatenate([inputs, np.asarray(seen, np.int64)])) + 32 * self.biases


@dataclass
class Network:
    subtracts_green: bool
    linear: Layer
    trunk: Layer
    # Each channel has a hidden layer and an output layer.
    heads: list[tuple[Layer, Layer]]

    def base(self, west: Pixel, pixel: Pixel, c: int) -> int:
        return west[c] + pixel[0] - west[0] if self.subtracts_green and c in (1, 2) else west[c]


class Strip:
    """The stream of halves of one strip, with its state."""

    def __init__(self, halves: list[int]) -> None:
        self.unread, self.state = halves[::-1], 0
        for _ in range(3):
            self.refill()

    def refill(self) -> None:
        if self.state < 65536 and self.unread:
            self.state = self.state * 65536 + self.unread.pop()
        assert 0 <= self.state < 2**32

    def byte(self, first: Cumulative) -> int:
        slot = self.state % 65536
        v = bisect_right(range(256), slot, key=first) - 1
        start, end = first(v), first(v + 1)
        assert 0 <= start <= slot < end <= 65536
        self.state = (end - start) * (self.state >> 16) + slot - start
        self.refill()
        return v

    def finish(self) -> None:
        require(not self.unread and self.state == 0, "a strip ends with unread halves or a state")


def clamp(a: int, low: int, high: int) -> int:
    return max(low, min(a, high))


def log(n: int) -> int:
    e = n.bit_length() - 1
    return 8 * e + ((8 * n) >> e) - 8


def scaled(n: int, e: int) -> int:
    assert abs(n) < 2**23 and e >= 0
    f = e % 16
    return (n * (256 - f * (688 - 11 * f) // 64)) >> (e // 16)


def activate(n: np.ndarray) -> np.ndarray:
    return ((n + 16) >> 5).clip(0, 255)


def logistic(n: int) -> int:
    i, p = divmod(clamp(n, -7680, 7680) + 7680, 512)
    return T[i] * (512 - p) + T[i + 1] * p


def read_network(image: Image, piece: bytes) -> Network:
    stream, channels = Stream(piece), image.channels
    size, subtracts_green = stream.read(8), stream.read(8)
    require(size in (1, 2, 3), "bad size of the network")
    require(subtracts_green == 0 or (subtracts_green == 1 and channels > 1), "one channel has no green")
    linear = read_layer(stream, channels, 12 * channels, is_linear=True)
    trunk = read_layer(stream, 16 * size, 12 * channels + 5 + 2 * channels)
    heads = [
        (read_layer(stream, 8 * size, 16 * size + n), read_layer(stream, 5, 8 * size + n))
        for n in (0, 2, 4, 4)[:channels]
    ]
    require(4 * ceil_div(stream.at, 32) == len(piece), "the network does not end in its last word")
    return Network(subtracts_green == 1, linear, trunk, heads)


def read_layer(stream: Stream, units: int, inputs: int, is_linear: bool = False) -> Layer:
    weights, biases = [], []
    for _ in range(units):
        k = stream.read(3)
        weights.append([zigzag(stream.unary(31) * 2**k + stream.read(k)) for _ in range(inputs)])
        biases.append(0 if is_linear else (stream.read(11) ^ 1024) - 1024)
    layer = Layer(np.array(weights, np.int64), np.array(biases, np.int64))
    require(abs(layer.weights).max() <= (1023 if is_linear else 127), "a weight is too large")
    require(abs(layer.biases).max() <= 1023, "a bias is too large")
    return layer


def read_strips(piece: bytes) -> list[Strip]:
    halves = [half for (half,) in struct.iter_unpack("<H", piece)]
    require(3 + sum(halves[:3]) <= len(halves), "a patch is too short for its streams")
    edges = [*accumulate(halves[:3], initial=3), len(halves)]
    return [Strip(halves[start:end]) for start, end in pairwise(edges)]


def learned_patch(image: Image, network: Network, piece: bytes, width: int, height: int) -> Rows:
    strips = read_strips(piece)
    # Until the patch is complete, its channels are in the order in which they are coded.
    rows: Rows = []
    for y in range(height):
        rows.append([])
        for x in range(width):
            west = rows[y][x - 1] if x else rows[y - 1][0] if y else [0] * image.channels
            around = [neighbour(rows, west, x, y, dx, dy, width - 1) for dx, dy in NEIGHBOURS]
            rows[y].append(read_pixel(strips[x // 16], network, image.bits, west, around, x, y))
    for strip in strips:
        strip.finish()
    order = [image.planes.index(channel) for channel in range(image.channels)]
    return [[[pixel[c] for c in order] for pixel in row] for row in rows]


def neighbour(rows: Rows, west: Pixel, x: int, y: int, dx: int, dy: int, last: int) -> Pixel:
    if y == 0 and (dy < 0 or x == 0):
        return west
    if dy == 0 and x + dx < 0:
        return rows[max(y - 1, 0)][0]
    return rows[max(y + dy, 0)][clamp(x + dx, 0, last)]


def taps_and_shift(network: Network, bits: int, west: Pixel, around: list[Pixel]) -> tuple[list[int], int]:
    half = 2 ** (bits - 1)
    differences = [q[c] - network.base(west, q, c) for c in range(len(west)) for q in around]
    wrapped = [(difference + half) % 2**bits - half for difference in differences]
    shift = next(n for n in range(9) if min(wrapped) >> n >= -128 and max(wrapped) >> n <= 127)
    return [difference >> shift for difference in wrapped], shift


def make_hints(bits: int, west: Pixel, taps: list[int], shift: int, level: int, x: int, y: int) -> list[int]:
    hints = [(level + 16 * shift) // 2 - 48]
    hints += [16 if n % 2 else -16 for n in (x, y)]
    hints += [32 if n == 0 else 0 for n in (x, y)]
    for c, sample in enumerate(west):
        t = taps[12 * c : 12 * (c + 1)]
        e0, e1 = t[1] - t[0] - t[5] + t[4], t[2] - t[1] - t[6] + t[5]
        e2, e3 = t[10] - t[8] - t[0], t[0] - t[10] - t[4] + t[11]
        hints.append(sample // 2 - 64 if bits == 8 else log(sample + 1) - 64)
        hints.append(log(1 + e0**2 + e1**2 + e2**2 + e3**2) - level + 32)
    return hints


def read_pixel(
    strip: Strip, network: Network, bits: int, west: Pixel, around: list[Pixel], x: int, y: int
) -> Pixel:
    taps, shift = taps_and_shift(network, bits, west, around)
    level = log(16 * len(west) + sum(tap**2 for tap in taps))
    hints = make_hints(bits, west, taps, shift, level, x, y)
    assert 32 <= level <= 156 and all(-128 <= n <= 127 for n in taps + hints)
    product = network.trunk.dot(taps) * scaled(1024, level)
    assert abs(product).max() < 2**28
    trunk = activate((product >> 11) + network.trunk.dot(hints, len(taps)) + 32 * network.trunk.biases)

    pixel: Pixel = []
    seen: list[int] = []
    linears = network.linear.dot(taps).tolist()
    for c, (hidden, output) in enumerate(network.heads):
        base, linear = network.base(west, pixel, c), linears[c]
        o = output.run(activate(hidden.run(trunk, seen)), seen).tolist()
        sample = read_sample(strip, bits, mixture(bits, o, base, linear, shift, level))
        pixel.append(sample)
        miss = clamp(((256 * (sample - base)) >> shift) - linear, -(2**18), 2**18)
        r = clamp(scaled(miss, level + 144), -127, 127)
        seen = [r, abs(r), *seen][:4]
    return pixel


def mixture(bits: int, o: list[int], base: int, linear: int, shift: int, level: int) -> Cumulative:
    """Gives the function `mass` for the outputs `o`."""
    offsets = [clamp((linear >> 2) + scaled(n, 240 - level), -(2**22), 2**22) * 2**shift for n in o[:2]]
    assert all(abs(64 * base + offset) < 2**31 for offset in offsets)
    mean = [clamp(64 * base + offset, -32 * 2**bits, 96 * 2**bits) for offset in offsets]
    scale = [clamp((n >> 7) + level + 16 * shift + 32, 0, 304) for n in o[2:4]]
    share = max(logistic(o[4] >> 1) >> 16, 1)

    @cache
    def mass(e: int) -> int:
        if e == 0:
            return 0
        if e == 2**bits:
            return 65280 * 65536 + 65535
        part = [logistic(scaled(64 * e - 32 - mean[j], scale[j])) for j in (0, 1)]
        total = share * part[0] + (256 - share) * part[1] + e
        assert 0 < total < 2**32
        return total

    return mass


def read_sample(strip: Strip, bits: int, mass: Cumulative) -> int:
    h = strip.byte(lambda v: (mass(v * 2 ** (bits - 8)) >> 16) + v)
    if bits == 8:
        return h

    def m(v: int) -> int:
        return mass(256 * h + v) - mass(256 * h)

    n = 32 - m(256).bit_length()

    def top(v: int) -> int:
        return (m(v) * 2**n) >> 16

    def first(v: int) -> int:
        product = top(v) * ((65280 * 32768) // top(256))
        assert 0 <= product < 2**32
        return 65536 if v == 256 else (product >> 15) + v

    return 256 * h + strip.byte(first)
