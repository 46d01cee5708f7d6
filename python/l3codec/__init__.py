"""A lossless image codec, and a training loader that decodes on the GPU."""

from ._codec import decode, encode
from ._dataset import Dataset, Report, pack, unpack
from ._loader import Field, Loader
from ._native import DataError, GpuError

__all__ = [
    "DataError",
    "Dataset",
    "Field",
    "GpuError",
    "Loader",
    "Report",
    "decode",
    "encode",
    "pack",
    "unpack",
]
