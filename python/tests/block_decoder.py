"""A decoder for learned blocks, written from docs/learned-bytes-format.md alone.

All streams take each step together, so the first axis of most arrays runs over the streams.
A block that breaks a rule raises `Refused`. The assertions check what the page promises for any block.
"""

import zlib
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
from tensor_decoder import require, unpack

MASK = 2**32 - 1
NIBBLES = np.arange(16)
# These are the first rows of the sections of the parameters, after the embeddings.
INPUTS, HEADS, HIDDEN_BIASES, HEAD_BIASES, ORDERED_MASK = 64, 172, 220, 240, 300
# This stands in for the nibble of a match that guesses none.
NO_GUESS = -1

Numbers = np.ndarray | int


def zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.int64)


def signed(n: np.ndarray) -> np.ndarray:
    assert n.min() >= -(2**31) and n.max() < 2**31
    return n


def mix(h: Numbers, v: Numbers) -> Numbers:
    x = (((h ^ v) & MASK) * 0x2C9277B5 + 0x9E3779B9) & MASK
    return x ^ (x >> 15)


def index(h: Numbers, bits: int) -> np.ndarray:
    product = (np.asarray(h, np.uint64) * np.uint64(0x85EBCA6B)).astype(np.int64)
    return (product & MASK) >> (32 - bits)


def log(n: np.ndarray) -> np.ndarray:
    m = np.minimum(n + 1, 1024)
    e = np.frexp(m)[1] - 1
    return 12 * e + ((12 * m) >> e) - 12


@dataclass
class Block:
    length: int
    stride: int
    sample: int
    stream_bits: int
    table_bits: int
    steps: int
    # Each stream has its length and its bytes as the block holds them.
    lengths: list[int]
    pieces: list[bytes]


