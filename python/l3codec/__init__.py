"""A lossless codec for images and tensors, and a training loader that decodes on the GPU."""

from ._checkpoints import load, save
from ._codec import Info, decode, encode, info
from ._dataset import Dataset
from ._devices import codes_on, release_gpu_memory
from ._field import Field
from ._geometry import SampleInfo
from ._limits import Limits
from ._loader import Loader
from ._native import DataError, GpuError, __version__
from ._pack import Report, pack, unpack
from ._tensors import compress, decompress, tensor_names

__all__ = [
    "DataError",
    "Dataset",
    "Field",
    "GpuError",
    "Info",
    "Limits",
    "Loader",
    "Report",
    "SampleInfo",
    "__version__",
    "codes_on",
    "compress",
    "decode",
    "decompress",
    "encode",
    "info",
    "load",
    "pack",
    "release_gpu_memory",
    "save",
    "tensor_names",
    "unpack",
]
