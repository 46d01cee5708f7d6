"""Lays out tensors as a `.safetensors` file without copying them, and reads what such a header adds."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._devices import Segment

if TYPE_CHECKING:
    import torch

# The types of PyTorch and NumPy, and their names in a .safetensors file.
TYPE_NAMES = {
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
TORCH_TYPES = {name: torch_type for torch_type, name in TYPE_NAMES.items()}
# safetensors has no such type, so these tensors are stored as pairs of F64.
PAIRED_TYPE = "complex128"
# Under this key, a header's metadata holds what the format lacks, as JSON. docs/archive-format.md lists it.
_EXTRAS_KEY = "l3codec"
HINT = "decompress with as_bytes=True gives its bytes"


def type_of(tensor: "torch.Tensor") -> str:
    return str(tensor.dtype).removeprefix("torch.")


@dataclass(frozen=True, slots=True)
class Entry:
    """One tensor of a file."""

    segment: Segment
    # This is a key of `TYPE_NAMES`.
    dtype: str
    shape: list[int]

    @property
    def stored_as(self) -> tuple[str, list[int]]:
        """Its type's name and its shape, as the header has them."""
        return (
            ("F64", [*self.shape, 2]) if self.dtype == PAIRED_TYPE else (TYPE_NAMES[self.dtype], self.shape)
        )

    @property
    def element_bytes(self) -> int:
        digits = "".join(filter(str.isdigit, TYPE_NAMES[self.dtype].partition("_")[0]))
        return int(digits or 8) // 8


def widest_first(entries: Mapping[str, Entry]) -> list[str]:
    """Gives the order in which every tensor is aligned, as safetensors allows no padding between them."""
    return sorted(entries, key=lambda name: -entries[name].element_bytes)


def lay_out(entries: Mapping[str, Entry], extras: Mapping[str, Any]) -> list[Segment]:
    """Returns the file's header, and then each tensor's bytes."""
    header: dict[str, Any] = {}
    if extras := {key: value for key, value in extras.items() if value is not None}:
        # Hugging Face's loaders want "format" in any metadata.
        header["__metadata__"] = {"format": "pt", _EXTRAS_KEY: json.dumps(extras)}
    names, end = widest_first(entries), 0
    for name in names:
        type_name, shape = entries[name].stored_as
        start, end = end, end + entries[name].segment.nbytes
        header[name] = {"dtype": type_name, "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header, ensure_ascii=False).encode()
    # The data starts at a multiple of the widest element, after 8 bytes of length and this text.
    text += b" " * (-(8 + len(text)) % 16)
    if len(text) + 8 > 32 << 20:
        raise ValueError(
            f"{len(entries)} tensors and the plain values beside them take more than a header's 32 MiB; "
            "keep long lists of numbers in arrays"
        )
    start_of_file = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
    return [start_of_file, *(entries[name].segment for name in names)]


def extras_of(archive: _native.Archive) -> dict[str, Any]:
    """Returns the extras that `lay_out` was given. They are empty for another program's header."""
    if archive.source() != "safetensors" or not archive.is_complete():
        return {}
    header, value = archive.read_header(), None
    with contextlib.suppress(ValueError, KeyError, TypeError, RecursionError):
        value = json.loads(header[8 : 8 + int.from_bytes(header[:8], "little")])["__metadata__"][_EXTRAS_KEY]
    if not (isinstance(value, str) and value.startswith("{")):
        return {}
    try:
        extras: dict[str, Any] = json.loads(value)
        if unknown := extras.keys() - {"order", "complex", "_metadata", "aliases", "structure"}:
            raise ValueError(f"this version of l3codec does not know the key {min(unknown)!r}")
        return extras | {key: [str(name) for name in extras.get(key, [])] for key in ("order", "complex")}
    except (ValueError, TypeError, RecursionError) as error:
        # The bare storages would pass for the object that was saved.
        raise _native.DataError(f"the metadata {_EXTRAS_KEY!r} is malformed: {error}; {HINT}") from None
