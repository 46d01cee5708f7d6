"""Lossless compression of arrays, tensors and bytes."""

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._limits import Limits

if TYPE_CHECKING:
    import torch

# PyTorch's types, and their names in a .safetensors file.
_TYPE_NAMES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "complex64": "C64",
    "complex128": "C128",
}
_TORCH_TYPES = {name: torch_type for torch_type, name in _TYPE_NAMES.items()}
# The native side copies a piece at a time.
_PIECE_BYTES = 4 << 20
_HINT = "as_bytes=True gives its bytes"


def compress(
    data: "npt.NDArray[Any] | torch.Tensor | Mapping[str, torch.Tensor] | bytes | bytearray | memoryview",
    *,
    dtype: str | None = None,
) -> bytes:
    """Returns the archive of a NumPy array, a PyTorch tensor, a state dict of tensors, or bytes.

    `decompress` gives back the same kind of thing with the same bits. Saved to a file, it is what
    `l3 compress` makes of a `.npy`, `.safetensors` or raw file. The work runs on the CPU, so a tensor on a
    GPU is copied first. `dtype`, such as "bf16", says what bytes hold.

    >>> weights = np.linspace(-1, 1, 10_000, dtype=np.float16)
    >>> archive = compress(weights)
    >>> len(archive) < weights.nbytes, decompress(archive).tobytes() == weights.tobytes()
    (True, True)
    """
    if isinstance(data, bytes | bytearray | memoryview):
        view = memoryview(data)
        flat = np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)
        return _compress([flat], dtype or "u8")
    if dtype is not None:
        raise ValueError("dtype is only for bytes; an array or a tensor has its own")
    if isinstance(data, np.ndarray):
        return _compress([_npy_file(data)], None)
    if isinstance(data, Mapping) and "" in data:
        raise ValueError("a tensor's name cannot be empty")
    # A lone tensor is known by its empty name.
    return _compress(_safetensors_file(data if isinstance(data, Mapping) else {"": data}), None)


def _compress(parts: list[npt.NDArray[np.uint8]], dtype: str | None) -> bytes:
    pieces = [part[at : at + _PIECE_BYTES] for part in parts for at in range(0, len(part), _PIECE_BYTES)]
    return _native.compress(pieces, dtype)


def _npy_file(array: npt.NDArray[Any]) -> npt.NDArray[np.uint8]:
    is_kept = not array.dtype.hasobject and not isinstance(array, np.ma.MaskedArray)
    if not is_kept or np.lib.format.descr_to_dtype(np.lib.format.dtype_to_descr(array.dtype)) != array.dtype:
        raise TypeError(f"a .npy file cannot hold a {type(array).__name__} of {array.dtype}; pass its bytes")
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return np.frombuffer(file.getbuffer(), np.uint8)


def _safetensors_file(tensors: Mapping[str, Any]) -> list[npt.NDArray[np.uint8]]:
    torch = sys.modules.get("torch")
    header, pieces, end = {}, [], 0
    for name, tensor in tensors.items():
        if torch is None or not isinstance(tensor, torch.Tensor):
            what = f"{name!r} is" if name else "this is"
            raise TypeError(
                f"give an array, a tensor, bytes or a dict of PyTorch tensors; {what} {type(tensor)}"
            )
        if not isinstance(name, str) or name == "__metadata__":
            raise ValueError(f"a tensor cannot be named {name!r}")
        type_name = _TYPE_NAMES.get(str(tensor.dtype).removeprefix("torch."))
        if type_name is None or tensor.layout != torch.strided:
            raise TypeError(f"a .safetensors file cannot hold a {tensor.layout} tensor of {tensor.dtype}")
        flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        # A side of 0 or 1 may have any stride.
        pieces.append(flat.as_strided([len(flat)], [1]).view(torch.uint8).numpy())
        start, end = end, end + len(pieces[-1])
        header[name] = {"dtype": type_name, "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    if len(text) + 8 > 32 << 20:
        raise ValueError(f"{len(header)} tensors take more than a header's 32 MiB")
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *pieces]


_Archived = bytes | bytearray | memoryview | str | os.PathLike[str]


@contextlib.contextmanager
def _opened(data: _Archived, limits: Limits | None) -> Iterator[_native.Archive]:
    if not isinstance(data, str | os.PathLike):
        yield _native.Archive(data if isinstance(data, bytes) else memoryview(data).tobytes(), limits)
        return
    try:
        yield _native.Archive(data, limits)
    except (_native.DataError, OSError) as error:
        raise type(error)(f"{os.fspath(data)}: {error}") from None


def tensor_names(data: _Archived, *, limits: Limits | None = None) -> list[str]:
    """The names of an archive's tensors, in order. Nothing is decoded."""
    with _opened(data, limits) as archive:
        return [name for name, *_ in archive.tensors()]


def decompress(
    data: _Archived, name: str | None = None, *, as_bytes: bool = False, limits: Limits | None = None
) -> Any:
    """Verifies and decodes an archive, given as its bytes or its path.

    A `.npy` file gives a NumPy array, a `.safetensors` file a dict of PyTorch tensors on the CPU, and any
    other its bytes. With `name`, only that tensor is read; if there is none, it raises KeyError. With
    `as_bytes`, it gives the original file or the tensor's elements as bytes, whatever they hold.
    """
    with _opened(data, limits) as archive:
        described = {tensor[0]: tensor for tensor in archive.tensors()}
        if name is not None and name not in described:
            raise KeyError(name)
        if as_bytes or archive.source() == "raw":
            return archive.read() if name is None else np.from_dlpack(archive.read_tensor(name)).tobytes()
        if archive.source() == "npy":
            return _array(archive)
        if name is not None:
            return _tensor(archive, *described[name][:3])
        if not archive.is_complete():
            raise _native.DataError(f"the original is no whole .safetensors file; {_HINT}")
        most = limits.max_array_bytes if limits else None
        if most is not None and archive.tensor_bytes() > most:
            raise _native.DataError(f"the tensors take {archive.tensor_bytes()} bytes; the limit is {most}")
        tensors = {name: _tensor(archive, *tensor[:3]) for name, tensor in described.items()}
        return tensors[""] if list(tensors) == [""] else tensors


def _array(archive: _native.Archive) -> Any:
    try:
        for name, type_name, shape, fortran_order in archive.tensors():
            # NumPy would take the file's bytes for pointers.
            if np.dtype(type_name).hasobject:
                raise ValueError("an array of Python objects is not loaded")
            flat = np.from_dlpack(archive.read_tensor(name))
            return np.ndarray(shape, type_name, flat, order="F" if fortran_order else "C")
        return np.load(io.BytesIO(archive.read()), allow_pickle=False)
    except _native.DataError:
        raise
    except (TypeError, ValueError, OverflowError, EOFError) as error:
        raise _native.DataError(f"{error}; {_HINT}") from None


def _tensor(archive: _native.Archive, name: str, type_name: str, shape: list[int]) -> "torch.Tensor":
    import torch

    dtype = getattr(torch, _TORCH_TYPES.get(type_name, ""), None)
    if dtype is None:
        raise _native.DataError(f"tensor {name!r}: PyTorch has no type for {type_name}; {_HINT}")
    flat = torch.from_numpy(np.from_dlpack(archive.read_tensor(name)))
    try:
        return (flat.view(dtype) if len(flat) else torch.empty(0, dtype=dtype)).view(shape)
    except (RuntimeError, TypeError):
        raise _native.DataError(f"tensor {name!r}: {len(flat)} bytes are not {type_name} {shape}") from None
