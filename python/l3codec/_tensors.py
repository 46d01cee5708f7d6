"""Lossless compression of arrays, tensors and bytes."""

import contextlib
import io
import json
import sys
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._files import File, native_file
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
# safetensors has no such type, so these tensors are stored as pairs of F64.
_PAIRED_TYPE = "complex128"
# Under this key, a header's metadata holds what a state dict has and a .safetensors file lacks, as JSON:
# "order" (the names), "complex" (those stored as pairs), and "_metadata" (the modules' versions).
_EXTRAS_KEY = "l3codec"
# The native side copies a piece at a time.
_PIECE_BYTES = 4 << 20
_HINT = "as_bytes=True gives its bytes"


def compress(
    data: "npt.NDArray[Any] | torch.Tensor | Mapping[str, torch.Tensor] | bytes | bytearray | memoryview",
    *,
    dtype: str | None = None,
) -> bytes:
    """Compresses a NumPy array, a PyTorch tensor, a state dict or bytes without loss.

    The result is called an archive. `decompress` turns it back into the same kind of object with the same
    bits, including a state dict's `_metadata`. It is the same format that the command `l3 compress` writes
    for a `.npy`, `.safetensors` or raw file.

    Args:
        data: What to compress. The work runs on the CPU, so a tensor on a GPU is copied first.
        dtype: The type of the numbers in `data`, such as "bf16". Give it only if `data` is bytes.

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
    # A single tensor is stored under the empty name, by which `decompress` recognises it.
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


def _check_tensor(name: Any, tensor: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        what = f"{name!r} is" if name else "this is"
        raise TypeError(f"give an array, a tensor, bytes or a dict of PyTorch tensors; {what} {type(tensor)}")
    if not isinstance(name, str) or name == "__metadata__":
        raise ValueError(f"a tensor cannot be named {name!r}")
    if _type_of(tensor) not in _TYPE_NAMES or tensor.layout != torch.strided:
        raise TypeError(f"a .safetensors file cannot hold a {tensor.layout} tensor of {tensor.dtype}")


def _type_of(tensor: "torch.Tensor") -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _module_metadata(state: Mapping[str, Any]) -> Any:
    """A state dict's `_metadata`, from which `load_state_dict` learns each module's version."""
    metadata = getattr(state, "_metadata", None)
    with contextlib.suppress(TypeError, ValueError):
        if json.loads(json.dumps(metadata, allow_nan=False)) == metadata:
            return metadata
    raise TypeError("the state dict's _metadata holds more than JSON's dicts, lists, strings and numbers")


def _safetensors_file(tensors: Mapping[str, Any]) -> list[npt.NDArray[np.uint8]]:
    for name, tensor in tensors.items():
        _check_tensor(name, tensor)
    # With the widest elements first, every tensor is aligned. safetensors allows no padding between them.
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())
    extras = {
        "order": list(tensors) if names != list(tensors) else None,
        "complex": [name for name in names if _type_of(tensors[name]) == _PAIRED_TYPE] or None,
        "_metadata": _module_metadata(tensors),
    }
    header: dict[str, Any] = {}
    if extras := {key: value for key, value in extras.items() if value is not None}:
        # Hugging Face's loaders want "format" in any metadata.
        header["__metadata__"] = {"format": "pt", _EXTRAS_KEY: json.dumps(extras)}
    pieces, end = [], 0
    for name in names:
        tensor = tensors[name]
        type_name, shape = _TYPE_NAMES[_type_of(tensor)], list(tensor.shape)
        if _type_of(tensor) == _PAIRED_TYPE:
            type_name, shape = "F64", [*shape, 2]
        flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous().view(-1)
        # A side of 0 or 1 may have any stride.
        pieces.append(flat.as_strided([len(flat)], [1]).view(sys.modules["torch"].uint8).numpy())
        start, end = end, end + len(pieces[-1])
        header[name] = {"dtype": type_name, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False).encode()
    # The data starts at a multiple of the widest element, after 8 bytes of length and this text.
    text += b" " * (-(8 + len(text)) % 16)
    if len(text) + 8 > 32 << 20:
        raise ValueError(f"{len(tensors)} tensors take more than a header's 32 MiB")
    return [np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8), *pieces]


def _extras(archive: _native.Archive) -> dict[str, Any]:
    """Returns what `compress` stored under `_EXTRAS_KEY`. This is empty for another program's header."""
    if archive.source() != "safetensors" or not archive.is_complete():
        return {}
    header = archive.read_header()
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        text = header[8 : 8 + int.from_bytes(header[:8], "little")]
        extras = dict(json.loads(json.loads(text)["__metadata__"][_EXTRAS_KEY]))
        for key in ("order", "complex"):
            extras[key] = [str(name) for name in extras.get(key, [])]
        return extras
    return {}


