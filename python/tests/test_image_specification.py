"""Decoders that know only the image formats' pages under docs/ must read what the codec writes."""

import re
import struct
import zlib

import image_decoder
import numpy as np
import pytest
import raster_decoder
from golden_files import ROOT, assert_damage_is_refused, crc, golden, read

import l3codec


@golden("images")
def test_golden_images(name, expected):
    image = image_decoder.decode(read(name))
    assert f"{crc(image.pixels)} {image.width}x{image.height}x{image.channels}x{image.depth}" == expected


@golden("rasters")
def test_golden_rasters(name, expected):
    levels = raster_decoder.decode(read(name))
    pages, height, width, bands = levels[0].shape
    dtype = levels[0].dtype.name.replace("void16", "bfloat16")
    samples = b"".join(level.tobytes() for level in levels)
    assert f"{crc(samples)} {width}x{height}x{bands}x{pages} {dtype} {len(levels)}" == expected


def test_metadata_sections_are_found():
    assert image_decoder.decode(read("v1/images/palette.l3")).sections == [
        (b"PLTE", bytes(range(1, 10))),
        (b"alph", bytes([0, 128])),
    ]
    assert image_decoder.decode(read("v1/images/metadata.l3")).sections == [
        (b"tkey", np.array([1, 2, 300], "<u2").tobytes()),
        (b"iccp", b"profile"),
        (b"gama", (45455).to_bytes(4, "little")),
        (b"srgb", b"\1"),
        (b"exif", b"II*\0exif"),
        (b"pngc", b"tEXta\0b"),
        (b"pngc", b"tEXtc\0d"),
    ]


def one_patch_file(mode, width, payload, index):
    """The file of a gray image of two rows."""
    patch = (16, 32) if mode == image_decoder.DENSE else (32, 32)
    header = struct.pack("<4s4B2I2BH2I", b"\x89L3\n", 1, mode, 1, 8, width, 2, *patch, 0, 0, index[-1])
    body = struct.pack(f"<{len(index)}I", *index) + payload.ljust(4 * index[-1], b"\0")
    return b"".join(part + struct.pack("<I", zlib.crc32(part)) for part in (header, body))


def test_the_examples_in_the_page():
    page = (ROOT / "docs/format.md").read_text()
    examples = re.findall(r"The (\w*) ?(\d)x2 [^`]*`([\d /]+)`.*?```text\n(.*?)```", page, re.DOTALL)
    assert [kind for kind, *_ in examples] == ["", "painted", "predicted"]
    for kind, width, pixels, listing in examples:
        digits = "".join(re.findall(r"^(?:[0-9f]+ +)+", listing, re.MULTILINE)).split()
        if not kind:
            payload = struct.pack("<7I", *(int(word, 16) for word in digits))
            file = one_patch_file(image_decoder.PAETH, int(width), payload, [0, 7])
        else:
            bits = "".join(digits)
            m = -(-len(bits) // 8)
            row = bytes([2 * m + 1 + (kind == "painted")]) + int(bits[::-1], 2).to_bytes(m, "little")
            file = one_patch_file(image_decoder.DENSE, int(width), row, [0, 0, -(-len(row) // 4)])
        assert list(image_decoder.decode(file).pixels) == [int(n) for n in re.findall(r"\d+", pixels)]


@pytest.mark.parametrize(
    ("name", "decode"),
    [
        ("v1/images/metadata.l3", image_decoder.decode),
        ("v1/images/paeth-gray1.l3", image_decoder.decode),
        ("v2/rasters/tiny.l3", raster_decoder.decode),
    ],
)
def test_a_flipped_bit_or_a_truncation_is_refused(name, decode):
    assert_damage_is_refused(read(name), decode)


@pytest.mark.parametrize("mode", ["dense", "paeth"])
@pytest.mark.parametrize("dtype", ["u1", "<u2"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_fresh_images(mode, dtype, channels):
    rng, shape, top = np.random.default_rng(channels), (35, 83, channels), np.iinfo(dtype).max + 1
    y, x, _ = np.indices(shape)
    noise = rng.integers(0, top, shape)
    smooth = 2 * x + y + rng.integers(0, 4, shape)
    shapes = noise[0, :5][(x[..., 0] + y[..., 0] // 3) // 7 % 5]
    repeated = np.tile(noise[:, :16], (1, 6, 1))[:, :83]
    for pixels in (noise, smooth, shapes, repeated, np.full(shape, 7)):
        array = pixels.astype(dtype)
        image = image_decoder.decode(l3codec.encode(array, mode))
        assert (image.height, image.width, image.channels, image.depth) == (*shape, 8 * array.itemsize)
        assert image.pixels == array.tobytes()


@pytest.mark.parametrize(("dtype", "channels", "gain"), [("u1", 3, 1), ("<u2", 1, 200)])
def test_fresh_learned_images(dtype, channels, gain):
    shape = (70, 130, channels)
    y, x, c = np.indices(shape)
    smooth = 128 + 80 * np.sin(x / 9 + c) * np.cos(y / 7)
    array = (gain * np.random.default_rng(channels).normal(smooth, 1)).astype(dtype)
    file = l3codec.encode(array, "learned", effort=1)
    # The encoder may fall back to `dense` mode, which would leave the network untested.
    assert file[5] == image_decoder.LEARNED
    image = image_decoder.decode(file)
    assert (image.height, image.width, image.channels, image.depth) == (*shape, 8 * array.itemsize)
    assert image.pixels == array.tobytes()


@pytest.mark.parametrize("mode", ["dense", "paeth"])
@pytest.mark.parametrize(("dtype", "bands"), [("u1", 5), ("i1", 2), ("<i4", 1), ("<f2", 4), ("<f8", 2)])
def test_fresh_rasters(mode, dtype, bands):
    array = np.random.default_rng(bands).normal(60, 20, (2, 9, 20, 1)).repeat(bands, 3).astype(dtype)
    levels = raster_decoder.decode(l3codec.encode(array, mode, overviews="nearest"))
    assert levels[0].dtype == array.dtype and levels[0].tobytes() == array.tobytes()
    np.testing.assert_array_equal(levels[1], array[:, :8:2, ::2])
