"""The bytes of tensors on any device, and the choice of the processor that codes them."""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _native

if TYPE_CHECKING:
    import torch

HostBytes = npt.NDArray[np.uint8]


def is_tensor(value: object) -> bool:
    """Tells whether a value is a PyTorch tensor, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_on_host(device: "torch.device") -> bool:
    return device.type == "cpu"


def cuda_ordinal(device: "torch.device") -> int | None:
    """Returns the number of a device that NVIDIA's driver serves. ROCm's devices have the same type."""
    import torch

    if device.type != "cuda" or torch.version.hip:
        return None
    return torch.cuda.current_device() if device.index is None else device.index


def current_stream(device: "torch.device") -> int:
    import torch

    return int(torch.cuda.current_stream(device).cuda_stream)


def synchronize(device: "torch.device") -> None:
    import torch

    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    else:
        # A copy to the host waits on every kind of device.
        torch.zeros(1, device=device).cpu()


def is_plain(tensor: "torch.Tensor") -> bool:
    """Tells whether a tensor's memory holds its values as they are, and in order."""
    return tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def flat_bytes(tensor: "torch.Tensor") -> "torch.Tensor":
    """Returns a tensor's values in order, as bytes. They share its memory if it is plain."""
    import torch

    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    # A side of 0 or 1 may have any stride.
    return flat.as_strided([len(flat)], [1]).view(torch.uint8)


def _bytes_between(tensor: "torch.Tensor", start: int, end: int) -> "torch.Tensor":
    """Returns some of `flat_bytes`. Of a tensor that is not plain, it copies at most thrice as many."""
    import torch

    if is_plain(tensor) or tensor.dim() == 0:
        return flat_bytes(tensor)[start:end]
    row_bytes = tensor.numel() // len(tensor) * tensor.element_size()
    first = start // row_bytes
    rows = tensor.detach()[first : (end - 1) // row_bytes + 1]
    start, end = start - first * row_bytes, end - first * row_bytes
    if row_bytes <= end - start:
        return flat_bytes(rows)[start:end]
    # The bytes lie within one long row, or two.
    places = zip(rows, (0, row_bytes), strict=False)
    return torch.cat(
        [_bytes_between(row, max(start - at, 0), min(end - at, row_bytes)) for row, at in places]
    )


class DeviceBytes:
    """A tensor's bytes, where the native module cannot take them as a buffer.

    That module copies through `address` if there is one and the GPU `ordinal` does the work. Otherwise it
    calls `read` and `write`, from several threads at once.
    """

    def __init__(self, tensor: "torch.Tensor") -> None:
        self.tensor = tensor
        self.nbytes = tensor.numel() * tensor.element_size()
        self.ordinal = cuda_ordinal(tensor.device)
        # A tensor without memory of its own, such as a DTensor, has the address 0.
        self.address = (tensor.data_ptr() or None) if self.ordinal is not None and is_plain(tensor) else None

    def read(self, offset: int, length: int) -> HostBytes:
        return _bytes_between(self.tensor, offset, offset + length).cpu().numpy()

    def write(self, offset: int, piece: bytes) -> None:
        """Only a plain tensor can be written."""
        import torch

        source = torch.frombuffer(bytearray(piece), dtype=torch.uint8)
        # Only this mode may write the tensors that were made in it.
        with torch.inference_mode():
            flat_bytes(self.tensor)[offset : offset + len(piece)].copy_(source)


Segment = HostBytes | DeviceBytes


@dataclass(slots=True)
class _Memory:
    address: int
    nbytes: int
    owner: object
    is_writable: bool

    @property
    def __array_interface__(self) -> dict[str, object]:
        data = self.address, not self.is_writable
        return {"version": 3, "typestr": "|u1", "shape": (self.nbytes,), "data": data}


def memory_at(address: int, nbytes: int, owner: object, *, is_writable: bool = True) -> HostBytes:
    """Returns some of the memory of `owner`, which the result keeps alive."""
    return np.asarray(_Memory(address, nbytes, owner, is_writable))


def segment_of(tensor: "torch.Tensor") -> Segment:
    if not is_on_host(tensor.device) or not is_plain(tensor):
        return DeviceBytes(tensor)
    address = tensor.data_ptr()
    # After `numpy()`, PyTorch would never let the caller's storage be resized again, as FSDP must.
    return memory_at(address, tensor.nbytes, tensor) if address else flat_bytes(tensor).numpy()


# Each CUDA device that has been asked for has its coder here, or the reason why it has none.
_CODERS: dict[int, _native.Cuda | str] = {}


def _coder_for(device: "torch.device") -> _native.Cuda | str:
    ordinal = cuda_ordinal(device)
    if ordinal is None:
        return f"only CUDA devices share their memory, and this is {device}"
    if ordinal not in _CODERS:
        try:
            _CODERS[ordinal] = _native.Cuda(ordinal)
        except _native.GpuError as error:
            _CODERS[ordinal] = str(error)
    return _CODERS[ordinal]


def codes_on(device: "str | torch.device") -> str:
    """Names the processor that codes the tensors of a device. If that is the CPU, it says why.

    >>> codes_on("cpu")
    'the CPU'
    """
    import torch

    device = torch.device(device)
    if is_on_host(device):
        return "the CPU"
    if device.type == "cuda" and not torch.cuda.is_available():
        return "the CPU, because PyTorch finds no CUDA device"
    coder = _coder_for(device)
    return f"the CPU, because {coder}" if isinstance(coder, str) else str(coder)


def release_gpu_memory() -> None:
    """Frees the GPU memory that calls on CUDA tensors keep for the next call."""
    for coder in list(_CODERS.values()):
        if not isinstance(coder, str):
            coder.release_memory()


def _devices_of(segments: Iterable[Segment]) -> "list[torch.device]":
    devices = (segment.tensor.device for segment in segments if isinstance(segment, DeviceBytes))
    return [device for device in dict.fromkeys(devices) if not is_on_host(device)]


def wait_for(segments: Iterable[Segment]) -> None:
    """Finishes the work that is queued for the segments. The threads that call `read` have other streams."""
    for device in _devices_of(segments):
        synchronize(device)


class Gpu(NamedTuple):
    """The device that does a call's work, with its coder and the handle of its current stream."""

    device: "torch.device"
    native: tuple[_native.Cuda, int]


def choose_gpu(segments: list[Segment], *, warns: bool = True) -> Gpu | None:
    """Returns the first device among the segments, or None if the CPU must do the work.

    It waits for the segments that the device's current stream does not put in order.
    """
    devices = _devices_of(segments)
    coder = _coder_for(devices[0]) if devices else None
    if not isinstance(coder, _native.Cuda):
        if coder and warns:
            warnings.warn(f"l3codec codes these tensors on {codes_on(devices[0])}", stacklevel=4)
        wait_for(segments)
        return None
    placed = (own for own in segments if isinstance(own, DeviceBytes))
    wait_for(own for own in placed if own.address is None or own.tensor.device != devices[0])
    return Gpu(devices[0], (coder, current_stream(devices[0])))
