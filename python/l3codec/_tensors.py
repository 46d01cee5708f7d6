"""Lossless compression of arrays, tensors and bytes."""

import contextlib
import json
import sys
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from . import _native
from ._base import Base, explaining_chains, host_bytes, npy_file
from ._devices import (
    DeviceBytes,
    Segment,
    choose_gpu,
    flat_bytes,
    is_on_host,
    is_tensor,
    segment_of,
    wait_for,
)
from ._files import File
from ._limits import Limits
from ._reading import opened
from ._safetensors import PAIRED_TYPE, TYPE_NAMES, Entry, extras_of, lay_out, type_of, widest_first

if TYPE_CHECKING:
    import numpy.typing as npt
    import torch

    _Data = npt.NDArray[Any] | torch.Tensor | Mapping[str, torch.Tensor] | bytes | bytearray | memoryview

Mode = Literal["rans", "learned"]
Backend = Literal["auto", "cpu", "gpu"]


@overload
def compress(
    data: "_Data",
    *,
    dtype: str | None = None,
    base: Any = None,
    mode: Mode = "rans",
    backend: Backend = "auto",
    device: None = None,
) -> bytes: ...
@overload
def compress(
    data: "_Data",
    *,
    dtype: str | None = None,
    base: Any = None,
    mode: Mode = "rans",
    backend: Backend = "auto",
    device: "str | torch.device",
) -> "torch.Tensor": ...
def compress(
    data: "_Data",
    *,
    dtype: str | None = None,
    base: Any = None,
    mode: Mode = "rans",
    backend: Backend = "auto",
    device: "str | torch.device | None" = None,
) -> "bytes | torch.Tensor":
    """Compresses a NumPy array, a PyTorch tensor, a state dict or bytes without loss.

    The result is called an archive. `decompress` turns it back into the same kind of object with the same
    bits, including a state dict's `_metadata`. It is the same format that the command `l3 compress` writes
    for a `.npy`, `.safetensors` or raw file. For nested objects and tied weights, use `save`.

    Args:
        data: What to compress. CUDA tensors are coded on their GPU, to the same bytes as on the CPU.
        dtype: The type of the numbers in `data`, such as "bf16". Give it only if `data` is bytes.
        base: An earlier version of `data`, or the path or the bytes of one. Only the changes are stored.
            What shares its memory with `data` is left out of the base, as `save` describes.
        mode: How to code the bytes that are not floats. "learned" makes text and tables smaller than
            `xz -9` does. On one core, it takes about a second for each megabyte, both ways.
        backend: Where learned mode runs. "auto" takes a GPU for 1 MiB or more, if there is one. "gpu"
            raises `GpuError` if there is none. Every backend writes the same bytes.
        device: Where to put the archive, as a tensor of `uint8`. By default it is returned as bytes.

    >>> weights = np.linspace(-1, 1, 10_000, dtype=np.float16)
    >>> archive = compress(weights)
    >>> len(archive) < weights.nbytes, decompress(archive).tobytes() == weights.tobytes()
    (True, True)
    """
    file: list[Segment]
    new: dict[str, Segment]
    if isinstance(data, bytes | bytearray | memoryview):
        file, dtype = [host_bytes(data)], dtype or "u8"
        new = {"": file[0]}
    elif dtype is not None:
        raise ValueError("dtype is only for bytes; an array or a tensor has its own")
    elif isinstance(data, np.ndarray):
        file, new = [npy_file(data)], {"": data}
    elif isinstance(data, Mapping) and "" in data:
        raise ValueError("a tensor's name cannot be empty")
    else:
        # A single tensor is stored under the empty name, by which `decompress` recognises it.
        tensors = data if isinstance(data, Mapping) else {"": data}
        file = _safetensors_file(tensors)
        new = {} if base is None else {name: segment_of(tensor) for name, tensor in tensors.items()}
    own_base = None if base is None else Base(base, None, is_for_npy=isinstance(data, np.ndarray), new=new)
    # Bytes go to the host anyway, so coding them there is no surprise.
    archive: bytes | torch.Tensor = write(
        file, dtype, own_base, mode=mode, backend=backend, device=device, warns=device is not None
    )
    return archive


def write(
    file: list[Segment],
    dtype: str | None,
    base: Base | None,
    *,
    mode: Mode,
    backend: Backend = "auto",
    path: str | None = None,
    device: Any = None,
    warns: bool = True,
) -> Any:
    """Compresses a file that lies in memory, to `path` or to `device`. Given neither, it returns bytes."""
    if mode not in ("rans", "learned"):
        raise ValueError(f"the mode is 'rans' or 'learned', not {mode!r}")
    if mode != "learned" and backend != "auto":
        raise ValueError('backend is for the mode "learned"')
    segments = file + (base.segments if base else [])
    gpu = None
    # Only tensors come as several segments, and a GPU takes nothing else. Learned mode reads from the host.
    if len(file) > 1 and mode == "rans":
        gpu = choose_gpu(segments, warns=warns)
    else:
        wait_for(segments)
    pieces = None if device is None else Pieces(device)
    output = pieces.allocate if pieces and gpu and pieces.device == gpu.device else path
    with explaining_chains(base):
        archive, notes = _native.compress(
            file,
            dtype,
            base.native if base else None,
            output,
            gpu and gpu.native,
            backend if mode == "learned" else None,
        )
    if base and base.shared:
        warnings.warn(
            f"the base shares its memory with the new data, in {len(base.shared)} of its tensors such as "
            f"{base.shared[0]!r}, so those are stored whole; give a path, or a copy made by copy.deepcopy",
            stacklevel=3,
        )
    # The other notes are about the file's header, which the caller never sees.
    elif notes and notes[-1].endswith("is not used"):
        warnings.warn(notes[-1], stacklevel=3)
    for note in (note for note in notes if note.startswith("learned mode")):
        warnings.warn(note, stacklevel=3)
    return pieces.joined(archive) if pieces else archive


