"""How a field's images become a tensor."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from . import _native
from ._arguments import count
from ._dataset import Dataset

_SAMPLES_TO_GUESS_FROM = 8


@dataclass(frozen=True)
class Field:
    """How a `Loader` turns one field's images into a tensor.

    The default is uint8 RGB of shape [batch, 3, height, width].

    Args:
        channels: "gray", "rgb" or "rgba" converts any image to those colours, scaled to the range of
            `dtype`: 0 to 255, 0 to 65535, or 0 to 1 for floats. Signed, 32-bit and float samples have no such
            range, so they keep their values. A number takes the stored values unscaled, as masks and depth
            maps need, from images with that many bands. The number 1 gives the shape [batch, height, width].
        dtype: Any integer or float type of up to 64 bits, as a string or as PyTorch's or NumPy's type. An
            integer type must be able to hold every value of the images' type.
        mean: The number to subtract from each value, or one for each channel, as in torchvision's
            `Normalize`. It needs a float `dtype`.
        std: The number to divide by after subtracting `mean`, or one for each channel.
        pad: The value for pixels that the image does not cover, or one for each channel. It is not
            normalised. For a mask, use your loss's `ignore_index`.
        order: "chw" gives [batch, channels, height, width], and "hwc" gives [batch, height, width, channels].
            Calling `permute(0, 3, 1, 2)` on the latter gives PyTorch's `channels_last` format.
        bands: The bands to take, counted from 0, in this order. `channels` then applies as if the images had
            no others.
        pages: The pages to take from images that have several. A number takes that page. A list of numbers,
            or "all", adds an axis for the pages after that of the batch. With "all", a sample that has fewer
            pages than another in its batch is padded.
        interpolation: How images are resized. "bilinear" is antialiased, and is the default for colours.
            "nearest" never blends, and is the default if `channels` is a number. It takes the pixel under the
            new one's centre, as PyTorch's "nearest-exact" does.
        downscale: Divides this field's height and width by this factor, as super-resolution needs.
            It shows the same region. The images may be stored at the smaller size, or at the full size to be
            shrunk while they load.

    >>> image = Field("rgb", "float16", mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])
    >>> mask = Field(1, pad=255)
    """

    channels: Literal["gray", "rgb", "rgba"] | int = "rgb"
    dtype: Any = "uint8"
    _: KW_ONLY
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    pad: float | Sequence[float] = 0
    order: Literal["chw", "hwc"] = "chw"
    bands: Sequence[int] | None = None
    pages: int | Sequence[int] | Literal["all"] | None = None
    interpolation: Literal["bilinear", "nearest", "nearest-exact"] | None = None
    downscale: int = 1


def plain(field: Field) -> SimpleNamespace:
    """Converts a field to the plain types that the native loader takes."""
    given = {"mean": field.mean, "std": field.std, "pad": field.pad}
    numbers = {name: None if value is None else np.ravel(value).tolist() for name, value in given.items()}
    dtype = getattr(field.dtype, "__name__", str(field.dtype)).removeprefix("torch.")
    bands = None if field.bands is None else [count("a band", band) for band in field.bands]
    pages: Any = field.pages
    if pages is not None and not isinstance(pages, str):
        pages = [count("a page", page) for page in pages] if np.ndim(pages) else count("pages", pages)
    # This also takes torchvision's `InterpolationMode`.
    interpolation = getattr(field.interpolation, "value", field.interpolation)
    return SimpleNamespace(
        channels=field.channels,
        dtype=dtype,
        order=field.order,
        bands=bands,
        pages=pages,
        interpolation=None if interpolation is None else str(interpolation),
        downscale=count("downscale", field.downscale),
        **numbers,
    )


def guess(dataset: Dataset, name: str) -> Field | type[bytes]:
    """Chooses a `Field` that suits a field's first files. Bad images are left for their batch to report."""
    found = []
    for sample in range(min(len(dataset), _SAMPLES_TO_GUESS_FROM)):
        # An `OSError` is raised, because a wrong guess would make good samples look bad.
        with suppress(_native.DataError):
            found.append(dataset._native.describe(sample, name, dataset._limits))
    pixels = [pixel for pixel in found if pixel]
    if not pixels:
        return Field() if name == "image" or not found else bytes
    bands, pages, dtypes = zip(*pixels, strict=True)
    channels = max(bands)
    taken: Literal["all"] | None = "all" if max(pages) > 1 else None
    dtype = np.result_type(*(found.replace("bfloat16", "float32") for found in dtypes)).name
    if dtype != "uint8" or channels > 4:
        return Field(channels, dtype, pages=taken)
    colors: Any = "rgb" if name == "image" or channels == 3 else "rgba" if channels == 4 else channels
    return Field(colors, pages=taken)
