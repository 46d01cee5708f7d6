"""The Zarr 3 codec `l3`, which Zarr imports through its entry point.

Stores depend on how a chunk becomes a raster, so that must never change. docs/integrations.md specifies it.
"""

import asyncio
import math
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from ._codec import Mode, decode, encode, info
from ._limits import Limits
from ._native import DataError

MAX_SIDE = 2**20
# A patch codes at least this many columns, so a shorter axis would waste space as the width.
MIN_WIDTH = 16
# An element's bytes, times an axis below MIN_WIDTH, must not exceed the 65,535 bands of a raster.
MAX_ELEMENT_BYTES = 4096
# The chunk's spec bounds the memory, and the default limits would refuse a huge chunk after it was written.
NO_LIMITS = Limits(max_pixels=2**64 - 1, max_image_bytes=2**64 - 1)


def sample_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Returns the type of sample of which one or more have the bits of a little-endian `dtype`."""
    if dtype.hasobject or not 0 < dtype.itemsize <= MAX_ELEMENT_BYTES:
        raise TypeError(f"l3 needs elements of a fixed size of up to {MAX_ELEMENT_BYTES} bytes, not {dtype}")
    if dtype.kind in "uif":
        return dtype.newbyteorder("<")
    return np.dtype({"c": f"<f{dtype.itemsize // 2}", "M": "<i8", "m": "<i8"}.get(dtype.kind, "u1"))


def raster_shape(shape: tuple[int, ...], samples_per_element: int) -> tuple[int, int, int]:
    """Returns the height, width and bands of a chunk's raster, whose last row may need padding."""
    axes = [side for side in shape if side != 1]
    bands = samples_per_element * (axes.pop() if len(axes) > 1 and axes[-1] < MIN_WIDTH else 1)
    pixels = math.prod(axes)
    if len(axes) > 1 and MIN_WIDTH <= axes[-1] <= MAX_SIDE and pixels // axes[-1] <= MAX_SIDE:
        width = axes[-1]
    else:
        width = 32 * math.ceil(pixels / (32 * MAX_SIDE))
    return math.ceil(pixels / width), width, bands


@dataclass(frozen=True)
class L3Codec(ArrayBytesCodec):
    """Stores each chunk as an `.l3` file. The mode matters only for writing, as each file states its own."""

    is_fixed_size = False

    mode: Mode = "dense"

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ValueError(f"the mode of l3 is one of {get_args(Mode)}, not {self.mode!r}")

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        configuration = data.get("configuration", {})
        if unknown := sorted(set(configuration) - {"mode"}):
            raise ValueError(f"this release of l3codec knows only the setting 'mode', not {unknown}")
        return cls(**configuration)

    def to_dict(self) -> dict[str, Any]:
        return {"name": "l3", "configuration": {"mode": self.mode}}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        # Zarr calls this as it creates an array, inside shards too, so a wrong type fails before any write.
        sample_type(array_spec.dtype.to_native_dtype())
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size of an l3 chunk depends on its content")

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_chunk, chunk_data, chunk_spec)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        return await asyncio.to_thread(self._decode_chunk, chunk_data, chunk_spec)

    def _encode_chunk(self, chunk: NDBuffer, spec: ArraySpec) -> Buffer:
        dtype = spec.dtype.to_native_dtype()
        sample = sample_type(dtype)
        height, width, bands = raster_shape(spec.shape, dtype.itemsize // sample.itemsize)
        elements = np.ascontiguousarray(chunk.as_numpy_array(), dtype.newbyteorder("<"))
        pixels = elements.reshape(-1).view(sample).reshape(-1, bands)
        if padding := height * width - len(pixels):
            pixels = np.pad(pixels, ((0, padding), (0, 0)), "edge")
        return spec.prototype.buffer.from_bytes(encode(pixels.reshape(height, width, bands), self.mode))

    def _decode_chunk(self, chunk: Buffer, spec: ArraySpec) -> NDBuffer:
        dtype = spec.dtype.to_native_dtype()
        sample = sample_type(dtype)
        shape = raster_shape(spec.shape, dtype.itemsize // sample.itemsize)
        file = chunk.to_bytes()
        try:
            found = info(file, limits=NO_LIMITS)
            stored = (found.pages, found.height, found.width, found.bands)
            if (stored, found.dtype) != ((1, *shape), sample.name):
                raise DataError(
                    f"its pages, height, width and bands are {stored} of {found.dtype}, "
                    f"and should be {(1, *shape)} of {sample}"
                )
            samples = decode(file, limits=NO_LIMITS)
        except DataError as error:
            raise DataError(f"cannot read an l3 chunk of {spec.shape} {dtype}: {error}") from None
        elements = np.frombuffer(samples.data, dtype.newbyteorder("<"), math.prod(spec.shape))
        array = elements.astype(dtype, copy=False).reshape(spec.shape)
        return spec.prototype.nd_buffer.from_numpy_array(array)
