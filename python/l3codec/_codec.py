"""Single images, to and from NumPy."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from . import _native
from ._files import File, native_file
from ._limits import Limits

Mode = Literal["dense", "paeth", "learned"]


def checked_effort(mode: Mode, effort: int | None, reuse_fit: bool = False) -> int | None:
    """Refuses the arguments of "learned" mode where they would do nothing, or are out of range."""
    if mode != "learned" and (effort is not None or reuse_fit):
        raise ValueError(f'{"reuse_fit" if reuse_fit else "effort"} is for the mode "learned", not {mode!r}')
    if effort is not None and effort not in range(1, 10):
        raise ValueError(f"the effort is 1 to 9, not {effort!r}")
    return effort


def encode(
    image: npt.ArrayLike,
    mode: Mode = "dense",
    *,
    overviews: bool | Literal["mean", "nearest"] = False,
    effort: int | None = None,
) -> bytes:
    """Compresses an image without loss, and returns the bytes of an `.l3` file.

    Args:
        image: An array of integers or floats, of shape [height, width], [height, width, bands] or
            [pages, height, width, bands]. The bands come last, so transpose an array from rasterio, and give
            a stack of gray slices a last axis of 1.
        mode: "dense" is small and quick. "paeth" decodes faster. "learned" is the smallest, but takes about
            a second for each image, because it fits a small network to it.
        overviews: Whether to also store copies of half the size, a quarter of the size, and so on. With True
            or "mean", each of their pixels is the mean of four. "nearest" keeps one of the four, as labels
            need.
        effort: How long "learned" fits each network, from 1 to 9, where each level takes about twice as long
            as the one before. The default is 5.

    >>> image = np.arange(12, dtype=np.uint16).reshape(3, 4)
    >>> decode(encode(image), crop=(1, 2, 2, 1))
    array([[ 9, 10]], dtype=uint16)
    """
    return encode_with(image, mode, overviews, effort)


def encode_with(
    image: npt.ArrayLike,
    mode: Mode,
    overviews: bool | Literal["mean", "nearest"],
    effort: int | None,
    head: tuple[int | None, dict[str, Any]] | None = None,
) -> bytes:
    """Does what `encode` does. `head` has the bits in a sample, if they are under 8, and the metadata."""
    array = np.asarray(image)
    if array.dtype.kind not in "uif" or array.itemsize > 8:
        raise TypeError(f"an image holds integers or floats of up to 64 bits, not {array.dtype}")
    if not 2 <= array.ndim <= 4:
        raise ValueError(
            "an image is [height, width], [height, width, bands] or [pages, height, width, bands], "
            f"not {list(array.shape)}"
        )
    if np.ma.is_masked(image):
        warnings.warn("the array's mask is not stored, only the values under it", stacklevel=3)
    shape = {2: (1, *array.shape, 1), 3: (1, *array.shape), 4: array.shape}[array.ndim]
    samples = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
    downsampling = "mean" if overviews is True else overviews or None
    return _native.encode(
        samples, shape, array.dtype.name, mode, downsampling, checked_effort(mode, effort), head
    )


def decode(
    file: File,
    crop: tuple[int, int, int, int] | None = None,
    *,
    page: int | None = None,
    level: int = 0,
    bands: Sequence[int] | None = None,
    colors: bool = False,
    limits: Limits | None = None,
) -> npt.NDArray[Any]:
    """Decodes an `.l3` file on the CPU. A damaged file raises `DataError`.

    Only what is asked for is read and decoded, so a small crop of a huge file is quick.

    Args:
        file: The file's bytes, or its path.
        crop: The (x, y, width, height) of the part to decode, which must lie within the image.
        page: The page to decode, counted from 0. By default you get all pages.
        level: 0 for the full size, 1 for the first overview, and so on. `crop` counts that level's pixels.
        bands: The bands to decode, counted from 0, in the order that you want them.
        colors: By default you get the stored values, so a palette image gives its indices. With True, the
            palette is applied, a transparent colour becomes alpha, and 1 to 4 bits are scaled to 8.
        limits: Bounds on the memory that the file may ask for.

    Returns:
        An array of the file's sample type, or of float32 if that is bfloat16. Several pages have the shape
        [pages, height, width, bands]. One page is [height, width, bands], or [height, width] with one band.
    """
    if crop is not None and not all(0 <= number < 2**31 for number in crop):
        raise ValueError(f"the crop {crop} does not lie within the image")
    if colors and bands is not None:
        raise ValueError("colors=True needs all bands")
    crop_or_all = None if crop is None else tuple(crop)
    bands_or_all = None if bands is None else list(bands)
    for name, numbers in {"page": [page or 0], "level": [level], "band": bands_or_all or []}.items():
        for number in numbers:
            if not 0 <= number < 2**32:
                raise ValueError(f"there is no {name} {number}; they are counted from 0")
    part = dict(crop=crop_or_all, page=page, level=level, bands=bands_or_all)
    with native_file(file) as data:
        return np.from_dlpack(_native.decode(data, part, colors, limits))


@dataclass(frozen=True, kw_only=True)
class Info:
    """What an `.l3` file holds.

    Attributes:
        width, height: The full size, in pixels.
        bands: The number of samples in a pixel.
        pages: The number of pages, or of slices of a volume.
        dtype: NumPy's name for the type of a sample, such as "float32".
        depth: The bits in a sample. They are those of `dtype`, but one band of uint8 may have 1, 2 or 4.
        overviews: The (width, height) of each overview, starting with level 1.
        mode: How the file is coded.
        version: The version of the file's format.
        coded_bytes: The length of the file.
        band_names: The name of each band, if the file was made from OpenEXR.
    """

    width: int
    height: int
    bands: int
    pages: int
    dtype: str
    depth: int
    overviews: list[tuple[int, int]]
    mode: str
    version: int
    coded_bytes: int
    band_names: list[str] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the array that `decode` gives by default."""
        if self.pages > 1:
            return (self.pages, self.height, self.width, self.bands)
        return (self.height, self.width, self.bands) if self.bands > 1 else (self.height, self.width)


def info(file: File, *, limits: Limits | None = None) -> Info:
    """Reads the header of an `.l3` file, which is given as its bytes or its path.

    >>> found = info(encode(np.zeros((5, 4, 6, 1), np.float32), overviews=True))
    >>> found.shape, found.dtype, found.overviews
    ((5, 4, 6, 1), 'float32', [(3, 2), (1, 1)])
    """
    with native_file(file) as data:
        return Info(**_native.info(data, limits))