def read_block(file: bytes) -> Block:
    length, stride, sample, stream_bits, table_bits = unpack("<IH3B", file)
    require(unpack("<I", file[-4:]) == (zlib.crc32(file[:-4]),), "wrong checksum of a block")
    require(1 <= length <= 120 << 20, "bad length of a block")
    require(1 <= sample <= 4, "bad size of a sample")
    require(3 <= stream_bits <= 13, "bad number of streams")
    require(10 <= table_bits <= 23, "bad size of the tables")
    streams = 2**stream_bits
    steps = 4 * ((length // (4 * streams) + 1) | 1)
    require(steps <= 65532, "too many steps")
    sizes = unpack(f"<{streams}H", file[9:])
    lengths = [min(max(length - s * steps, 0), steps) for s in range(streams)]
    require(all(size <= n for size, n in zip(sizes, lengths, strict=True)), "a stream is too large")
    edges = list(accumulate(sizes, initial=9 + 2 * streams))
    require(edges[-1] + 4 == len(file), "a block has more or fewer bytes than its streams")
    pieces = [file[start:end] for start, end in pairwise(edges)]
    return Block(length, stride, sample, stream_bits, table_bits, steps, lengths, pieces)


class Stream:
    """Gives the nibbles of one stream, whether they are coded, stored or padding."""

    def __init__(self, piece: bytes, length: int) -> None:
        self.piece, self.length, self.unread = piece, length, iter(piece[4:])
        self.range, self.code = MASK, int.from_bytes(piece[:4].ljust(4, b"\0"), "big")

    def nibble(self, t: int, is_high: bool, frequency: list[int]) -> int:
        if t >= self.length:
            return 0
        if len(self.piece) == self.length:
            return self.piece[t] >> 4 if is_high else self.piece[t] & 15
        unit, start = self.range >> 16, list(accumulate(frequency, initial=0))
        assert start[16] <= 65536
        nibble = max(n for n in range(16) if start[n] * unit <= self.code)
        self.code -= start[nibble] * unit
        self.range = frequency[nibble] * unit
        while self.range < 2**24:
            self.code = (self.code << 8 | next(self.unread, 0)) & MASK
            self.range <<= 8
        return nibble


class History:
    """The bytes that are decoded so far, and the contexts that follow from them."""

    def __init__(self, block: Block) -> None:
        streams = len(block.pieces)
        self.block, self.s, self.t = block, np.arange(streams), 0
        self.bytes = np.zeros((streams, block.steps), np.uint8)
        self.word, self.previous_word = zeros(2, streams)

    def at(self, s: Numbers, t: Numbers) -> np.ndarray:
        """Byte number `t` of stream `s`, or 0 before the stream's start."""
        return self.bytes[s, np.maximum(t, 0)].astype(np.int64) * (t >= 0)

    def before(self, d: int) -> np.ndarray:
        return self.at(self.s, self.t - d)

    def recent(self, count: int) -> np.ndarray:
        """Gives `before(1)` to `before(count)` for each stream."""
        return self.at(self.s[:, None], self.t - 1 - np.arange(count))

    def four(self, age: int) -> np.ndarray:
        return self.recent(4 * age + 4)[:, -4:] @ [1 << 24, 1 << 16, 1 << 8, 1]

    def contexts(self) -> np.ndarray:
        """The hashes of each stream's eight contexts."""
        s, last, four, word = self.s, self.before(1), self.four(0), self.word
        pairs = [
            (word ^ last, s),
            (word ^ last, self.previous_word),
            (four >> 16, 0),
            (four, self.four(1) >> 16),
            (four >> 8, 0),
            (four >> 16, s),
            (four, 0),
            (word, last),
        ]
        if stride := self.block.stride:
            sample, column = self.block.sample, (s * self.block.steps + self.t) % stride
            left, above = self.before(sample), self.before(stride)
            pairs[0] = ((left + above) // 4 + 256 * last, column % sample)
            pairs[1] = (above, column)
            pairs[7] = (left + above - self.before(stride + sample), last)
        return np.stack([mix(mix(mix(c, 0), first), second) for c, (first, second) in enumerate(pairs)], 1)

    def advance(self, byte: np.ndarray) -> None:
        is_letter = (byte > 127) | (((byte | 32) >= ord("a")) & ((byte | 32) <= ord("z")))
        self.previous_word = np.where(is_letter | (self.word == 0), self.previous_word, self.word)
        self.word = np.where(is_letter, mix(self.word, byte | 32), 0)
        self.bytes[:, self.t] = byte
        self.t += 1


class Slots:
    def __init__(self, table_bits: int) -> None:
        self.bits = table_bits - 2
        self.tags, self.counts = np.zeros(2**table_bits, np.uint16), np.zeros((2**table_bits, 16), np.uint8)

    def find(self, h: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The place that each context takes, its tag, and the counts that it sees."""
        tag, one = h & 65535, np.arange(8) // 2 * 2**self.bits + index(h, self.bits)
        other = one ^ 1
        at_one, at_other = self.tags[one] == tag, self.tags[other] == tag
        is_smaller = self.counts[other].sum(2) < self.counts[one].sum(2)
        place = np.where(~at_one & (at_other | is_smaller), other, one)
        return place, tag, self.counts[place].astype(np.int64) * (at_one | at_other)[..., None]

    def write(self, place: np.ndarray, tag: np.ndarray, counts: np.ndarray) -> None:
        """Writes a list of slots. Of several that go to one place, the last stays."""
        last = len(place) - 1 - np.unique(place[::-1], return_index=True)[1]
        self.tags[place[last]], self.counts[place[last]] = tag[last], counts[last]


def counted(counts: np.ndarray, nibble: np.ndarray) -> np.ndarray:
    """The counts that each stream's contexts write after its nibble."""
    is_nibble = nibble[:, None, None] == NIBBLES
    is_full = (is_nibble & (counts == 127)).any(2, keepdims=True)
    return np.where(is_full, counts >> 1, counts) + is_nibble


class Match:
    """One of the three matches, for all streams."""

    def __init__(self, order: int, seed: np.ndarray) -> None:
        self.order, self.seed, self.streams = order, seed, len(seed)
        self.pointer, self.run, self.misses, self.entry, self.byte = zeros(5, self.streams)

    def look(self, history: History, pointers: np.ndarray) -> None:
        h = self.seed
        for age in range(self.order // 4):
            h = mix(h, history.four(age))
        self.entry = index(h, history.block.table_bits + 2)
        candidate = pointers[self.entry]
        t, s = np.divmod(candidate[:, None], self.streams)
        equal = (history.at(s, t - 1 - np.arange(32)) == history.recent(32)).cumprod(1).sum(1)
        taken = (candidate != 0) & (candidate != self.pointer) & (equal >= self.order) & (equal > self.run)
        self.pointer[taken], self.run[taken], self.misses[taken] = candidate[taken], equal[taken], 0
        t, s = np.divmod(self.pointer, self.streams)
        assert (t < history.t)[self.pointer != 0].all()
        self.byte = history.at(s, t)

    def guess(self, high: np.ndarray | None) -> np.ndarray:
        """The guess for the high nibble, or for the low one if `high` is given."""
        if high is None:
            return np.where(self.pointer != 0, self.byte >> 4, NO_GUESS)
        return np.where(self.guess(None) == high, self.byte & 15, NO_GUESS)

    def advance(self, byte: np.ndarray) -> None:
        active, wrong = self.pointer != 0, self.byte != byte
        self.pointer[active] += self.streams
        self.misses[active] = ((self.misses << 1 | wrong) & 65535)[active]
        self.run[active] = np.where(wrong, 0, np.minimum(self.run + 1, 1023))[active]


def sources(
    counts: np.ndarray, matches: list[Match], guesses: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The inputs from `x[64]` on, and the evidence `A` and `B`."""
    streams, total = len(counts), counts.sum(2)
    inputs, a, b = zeros(streams, 11, 4), zeros(streams, 11, 16), zeros(streams, 11, 16)
    a[:, :8] = np.minimum.reduce([25 * counts, 3 * counts + 30, counts + 50, counts // 4 + 70])
    b[:, :8] = (counts * (65024 // (2 * total[..., None] + 1))) >> 8

    best, best_run = zeros(streams) + NO_GUESS, zeros(streams)
    for k, (match, g) in enumerate(zip(matches, guesses, strict=True), 8):
        is_guess, level = g[:, None] == NIBBLES, log(match.run)
        a[:, k], b[:, k] = 64 * is_guess, level[:, None] * is_guess
        misses = (match.misses[:, None] >> np.arange(16) & 1).sum(1)
        support = (b[:, :8].sum(1) * is_guess).sum(1) // 16
        inputs[:, k] = (np.array([zeros(streams) + 32, level, 7 * misses, support]) * (g != NO_GUESS)).T
        is_better = (g != NO_GUESS) & (match.run >= best_run)
        best, best_run = np.where(is_better, g, best), np.where(is_better, match.run, best_run)

    at_best = (b[:, :8] * (best[:, None, None] == NIBBLES)).sum(2)
    inputs[:, :8] = np.stack([log(total), b[:, :8].max(2) // 2, 7 * (counts > 0).sum(2), at_best // 2], 2)
    return inputs.reshape(streams, 44), a, b


@dataclass
class Prediction:
    state: np.ndarray
    x: np.ndarray
    # This has `A` and `B` along its second axis.
    evidence: np.ndarray
    hidden: np.ndarray
    frequency: np.ndarray


def first_parameters() -> np.ndarray:
    h = mix(mix(np.arange(301 * 16).reshape(301, 16), 0), 0)
    p = zeros(301, 16)
    p[:INPUTS] = h[:INPUTS] % 49 - 24
    p[INPUTS:HEADS] = h[INPUTS:HEADS] % 21 - 10
    p[HIDDEN_BIASES:HEAD_BIASES] = 4
    p[HEAD_BIASES + 1 : ORDERED_MASK : 3] = 20
    p[ORDERED_MASK] = 64 - 2 * np.arange(16)
    return 65536 * p


class Network:
    """The shared parameters, with the window of each stream."""

    def __init__(self, streams: int) -> None:
        self.p, self.window = first_parameters(), zeros(streams, 16, 4)
        self.w, self.g, self.m = (self.p + 32768) >> 16, zeros(301, 16), zeros(301, 16)

    def move_window(self, last: np.ndarray) -> None:
        self.window = np.roll(self.window, 1, axis=1)
        self.window[:, 0] = self.w[embedding(last)]

    def predict(self, state: np.ndarray, inputs: np.ndarray, a: np.ndarray, b: np.ndarray) -> Prediction:
        p, w, evidence = self.p, self.w, np.stack([a, b], 1)
        masked = ((self.window * w[ORDERED_MASK, :, None] + 32) >> 6).clip(-127, 127)
        x = np.concatenate([masked.reshape(-1, 64), inputs], 1)
        hidden = (signed(x @ w[INPUTS:HEADS] + (p[HIDDEN_BIASES + state] >> 10) + 32) >> 6).clip(0, 127)
        sums = np.einsum("su,quj->sqj", hidden, w[HEADS:HIDDEN_BIASES].reshape(3, 16, 16))
        head = signed(sums + (p[head_biases(state)] >> 9) + 8) >> 4
        score = 2 * head[:, 0] + (signed(np.einsum("sqk,sqkn->sn", head[:, 1:, :11], evidence)) >> 5)
        below = score.max(1, keepdims=True) - score
        f = below % 256
        power = (65536 - ((f * (44032 - 44 * f)) >> 8)) >> np.minimum(below // 256, 31)
        frequency = 1 + ((power * (65520 * 65536 // power.sum(1, keepdims=True))) >> 16)
        return Prediction(state, x, evidence, hidden, frequency)

    def learn_nibble(self, learners: np.ndarray, made: Prediction, nibble: np.ndarray) -> np.ndarray:
        """Adds the gradients of one nibble, and gives each learner's `delta`."""
        state, hidden = made.state[learners], made.hidden[learners]
        error = zeros(len(learners), 3, 16)
        error[:, 0] = (made.frequency[learners] - 65536 * (nibble[learners, None] == NIBBLES) + 8) >> 4
        error[:, 1:, :11] = (np.einsum("sn,sqkn->sqk", error[:, 0], made.evidence[learners]) + 32) >> 6
        back = signed(np.einsum("sqj,quj->su", error, self.w[HEADS:HIDDEN_BIASES].reshape(3, 16, 16)))
        delta = ((back + 64) >> 7).clip(-16383, 16383)
        delta[(hidden == 0) | ((hidden == 127) & (back <= 0))] = 0
        self.g[HEADS:HIDDEN_BIASES] += np.einsum("su,sqj->quj", hidden, error).reshape(48, 16)
        np.add.at(self.g, head_biases(state), 32 * error)
        self.g[INPUTS:HEADS] += made.x[learners].T @ delta
        np.add.at(self.g, HIDDEN_BIASES + state, 32 * delta)
        return delta

    def learn_window(self, learners: np.ndarray, both: np.ndarray, recent: np.ndarray) -> None:
        e = (signed(both @ self.w[INPUTS : INPUTS + 64].T + 128) >> 8).clip(-2047, 2047).reshape(-1, 16, 4)
        np.add.at(self.g, embedding(recent[learners]), e * self.w[ORDERED_MASK, :, None])
        self.g[ORDERED_MASK] += (e * self.window[learners]).sum((0, 2))

    def update(self, t: int) -> None:
        size = abs(signed(self.g))
        self.m += (size - self.m) >> min((t + 1).bit_length() - 1, 8)
        quotient = np.sign(self.g) * (size // ((self.m >> 4) + (size >> 7) + 8))
        self.p = (self.p - quotient * (75 + 500000 // (t + 750))).clip(-127 * 65536, 127 * 65536)
        self.w, self.g = (self.p + 32768) >> 16, zeros(301, 16)


def embedding(byte: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the column that hold the embedding of each byte."""
    return 4 * (byte[..., None] // 16) + np.arange(4), byte[..., None] % 16


def head_biases(state: np.ndarray) -> np.ndarray:
    """The rows that hold the three heads' biases for each state."""
    return HEAD_BIASES + 3 * state[:, None] + np.arange(3)


class Decoder:
    def __init__(self, block: Block) -> None:
        self.block, self.history = block, History(block)
        self.streams = [Stream(*pair) for pair in zip(block.pieces, block.lengths, strict=True)]
        self.slots, self.pointers = Slots(block.table_bits), zeros(2 ** (block.table_bits + 2))
        self.network, s = Network(len(self.streams)), self.history.s
        self.matches = [Match(8, 0 * s), Match(20, 0 * s), Match(4, mix(s, 0))]

    def step(self, t: int) -> None:
        history, network, s, streams = self.history, self.network, self.history.s, len(self.streams)
        learners = s[(s + t) % max(streams // 256, 1) == 0]
        hashes = history.contexts()
        for match in self.matches:
            match.look(history, self.pointers)
        network.move_window(history.before(1))

        high, high_made, high_writes = self.read_nibble(t, hashes, None)
        low, low_made, low_writes = self.read_nibble(t, hashes, high)
        both = network.learn_nibble(learners, high_made, high) + network.learn_nibble(learners, low_made, low)
        network.learn_window(learners, both, history.recent(16))
        for match in self.matches:
            match.advance(16 * high + low)
        history.advance(16 * high + low)

        # The axes run over the streams in the order of their writes, the nibbles, and the contexts.
        order = np.roll(s, -index(mix(t, 0), self.block.stream_bits))
        copied, *slots = (np.stack(pair, 1)[order] for pair in zip(high_writes, low_writes, strict=True))
        place, tag, counts = (field[~copied] for field in slots)
        self.slots.write(place.ravel(), tag.ravel(), counts.reshape(-1, 16))
        for match in self.matches:
            np.maximum.at(self.pointers, match.entry, t * streams + s)
        network.update(t)

    def read_nibble(
        self, t: int, hashes: np.ndarray, high: np.ndarray | None
    ) -> tuple[np.ndarray, Prediction, tuple[np.ndarray, ...]]:
        """Decodes the high nibbles, or the low ones if `high` is given.

        It also gives their prediction, whether each was copied, and the slots to write if it was not.
        """
        place, tag, counts = self.slots.find(mix(hashes, 0 if high is None else high[:, None] + 1))
        guesses = [match.guess(high) for match in self.matches]
        state = zeros(len(self.streams)) + 16 + t % 4 if high is None else high
        made = self.network.predict(state, *sources(counts, self.matches, guesses))
        pairs = zip(self.streams, made.frequency.tolist(), strict=True)
        nibble = np.array([stream.nibble(t, high is None, frequency) for stream, frequency in pairs])
        copied = (guesses[0] == nibble) & (self.matches[0].run >= 16)
        return nibble, made, (copied, place, tag, counted(counts, nibble))


def decode(file: bytes) -> bytes:
    block = read_block(file)
    decoder = Decoder(block)
    for t in range(block.steps):
        decoder.step(t)
    return decoder.history.bytes.tobytes()[: block.length]
