"""A decoder for version 2 of the `.l3` format, written from docs/format.md alone."""

import struct
import zlib
from itertools import pairwise, product

import image_decoder
import numpy as np
from image_decoder import DENSE, LEARNED, PAETH, PATCH_SIZES, Image, ceil_div, require

# NumPy has no bfloat16, so the bits of the last type come as two bytes of no type.
TYPES = ["u1", "<u2", "<u4", "<u8", "i1", "<i2", "<i4", "<i8", "<f2", "<f4", "<f8", "V2"]


def decode(file: bytes) -> list[np.ndarray]:
    """Gives an array of [pages, height, width, bands] for each level."""
    require(len(file) >= 48, "the header is cut short")
    magic, version, mode, kind, depth, width, height = struct.unpack_from("<4s4B2I", file)
    patch_width, patch_height, flags, rest, pages, crc, length = struct.unpack_from("<2BH3IQ", file, 16)
    bands, group, overviews, strip = struct.unpack_from("<H2BI", file, 40)
    head = file[: 32 + rest]
    require(magic == b"\x89L3\n" and version == 2 and kind < len(TYPES), "unknown format")
    require(zlib.crc32(head[:28] + head[32:]) == crc, "wrong checksum of the head")
    require(length == len(file) and 48 + 8 * overviews <= len(head) == 32 + rest, "wrong length")

    dtype, is_plain = np.dtype(TYPES[kind]), kind < 2 and bands <= 4
    require(depth == 8 * dtype.itemsize or (kind == 0 and bands == 1 and depth in (1, 2, 4)), "bad depth")
    require(all(1 <= count <= 2**20 for count in (width, height, pages, strip)), "bad shape")
    require(1 <= group <= min(bands, 4) and (group == bands or not is_plain), "bad groups")
    require((patch_width, patch_height) in PATCH_SIZES.get(mode, []), "bad mode or patch size")
    require(overviews <= 31 and strip % patch_height == 0, "bad strips")
    require(flags == 0 or (flags == 1 and mode == PAETH and group >= 3), "bad flags")
    sizes = [(width, height), *struct.iter_unpack("<2I", head[48 : 48 + 8 * overviews])]
    require(all(1 <= w <= a and 1 <= h <= b for (a, b), (w, h) in pairwise(sizes)), "bad overviews")
    sections = image_decoder.read_sections(head[48 + 8 * overviews :])
    # With no channels, an image may have none of the sections that need a plain raster.
    image_decoder.check_sections(Image(width, height, bands if is_plain else 0, depth, sections))

    digits = ceil_div(dtype.itemsize, 2)
    count = pages * sum(ceil_div(rows, strip) for _, rows in sizes) * ceil_div(bands, group) * digits
    require(64 * count <= len(file) - len(head), "too short for its parts")
    parts = iter(read_directory(file, len(head), count))
    levels = []
    for columns, rows in sizes:
        ordered = np.zeros((pages, rows, columns, bands), f"<u{dtype.itemsize}")
        places = product(range(pages), range(0, rows, strip), range(0, bands, group), range(digits))
        for page, top, first, digit in places:
            target, part = ordered[page, top : top + strip, :, first : first + group], next(parts)
            image = image_decoder.decode(part)
            wanted = target.shape[2]
            found = (image.height, image.width, image.depth, image.sections)
            require(found == (*target.shape[:2], min(depth, 16), []), "a part does not match")
            patches = file[16:18] + struct.pack("<H", flags if image.channels >= 3 else 0)
            is_alike = (part[5], part[16:20]) == (mode, patches)
            require(is_alike or (mode, part[5]) == (LEARNED, DENSE), "a part is coded in another way")
            require(wanted <= image.channels <= (wanted if is_plain else 4), "a part has the wrong channels")
            values = np.frombuffer(image.pixels, f"<u{image.bits // 8}").reshape(*target.shape[:2], -1)
            target |= values[..., :wanted].astype(ordered.dtype) << 16 * digit
        top_bit = ordered.dtype.type(1 << 8 * dtype.itemsize - 1)
        if kind >= 8:
            ordered = np.where(ordered & top_bit, ordered ^ top_bit, ~ordered)
        elif kind >= 4:
            ordered = ordered ^ top_bit
        levels.append(ordered.view(dtype))
    return levels


def read_directory(file: bytes, at: int, count: int) -> list[bytes]:
    spans = []
    for number in range(count):
        entry = file[at + 16 * number :][:16]
        offset, length, crc = struct.unpack("<Q2I", entry)
        require(zlib.crc32(struct.pack("<Q", number) + entry[:12]) == crc, "wrong checksum of an entry")
        spans.append((offset, offset + length))
    edges = [(0, at + 16 * count), *sorted(spans), (len(file), 0)]
    require(all(end == start for (_, end), (start, _) in pairwise(edges)), "the parts do not fill the file")
    return [file[start:end] for start, end in spans]
