"""Single images, to and from NumPy."""

from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from . import _native
from ._limits import Limits

Mode = Literal["dense", "paeth"]


def encode(image: npt.ArrayLike, mode: Mode = "dense") -> bytes:
    """Compresses an image without loss, and returns the bytes of an `.l3` file.

    Args:
        image: A uint8 or uint16 array of shape [height, width] or [height, width, channels], with 1 to 4
            channels.
        mode: "dense" gives smaller files, and "paeth" decodes faster.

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
    """Decodes an `.l3` file on the CPU. A damaged file raises `DataError`.

    Args:
        file: The file's bytes.
        crop: The (x, y, width, height) of the part to decode, which must lie within the image.
        colors: By default you get the stored values, so a palette image gives its indices. With True, the
            palette is applied, a transparent colour becomes alpha, and 1 to 4 bits are scaled to 8.
        limits: Bounds on the memory that the file may ask for.

    Returns:
        A uint8 or uint16 array of shape [height, width, channels], or [height, width] for one channel.
    """
    if crop is not None and min(crop) < 0:
        raise ValueError(f"the crop {crop} does not lie within the image")
    data = file if isinstance(file, bytes) else memoryview(file).tobytes()
    return np.from_dlpack(_native.decode(data, crop, colors, limits))
