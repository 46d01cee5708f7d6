"""A Pillow plugin. The native module codes only samples, so this handles a file's head by docs/format.md."""

import os
import struct
import warnings
import zlib
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImagePalette, ImageSequence

from ._codec import decode, encode
from ._native import DataError

MAGIC = b"\x89L3\n"
MAX_METADATA_BYTES = 64 << 20
METRES_PER_INCH = 0.0254
SAMPLE_TYPES = "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 bfloat16".split()  # noqa: SIM905
# These are the modes that hold each value exactly, by the type and number of bands.
MODES = {("uint8", bands): mode for bands, mode in enumerate(["L", "LA", "RGB", "RGBA"], 1)}
MODES |= {("uint16", 1): "I;16", ("int8", 1): "I", ("int16", 1): "I", ("int32", 1): "I"}
MODES |= {("float16", 1): "F", ("bfloat16", 1): "F", ("float32", 1): "F"}
SAVED_MODES = {*MODES.values(), "1", "P", "I;16L", "I;16B", "I;16N"}
SECTION_NAMES = {b"maxv": "maximum sample value", b"exra": "OpenEXR attributes"}
SECTION_NAMES |= dict.fromkeys([b"tift", b"tifo", b"tifb"], "TIFF tags")
KEPT_INFO = {"transparency", "icc_profile", "exif", "gamma", "srgb", "dpi"}
# These keys of `info` and these TIFF tags only say how the source file was stored, so nothing is lost.
STORAGE_INFO = {"compression", "interlace", "progressive", "progression", "version", "resolution", "adobe"}
STORAGE_INFO |= {"adobe_transform", "jfif", "jfif_version", "jfif_unit", "jfif_density"}
STORAGE_TAGS = {*range(256, 260), 262, 273, 277, 278, 279, 282, 283, 284, 296, 317, 320, *range(322, 326)}
STORAGE_TAGS |= {338, 339}

Sections = list[tuple[bytes, bytes]]


def head_crc(head: bytes | bytearray) -> bytes:
    return struct.pack("<I", zlib.crc32(head[32:], zlib.crc32(head[:28])))


def read_head(file: IO[bytes]) -> bytes:
    head = file.read(32)
    if len(head) == 32 and head[4] not in (1, 2):
        raise OSError(f"this release of l3codec cannot read version {head[4]} of the format")
    length = int.from_bytes(head[20:24], "little")
    head += file.read(min(length, MAX_METADATA_BYTES + 1024))
    if len(head) != 32 + length or head[28:32] != head_crc(head):
        raise OSError("the head of the .l3 file is damaged or cut short")
    return head


def sections_of(metadata: bytes) -> Sections:
    sections, at = [], 0
    while at < len(metadata):
        tag, length = struct.unpack_from("<4sI", metadata, at)
        sections.append((tag, metadata[at + 8 : at + 8 + length]))
        at += 8 + length + -length % 4
    return sections


def amended(file: bytes, sections: Sections, is_bilevel: bool) -> bytearray:
    """Adds metadata to a file that has none. Only in "paeth" mode may it also be given a depth of 1."""
    metadata = b"".join(tag + struct.pack("<I", len(c)) + c + bytes(-len(c) % 4) for tag, c in sections)
    if len(metadata) > MAX_METADATA_BYTES:
        raise OSError("an .l3 file holds at most 64 MiB of metadata")
    start = 32 if file[4] == 1 else 48
    head, rest = bytearray(file[:start] + metadata), bytearray(file[start:])
    head[7] = 1 if is_bilevel else head[7]
    struct.pack_into("<I", head, 20, len(head) - 32)
    if file[4] == 2:
        struct.pack_into("<Q", head, 32, len(head) + len(rest))
        # The directory ends where the earliest part starts, and every part moves by the metadata's length.
        number, directory_end = 0, len(rest)
        while 16 * number < directory_end:
            offset, length = struct.unpack_from("<QI", rest, 16 * number)
            at, entry = offset - start, struct.pack("<QQI", number, offset + len(metadata), length)
            struct.pack_into("<12sI", rest, 16 * number, entry[8:], zlib.crc32(entry))
            rest[at : at + 32] = amended(bytes(rest[at : at + 32]), [], is_bilevel)
            number, directory_end = number + 1, min(directory_end, at)
    head[28:32] = head_crc(head)
    return head + rest


