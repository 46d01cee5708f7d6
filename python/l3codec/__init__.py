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
    "register_pillow",
    "release_gpu_memory",
    "save",
    "tensor_names",
    "unpack",
]


def register_pillow() -> None:
    """Lets Pillow, and the libraries that use it, open and save `.l3` files in this process.

    >>> import io, PIL.Image
    >>> register_pillow()
    >>> PIL.Image.new("RGB", (4, 3), "teal").save(file := io.BytesIO(), "L3")
    >>> PIL.Image.open(file).getpixel((0, 0))
    (0, 128, 128)
    """
    # Pillow is optional, so it is imported only now.
    from . import _pillow

    _pillow.register()
