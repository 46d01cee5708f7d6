"""Limits on untrusted input."""

from dataclasses import dataclass
from numbers import Integral


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a file may make a decoder allocate. More raises `DataError`, before anything is allocated.

    >>> import numpy, l3codec
    >>> file = l3codec.encode(numpy.zeros((20, 30), numpy.uint8))
    >>> l3codec.decode(file, limits=l3codec.Limits(max_pixels=500))
    Traceback (most recent call last):
    l3codec.DataError: a 30x20 image has more pixels than the limit of 500
    """

    max_pixels: int | None = None
    """Of one image: by default 2**32."""
    max_image_bytes: int | None = None
    """Of one decoded image: by default 8 GiB."""
    max_array_bytes: int | None = None
    """Of one tensor, or of an original file that is read whole: by default 16 GiB. If you set it, it also
    holds for the sum of a dict of tensors."""
    max_metadata_bytes: int | None = None
    """Of one image's metadata, or an archive's directory: by default 64 MiB."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not (isinstance(value, Integral) and 0 <= int(value) < 2**64):
                raise ValueError(f"{name} must be an integer from 0 to 2**64 - 1, and is {value!r}")
