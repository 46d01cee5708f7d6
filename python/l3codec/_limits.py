"""Limits on untrusted input."""

from dataclasses import dataclass
from numbers import Integral


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on the memory that a file may ask for, as a guard against untrusted input.

    A file that exceeds one raises `DataError` before anything is allocated. None keeps the default.

    Args:
        max_pixels: The pixels in one image. The default is 2**32.
        max_image_bytes: The size of one decoded image. The default is 8 GiB.
        max_array_bytes: The size of one tensor, or of a file that is decompressed whole. The default is
            16 GiB. If you set it, it also bounds the total size of a dict of tensors.
        max_metadata_bytes: The size of one image's metadata, or of an archive's table of contents. The
            default is 64 MiB.

    >>> import numpy, l3codec
    >>> file = l3codec.encode(numpy.zeros((20, 30), numpy.uint8))
    >>> l3codec.decode(file, limits=l3codec.Limits(max_pixels=500))
    Traceback (most recent call last):
    l3codec.DataError: a 30x20 image has more pixels than the limit of 500
    """

    max_pixels: int | None = None
    max_image_bytes: int | None = None
    max_array_bytes: int | None = None
    max_metadata_bytes: int | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Integral) and 0 <= int(value) < 2**64):
                raise ValueError(f"{name} must be an integer from 0 to 2**64 - 1, and is {value!r}")