class L3ImageFile(ImageFile.ImageFile):
    format = "L3"
    format_description = "L3 lossless image"
    # An unpickled image has its pixels, but none of the attributes that `_open` sets.
    n_frames, is_animated, _page, _is_loaded = 1, False, 0, True

    def _open(self) -> None:
        assert self.fp is not None
        self._head = head = read_head(self.fp)
        self._coded: bytes | None = None
        self._depth = head[7]
        dtype, bands, overviews, start = f"uint{max(self._depth, 8)}", head[6], 0, 32
        if head[4] == 2:
            self.n_frames, bands, overviews = struct.unpack_from("<I12xHxB", head, 24)
            dtype, start = SAMPLE_TYPES[head[6]], 48 + 8 * overviews
        if (dtype, bands) not in MODES:
            raise OSError(f"Pillow has no mode for pixels of {bands} x {dtype}; use l3codec.decode")
        self._mode = "1" if self._depth == 1 else MODES[dtype, bands]
        self._palette: bytes | None = None
        self.is_animated = self.n_frames > 1
        # A palette comes first, because it decides what the other sections mean.
        sections = sorted(sections_of(head[start:]), key=lambda section: section[0] != b"PLTE")
        unread = {self._read_section(*section) for section in sections} | {"overviews" if overviews else None}
        if names := ", ".join(sorted(filter(None, unread))):
            warnings.warn(f"Pillow does not get this .l3 file's {names}", stacklevel=5)
        self._opened_as = self.mode, self.info
        self._start_page(0)

    def _read_section(self, tag: bytes, content: bytes) -> str | None:
        """Takes over a section of the metadata, or returns its name if Pillow has no place for it."""
        if tag == b"PLTE":
            self._mode, self._palette = "P", content
        elif tag == b"alph":
            has_one_hole = content.replace(b"\xff", b"") == b"\0"
            self.info["transparency"] = content.index(0) if has_one_hole else content
        elif tag == b"tkey":
            key = tuple(value * self._scale() for (value,) in struct.iter_unpack("<H", content))
            self.info["transparency"] = key[0] if len(key) == 1 else key
        elif tag == b"iccp":
            self.info["icc_profile"] = content
        elif tag == b"exif":
            self.info["exif"] = b"Exif\0\0" + content
        elif tag == b"gama":
            self.info["gamma"] = int.from_bytes(content, "little") / 100_000
        elif tag == b"srgb":
            self.info["srgb"] = content[0]
        elif tag == b"pngc" and content[:4] == b"pHYs" and content[12:] == b"\1":
            self.info["dpi"] = tuple(dots * METRES_PER_INCH for dots in struct.unpack(">II", content[4:12]))
        elif tag == b"pngc":
            return f"PNG chunk {content[:4].decode('latin-1')}"
        elif tag == b"tift" and content[4:6] == struct.pack("<H", 262) and content[8] > 3:
            raise OSError("this file's TIFF tags name a colour model such as CMYK; use l3codec.decode")
        else:
            return SECTION_NAMES.get(tag, f"section {tag.decode('latin-1')}")
        return None

    def _scale(self) -> int:
        """Pillow expects gray of under 8 bits to be stretched to 0 to 255, as it is from a PNG."""
        return 255 // ((1 << self._depth) - 1) if self._depth in (1, 2, 4) and self.mode != "P" else 1

    def _start_page(self, page: int) -> None:
        # The caller may have changed the last frame in place, as `thumbnail` and `putalpha` do.
        self._size = struct.unpack_from("<II", self._head, 8)
        self._mode, self.info = self._opened_as[0], dict(self._opened_as[1])
        self.palette = ImagePalette.raw("RGB", self._palette) if self._palette else None
        self._page, self._is_loaded = page, False

    def _decode(self, page: int) -> Any:
        # All pages are read at once, because saving an image over its own file empties that file first.
        if self._coded is None:
            if self.fp is None:
                raise ValueError("the image's file was closed before it was loaded")
            self.fp.seek(0)
            coded = self.fp.read()
            if not coded.startswith(self._head):
                raise OSError("the .l3 file has changed since it was opened")
            if self._exclusive_fp:
                self.fp.close()
            self._coded, self.fp = coded, None
        try:
            return decode(self._coded, page=page)
        except DataError as error:
            raise OSError(f"cannot decode the .l3 file: {error}") from error

    def load(self) -> Any:
        if not self._is_loaded:
            samples = self._decode(self._page)
            if self._scale() > 1:
                samples = samples * self._scale()
            samples = samples.astype({"I": "i4", "F": "f4"}.get(self.mode, samples.dtype), copy=False)
            raw_mode = "1;8" if self.mode == "1" else self.mode
            self.im = Image.frombytes(self.mode, self.size, samples.data, "raw", raw_mode).im
            self._is_loaded, self.readonly = True, 0
            if not self.is_animated:
                self._coded = None
        return Image.Image.load(self)

    def seek(self, frame: int) -> None:
        if self._seek_check(frame):
            self._start_page(frame)

    def tell(self) -> int:
        return self._page

    def verify(self) -> None:
        for page in range(self.n_frames):
            self._decode(page)


