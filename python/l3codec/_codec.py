"""Single images, to and from NumPy."""

from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from . import _native
from ._limits import Limits

Mode = Literal["dense", "paeth"]


def encode(image: npt.ArrayLike, mode: Mode = "dense") -> bytes:
    """Returns the `.l3` file of a uint8 or uint16 array: [height, width], or with 1 to 4 channels last.

    >>> image = np.arange(12, dtype=np.uint16).reshape(3, 4)
    >>> decode(encode(image), crop=(1, 2, 2, 1))
    array([[ 9, 10]], dtype=uint16)
    """
    array = np.asarray(image)
    if array.dtype.kind != "u" or array.itemsize > 2:
        raise TypeError(f"an image is uint8 or uint16, not {array.dtype}")
    if array.ndim == 2:
        array = array[..., np.newaxis]
    if array.ndim != 3 or not 1 <= array.shape[2] <= 4:
        raise ValueError(f"an image is [height, width] or [height, width, 1 to 4], not {list(array.shape)}")
    height, width, channels = array.shape
    pixels = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    return _native.encode(pixels, (height, width, channels), 8 * array.itemsize, mode)


def decode(
    file: bytes | bytearray | memoryview,
    crop: tuple[int, int, int, int] | None = None,
    *,
    colors: bool = False,
    limits: Limits | None = None,
) -> npt.NDArray[Any]:
    """Verifies and decodes an `.l3` file on the CPU.

    One channel gives [height, width], and more give [height, width, channels]. `crop` is x, y, width and
    height, within the image. Samples are as stored, so a palette image gives its indices; with `colors`,
    a palette is looked up, a colour key becomes alpha, and 1 to 4 bits are scaled to 8.
    """
    if crop is not None and min(crop) < 0:
        raise ValueError(f"the crop {crop} does not lie within the image")
    data = file if isinstance(file, bytes) else memoryview(file).tobytes()
    return np.from_dlpack(_native.decode(data, crop, colors, limits))
