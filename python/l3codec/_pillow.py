"""A Pillow plugin."""

import os
import struct
import warnings
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImagePalette, ImageSequence

from ._codec import Info, decode, encode_with
from ._native import DataError, read_head

MAGIC = b"\x89L3\n"
METRES_PER_INCH = 0.0254
# These are the modes that hold each value exactly, by the type and number of bands.
MODES = {("uint8", bands): mode for bands, mode in enumerate(["L", "LA", "RGB", "RGBA"], 1)}
MODES |= {("uint16", 1): "I;16", ("int8", 1): "I", ("int16", 1): "I", ("int32", 1): "I"}
MODES |= {("float16", 1): "F", ("bfloat16", 1): "F", ("float32", 1): "F"}
SAVED_MODES = {*MODES.values(), "1", "P", "I;16L", "I;16B", "I;16N"}
KEPT_INFO = {"transparency", "icc_profile", "exif", "gamma", "srgb", "dpi"}
# These keys of `info` and these TIFF tags only say how the source file was stored, so nothing is lost.
STORAGE_INFO = {"compression", "interlace", "progressive", "progression", "version", "resolution", "adobe"}
STORAGE_INFO |= {"adobe_transform", "jfif", "jfif_version", "jfif_unit", "jfif_density"}
STORAGE_TAGS = {*range(256, 260), 262, 273, 277, 278, 279, 282, 283, 284, 296, 317, 320, *range(322, 326)}
STORAGE_TAGS |= {338, 339}


class FileBytes:
    """An open file, of which the native module reads only the parts that it needs."""

    address = ordinal = None

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        file.seek(0, os.SEEK_END)
        self.nbytes = file.tell()

    def read(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)


def head_of(file: Any) -> tuple[dict[str, Any], dict[str, Any], str | None, list[str]]:
    try:
        return read_head([file])
    except DataError as error:
        raise OSError(f"cannot open the .l3 file: {error}") from error


class L3ImageFile(ImageFile.ImageFile):
    format = "L3"
    format_description = "L3 lossless image"
    # An unpickled image has its pixels, but none of the attributes that `_open` sets.
    n_frames, is_animated, _page, _is_loaded = 1, False, 0, True

    def _open(self) -> None:
        assert self.fp is not None
        self._head = head_of(FileBytes(self.fp))
        fields, metadata, unusual_colors, unread = self._head
        self._info, self._coded = Info(**fields), b""
        dtype, bands = self._info.dtype, self._info.bands
        if (dtype, bands) not in MODES:
            raise OSError(f"Pillow has no mode for pixels of {bands} x {dtype}; use l3codec.decode")
        if unusual_colors:
            raise OSError(f"this file has {unusual_colors}, which Pillow would misread; use l3codec.decode")
        self.n_frames, self.is_animated = self._info.pages, self._info.pages > 1
        self._palette = b"".join(metadata["palette"] or [])
        self._mode = "P" if self._palette else "1" if self._info.depth == 1 else MODES[dtype, bands]
        unread = [*unread, *self._take_metadata(metadata), *(["overviews"] if self._info.overviews else [])]
        if unread:
            warnings.warn(
                f"Pillow does not get this .l3 file's {', '.join(sorted(set(unread)))}", stacklevel=5
            )
        self._opened_as = self.mode, self.info
        self._start_page(0)

    def _take_metadata(self, metadata: dict[str, Any]) -> list[str]:
        """Fills `info`, and names the PNG chunks that it has no place for."""
        if alphas := metadata["palette_alpha"]:
            self.info["transparency"] = alphas.index(0) if alphas.replace(b"\xff", b"") == b"\0" else alphas
        if color := metadata["transparent_color"]:
            key = tuple(value * self._scale() for value in color)
            self.info["transparency"] = key[0] if len(key) == 1 else key
        known = {
            "icc_profile": metadata["icc_profile"],
            "exif": metadata["exif"] and b"Exif\0\0" + metadata["exif"],
            "gamma": metadata["gamma"] and metadata["gamma"] / 100_000,
            "srgb": metadata["srgb_intent"],
        }
        self.info |= {key: value for key, value in known.items() if value is not None}
        unread = []
        for name, content in metadata["png_chunks"]:
            if name == b"pHYs" and content[8:] == b"\1":
                self.info["dpi"] = tuple(dots * METRES_PER_INCH for dots in struct.unpack(">II", content[:8]))
            else:
                unread.append(f"PNG chunk {name.decode()}")
        return unread

    def _scale(self) -> int:
        """Pillow expects gray of under 8 bits to be stretched to 0 to 255, as it is from a PNG."""
        return 255 // ((1 << self._info.depth) - 1) if self._info.depth < 8 and self.mode != "P" else 1

    def _start_page(self, page: int) -> None:
        # The caller may have changed the last frame in place, as `thumbnail` and `putalpha` do.
        self._size = self._info.width, self._info.height
        self._mode, self.info = self._opened_as[0], dict(self._opened_as[1])
        self.palette = ImagePalette.raw("RGB", self._palette) if self._palette else None
        self._page, self._is_loaded = page, False

    def _decode(self, page: int) -> Any:
        # All pages are read at once, because saving an image over its own file empties that file first.
        if not self._coded:
            if self.fp is None:
                raise ValueError("the image's file was closed before it was loaded")
            self.fp.seek(0)
            coded = self.fp.read()
            if head_of(coded) != self._head:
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
                self._coded = b""
        return Image.Image.load(self)

    def seek(self, frame: int) -> None:
        if self._seek_check(frame):
            self._start_page(frame)

    def tell(self) -> int:
        return self._page

    def verify(self) -> None:
        for page in range(self.n_frames):
            self._decode(page)