def sections_for(image: Image.Image, info: dict[Any, Any]) -> dict[bytes, bytes]:
    """Converts an image's palette, and those entries of `info` that KEPT_INFO names."""
    sections = {}
    key = info.get("transparency")
    if image.mode == "P":
        colors = bytes(image.getpalette("RGBA") or [0, 0, 0, 255])
        alphas = bytearray(colors[3::4].ljust(256, b"\xff"))
        if isinstance(key, bytes):
            alphas[: len(key)] = key
        elif key is not None:
            alphas[key] = 0
        alphas = alphas[:256].rstrip(b"\xff")
        palette = bytes(value for at, value in enumerate(colors) if at % 4 != 3)
        sections[b"PLTE"], sections[b"alph"] = palette.ljust(3 * len(alphas), b"\0"), bytes(alphas)
    elif key is not None:
        values = np.ravel(bool(key) if image.mode == "1" else key)
        if image.mode in ("LA", "RGBA", "I", "F") or len(values) != len(image.getbands()):
            raise OSError(f"an .l3 file of mode {image.mode} cannot have the transparent colour {key!r}")
        sections[b"tkey"] = struct.pack(f"<{len(values)}H", *values.tolist())
    exif = info.get("exif") or b""
    sections[b"exif"] = (exif.tobytes() if isinstance(exif, Image.Exif) else exif).removeprefix(b"Exif\0\0")
    sections[b"iccp"] = info.get("icc_profile") or b""
    if info.get("gamma") is not None:
        sections[b"gama"] = struct.pack("<I", round(info["gamma"] * 100_000))
    if info.get("srgb") is not None:
        sections[b"srgb"] = bytes([info["srgb"]])
    # A TIFF without a resolution has a dpi of 1 in Pillow.
    if info.get("dpi") not in (None, (1, 1)):
        dots = [round(float(dpi) / METRES_PER_INCH) for dpi in info["dpi"]]
        sections[b"pngc"] = b"pHYs" + struct.pack(">IIB", *dots, 1)
    return {tag: content for tag, content in sections.items() if content}


def save(image: Image.Image, file: IO[bytes], name: str | bytes, all_frames: bool = False) -> None:
    options = dict(image.encoderinfo)
    if options.get("append"):
        raise OSError("an .l3 file cannot be appended to; use append_images")
    mode, effort = options.pop("l3_mode", "dense"), options.pop("effort", None)
    sources = [image, *options.pop("append_images", [])]
    is_own_file = name and os.path.abspath(name) == os.path.abspath(getattr(image, "filename", ""))
    if is_own_file and getattr(image, "is_animated", False) and not all_frames:
        warnings.warn("one frame replaces all frames of the file, as save_all is not set", stacklevel=3)
    pages, forms, metadata, left_out = [], [], [], set()
    for source in sources if all_frames else [image]:
        position = source.tell()
        for frame in ImageSequence.Iterator(source) if all_frames else [source]:
            if frame.mode not in SAVED_MODES:
                raise OSError(f"cannot write mode {frame.mode} as L3, which would not keep its meaning")
            pages.append(np.asarray(frame).reshape(frame.height, frame.width, len(frame.getbands())))
            info = {**frame.info, **options}
            metadata.append(sections := sections_for(frame, info))
            forms.append([frame.mode, frame.size, *map(sections.get, [b"PLTE", b"alph", b"tkey"])])
            if forms[-1] != forms[0]:
                raise OSError("the frames of an .l3 file must agree in mode, size, palette and transparency")
            left_out |= {str(key) for key, value in info.items() if value is not None}
            if sections.items() - metadata[0].items():
                left_out.add("the metadata of later frames")
            if set(getattr(frame, "tag_v2", ())) - STORAGE_TAGS:
                left_out.add("TIFF tags")
        source.seek(position)
    if names := ", ".join(sorted(left_out - KEPT_INFO - STORAGE_INFO)):
        warnings.warn(f"the .l3 file does not keep: {names}", stacklevel=3)
    samples = np.stack(pages)
    if image.mode == "1":
        # The encoder takes no samples of 1 bit, but "paeth" codes those just as it codes bytes.
        samples, mode, effort = (samples.view(np.uint8) != 0).view(np.uint8), "paeth", None
    coded = encode(samples, mode, effort=effort)
    file.write(amended(coded, list(metadata[0].items()), image.mode == "1"))


def register() -> None:
    Image.register_open("L3", L3ImageFile, lambda prefix: prefix.startswith(MAGIC))
    Image.register_save("L3", save)
    Image.register_save_all("L3", lambda image, file, name: save(image, file, name, all_frames=True))
    Image.register_extension("L3", ".l3")