def _names(archive: _native.Archive, extras: Mapping[str, Any]) -> list[str]:
    names = [name for name, *_ in archive.tensors()]
    order: list[str] = extras.get("order", [])
    return order if sorted(order) == sorted(names) else names


@contextlib.contextmanager
def _opened(data: File, limits: Limits | None) -> Iterator[_native.Archive]:
    with native_file(data) as file:
        yield _native.Archive(file, limits)


def tensor_names(data: File, *, limits: Limits | None = None) -> list[str]:
    """Lists the tensors in an archive, given as its bytes or its path, without decoding any."""
    with _opened(data, limits) as archive:
        # If the header is damaged, the names are still known, and only their original order is lost.
        with contextlib.suppress(_native.DataError):
            return _names(archive, _extras(archive))
        return _names(archive, {})


def decompress(
    data: File, name: str | None = None, *, as_bytes: bool = False, limits: Limits | None = None
) -> Any:
    """Restores what `compress` or the command `l3 compress` was given. Damage raises `DataError`.

    Args:
        data: The archive's bytes, or its path.
        name: The only tensor to read. If there is no such tensor, this raises `KeyError`.
        as_bytes: Whether to return the raw bytes of the original file, or of the tensor `name`.
        limits: Bounds on the memory that the archive may ask for.

    Returns:
        A NumPy array for an array or a `.npy` file, a tensor for a tensor, a dict of tensors for a state dict
        or a `.safetensors` file, and bytes for anything else. Tensors are PyTorch's, and lie on the CPU.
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
            # Only pairs of F64 need the header, so damage there spares the other tensors.
            _, type_name, shape, _ = described[name]
            extras = _extras(archive) if type_name == "F64" and shape[-1:] == [2] else {}
            return _tensor(archive, name, type_name, shape, extras)
        if not archive.is_complete():
            raise _native.DataError(f"the original is no whole .safetensors file; {_HINT}")
        most = limits.max_array_bytes if limits else None
        if most is not None and archive.tensor_bytes() > most:
            raise _native.DataError(f"the tensors take {archive.tensor_bytes()} bytes; the limit is {most}")
        extras = _extras(archive)
        tensors = {name: _tensor(archive, *described[name][:3], extras) for name in _names(archive, extras)}
        if "_metadata" in extras:
            state = OrderedDict(tensors)
            vars(state)["_metadata"] = extras["_metadata"]
            return state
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


def _tensor(
    archive: _native.Archive, name: str, type_name: str, shape: list[int], extras: Mapping[str, Any]
) -> "torch.Tensor":
    import torch

    if type_name == "F64" and name in extras.get("complex", []):
        type_name, shape = _TYPE_NAMES[_PAIRED_TYPE], shape[:-1]
    dtype = getattr(torch, _TORCH_TYPES.get(type_name, ""), None)
    if dtype is None:
        raise _native.DataError(f"tensor {name!r}: PyTorch has no type for {type_name}; {_HINT}")
    flat = torch.from_numpy(np.from_dlpack(archive.read_tensor(name)))
    try:
        return (flat.view(dtype) if len(flat) else torch.empty(0, dtype=dtype)).view(shape)
    except (RuntimeError, TypeError):
        raise _native.DataError(f"tensor {name!r}: {len(flat)} bytes are not {type_name} {shape}") from None