def metadata_for(image: Image.Image, info: dict[Any, Any]) -> dict[str, Any]:
    """Converts an image's palette, and those entries of `info` that KEPT_INFO names."""
    metadata: dict[str, Any] = dict.fromkeys(["palette", "palette_alpha", "transparent_color", "gamma"])
    metadata["png_chunks"] = []
    key = info.get("transparency")
    if image.mode == "P":
        colors = bytes(image.getpalette("RGBA") or [0, 0, 0, 255])
        alphas = bytearray(colors[3::4].ljust(256, b"\xff"))
        if isinstance(key, bytes):
            alphas[: len(key)] = key
        elif key is not None:
            alphas[key] = 0
        alphas = alphas[:256].rstrip(b"\xff")
        colors = colors.ljust(4 * len(alphas), b"\0")
        metadata["palette"] = [list(colors[at : at + 3]) for at in range(0, len(colors), 4)]
        metadata["palette_alpha"] = bytes(alphas) or None
    elif key is not None:
        values = np.ravel(int(bool(key)) if image.mode == "1" else key)
        if image.mode in ("LA", "RGBA", "I", "F") or len(values) != len(image.getbands()):
            raise OSError(f"an .l3 file of mode {image.mode} cannot have the transparent colour {key!r}")
        metadata["transparent_color"] = values.tolist()
    exif = info.get("exif") or b""
    metadata["exif"] = (exif.tobytes() if isinstance(exif, Image.Exif) else exif).removeprefix(
        b"Exif\0\0"
    ) or None
    metadata["icc_profile"], metadata["srgb_intent"] = info.get("icc_profile") or None, info.get("srgb")
    if info.get("gamma") is not None:
        metadata["gamma"] = round(info["gamma"] * 100_000)
    # A TIFF without a resolution has a dpi of 1 in Pillow.
    if info.get("dpi") not in (None, (1, 1)):
        dots = [round(float(dpi) / METRES_PER_INCH) for dpi in info["dpi"]]
        metadata["png_chunks"] = [(list(b"pHYs"), struct.pack(">IIB", *dots, 1))]
    return metadata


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
            metadata.append(own := metadata_for(frame, info))
            forms.append(
                [frame.mode, frame.size, *map(own.get, ["palette", "palette_alpha", "transparent_color"])]
            )
            if forms[-1] != forms[0]:
                raise OSError("the frames of an .l3 file must agree in mode, size, palette and transparency")
            left_out |= {str(key) for key, value in info.items() if value is not None}
            if any(value not in (None, [], metadata[0][name]) for name, value in own.items()):
                left_out.add("the metadata of later frames")
            if set(getattr(frame, "tag_v2", ())) - STORAGE_TAGS:
                left_out.add("TIFF tags")
        source.seek(position)
    if names := ", ".join(sorted(left_out - KEPT_INFO - STORAGE_INFO)):
        warnings.warn(f"the .l3 file does not keep: {names}", stacklevel=3)
    samples = np.stack(pages)
    if image.mode == "1":
        # Pillow's true is 255.
        samples = (samples.view(np.uint8) != 0).view(np.uint8)
    file.write(encode_with(samples, mode, False, effort, (1 if image.mode == "1" else None, metadata[0])))


def register() -> None:
    Image.register_open("L3", L3ImageFile, lambda prefix: prefix.startswith(MAGIC))
    Image.register_save("L3", save)
    Image.register_save_all("L3", lambda image, file, name: save(image, file, name, all_frames=True))
    Image.register_extension("L3", ".l3")