class Pieces:
    """An archive that is being written to a device."""

    def __init__(self, device: "str | torch.device") -> None:
        import torch

        # This has the device's number, even if the caller gave none.
        self.device = torch.empty(0, device=device).device
        self._pieces: list[torch.Tensor] = []
        self._stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None

    def allocate(self, nbytes: int) -> list[DeviceBytes]:
        import torch

        # Another thread calls this. PyTorch may hand out memory that is still in use on that thread's stream.
        # Without the device, leaving the stream would open a context on that thread's device 0.
        with torch.cuda.device(-1 if self._stream is None else self.device), torch.cuda.stream(self._stream):
            self._pieces.append(torch.empty(nbytes, dtype=torch.uint8, device=self.device))
        return [DeviceBytes(self._pieces[-1])]

    def joined(self, archive: bytes | None) -> "torch.Tensor":
        """Returns the whole archive. If the CPU wrote it, it is given here instead."""
        import torch

        if archive is not None:
            return torch.frombuffer(bytearray(archive), dtype=torch.uint8).to(self.device)
        if len(self._pieces) == 1:
            return self._pieces[0]
        sizes = [len(piece) for piece in self._pieces]
        whole = torch.empty(sum(sizes), dtype=torch.uint8, device=self.device)
        # Each of these is one plain copy, where `torch.cat` would run a kernel on single bytes.
        for place, piece in zip(torch.split(whole, sizes), self._pieces, strict=True):
            place.copy_(piece)
        return whole


def _check_tensor(name: Any, tensor: Any) -> None:
    if not is_tensor(tensor):
        what = f"{name!r} is" if name else "this is"
        raise TypeError(
            f"give an array, a tensor, bytes or a dict of PyTorch tensors; {what} {type(tensor)}. "
            "`save` takes nested objects"
        )
    if not isinstance(name, str) or name == "__metadata__":
        raise ValueError(f"a tensor cannot be named {name!r}")
    if type_of(tensor) not in TYPE_NAMES or tensor.layout != sys.modules["torch"].strided:
        raise TypeError(f"a .safetensors file cannot hold a {tensor.layout} tensor of {tensor.dtype}")


def _module_metadata(state: Mapping[str, Any]) -> Any:
    """A state dict's `_metadata`, from which `load_state_dict` learns each module's version."""
    metadata = getattr(state, "_metadata", None)
    with contextlib.suppress(TypeError, ValueError):
        if json.loads(json.dumps(metadata, allow_nan=False)) == metadata:
            return metadata
    raise TypeError("the state dict's _metadata holds more than JSON's dicts, lists, strings and numbers")


def _safetensors_file(tensors: Mapping[str, Any]) -> list[Segment]:
    entries = {}
    for name, tensor in tensors.items():
        _check_tensor(name, tensor)
        # A copy on a GPU is quick, and lets that GPU reach the elements.
        segment = segment_of(tensor if is_on_host(tensor.device) else flat_bytes(tensor))
        entries[name] = Entry(segment, type_of(tensor), list(tensor.shape))
    names = widest_first(entries)
    extras = {
        "order": list(tensors) if names != list(tensors) else None,
        "complex": [name for name in names if entries[name].dtype == PAIRED_TYPE] or None,
        "_metadata": _module_metadata(tensors),
    }
    return lay_out(entries, extras)


def tensor_names(data: "File | torch.Tensor", *, limits: Limits | None = None) -> list[str]:
    """Lists the tensors in an archive, given as its bytes or its path, without decoding any."""
    with opened(data, limits) as reader:
        # If the header is damaged, the names are still known, and only their original order is lost.
        with contextlib.suppress(_native.DataError):
            return reader.names(extras_of(reader.archive))
        return reader.names({})


def decompress(
    data: "File | torch.Tensor",
    name: str | None = None,
    *,
    as_bytes: bool = False,
    limits: Limits | None = None,
    base: Any = None,
    device: "str | torch.device | None" = None,
    in_place: bool = False,
    backend: Backend = "auto",
) -> Any:
    """Restores what `compress` or the command `l3 compress` was given. Damage raises `DataError`.

    Args:
        data: The archive's bytes, its path, or a tensor of its bytes.
        name: The only tensor to read. If there is no such tensor, this raises `KeyError`.
        as_bytes: Whether to return the raw bytes of the original file, or of the tensor `name`.
        limits: Bounds on the memory that the archive may ask for.
        base: What the archive was compressed against. A missing or wrong one raises `DataError`.
        device: Where PyTorch's tensors go. By default that is the CPU, or the device of a tensor `data`.
        in_place: Whether to write the tensors over those of `base`, as `load` describes.
        backend: Where the bytes that learned mode has coded are decoded, as for `compress`.

    Returns:
        A NumPy array for an array or a `.npy` file, a tensor for a tensor, a dict of tensors for a state
        dict, a `.safetensors` file or a folder, and bytes for any other file.
    """
    with opened(data, limits, base, device, in_place, backend) as reader:
        source = reader.archive.source()
        stored = None if name is None else reader.stored(name)
        if not as_bytes and name is not None:
            return reader.one(name)
        if not as_bytes and source in ("safetensors", "folder"):
            return reader.everything()
        if stored is not None:
            return reader.decode([stored], set(), lambda flats: flats[stored.name].tobytes())
        if source == "folder":
            raise ValueError("it holds a folder, which has no bytes of its own; l3 decompress restores it")
        return reader.npy() if source == "npy" and not as_bytes else reader.original()
