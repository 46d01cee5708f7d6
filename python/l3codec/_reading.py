"""Turns an archive back into tensors, on any device or in place."""

import contextlib
import io
import os
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native
from ._base import Base, explaining_chains, host_bytes, place_of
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
from ._files import native_file
from ._in_place import InPlace, check_apart
from ._limits import Limits
from ._safetensors import HINT, PAIRED_TYPE, TORCH_TYPES, TYPE_NAMES, extras_of
from ._structure import Builder, tensor_storages

if TYPE_CHECKING:
    import torch

_NO_TENSORS = "in_place updates PyTorch's tensors, and this call gives none"


class Stored(NamedTuple):
    """A tensor as the archive's directory describes it."""

    name: str
    aliases: list[str]
    type_name: str
    shape: list[int]
    fortran_order: bool
    nbytes: int

    @property
    def is_array(self) -> bool:
        """Whether its type has NumPy's spelling, which starts with a byte order."""
        return not self.type_name[:1].isalpha()


@contextlib.contextmanager
def opened(
    data: Any,
    limits: Limits | None,
    base: Any = None,
    device: Any = None,
    in_place: bool = False,
    backend: str = "auto",
) -> Iterator["Reader"]:
    """Opens an archive that is given as its path, its bytes, or a tensor of its bytes."""
    if in_place and (base is None or device is not None):
        raise ValueError(
            "in_place needs a base, and takes no device: the tensors stay where the base has them"
        )
    with explaining_chains(base):
        if isinstance(data, str | os.PathLike):
            with native_file(data) as path:
                yield Reader(os.fsdecode(path), limits, base, device, in_place, backend)
        elif is_tensor(data):
            if str(data.dtype) != "torch.uint8":
                raise TypeError(f"an archive is a tensor of torch.uint8, not of {data.dtype}")
            yield Reader(
                [segment_of(data)], limits, base, data.device if device is None else device, in_place, backend
            )
        elif isinstance(data, io.IOBase):
            raise TypeError("give an archive's path or its bytes, and not an open file")
        else:
            yield Reader([host_bytes(data)], limits, base, device, in_place, backend)


class Reader:
    def __init__(
        self,
        location: str | list[Segment],
        limits: Limits | None,
        base: Any,
        device: Any,
        in_place: bool,
        backend: str,
    ) -> None:
        own = [] if isinstance(location, str) else location
        wait_for(own)
        is_for_npy = (
            isinstance(base, np.ndarray) and _native.Archive(location, limits, None).source() == "npy"
        )
        # The user's call lies beyond Base, Reader, `opened`, contextlib and the public function.
        self._base = None if base is None else Base(base, limits, is_for_npy=is_for_npy, stacklevel=6)
        self._segments = own + (self._base.segments if self._base else [])
        self.archive = _native.Archive(location, limits, self._base.native if self._base else None, backend)
        self._most_bytes = limits.max_array_bytes if limits else None
        self._in_place = in_place
        self._device = None if device is None else _unless_host(device)

    def all_stored(self) -> list[Stored]:
        return [Stored(*tensor) for tensor in self.archive.tensors()]

    def stored(self, name: str) -> Stored:
        # What is no valid string names no tensor.
        with contextlib.suppress(TypeError, UnicodeError):
            if found := self.archive.tensor(name):
                return Stored(*found)
        raise KeyError(name)

    def names(self, extras: Mapping[str, Any]) -> list[str]:
        names = [name for stored in self.all_stored() for name in (stored.name, *stored.aliases)]
        order: list[str] = extras.get("order", [])
        return order if sorted(order) == sorted(names) else names

    def original(self) -> bytes:
        if self._in_place:
            raise ValueError(_NO_TENSORS)
        wait_for(self._segments)
        return self.archive.read()

    def decode(self, wanted: list[Stored], tensors: set[str], build: Callable[[dict[str, Any]], Any]) -> Any:
        """Returns what `build` makes of each one's bytes: a tensor if `tensors` names it, and else an array.

        It must not look at the values in the tensors, which an update in place writes later.
        """
        total = sum(stored.nbytes for stored in wanted)
        self.archive.check([stored.name for stored in wanted])
        if self._most_bytes is not None and total > self._most_bytes:
            raise _native.DataError(f"the tensors take {total} bytes; the limit is {self._most_bytes}")

        def finish(placed: dict[str, Segment]) -> Any:
            segments = placed | self._to_host([stored for stored in wanted if stored.name not in placed])
            return build(
                {name: _as_tensor(own) if name in tensors else own for name, own in segments.items()}
            )

        movable = [stored for stored in wanted if stored.name in tensors]
        if self._base and self._in_place:
            return self._update(self._base, movable, finish)
        return finish(self._to_device(movable if self._device else []))

    def _to_host(self, wanted: list[Stored]) -> dict[str, Segment]:
        if not wanted:
            return {}
        wait_for(self._segments)
        names = [stored.name for stored in wanted]
        return dict(zip(names, self.archive.read_tensors(names), strict=True))

    def _to_device(self, wanted: list[Stored]) -> dict[str, Segment]:
        if not wanted:
            return {}
        import torch

        targets: dict[str, Segment] = {
            stored.name: DeviceBytes(torch.empty(stored.nbytes, dtype=torch.uint8, device=self._device))
            for stored in wanted
        }
        gpu = choose_gpu([*targets.values(), *self._segments])
        self.archive.read_into(list(targets), list(targets.values()), gpu and gpu.native)
        return targets

    def _update(self, base: Base, wanted: list[Stored], finish: Callable[[dict[str, Segment]], Any]) -> Any:
        """Writes the tensors over those of the base, after all that could fail has been done."""
        if not wanted:
            raise ValueError(_NO_TENSORS)
        import torch

        in_place = InPlace(base)
        places = {own.name: in_place.target_for(own.name, own.type_name, own.shape) for own in wanted}
        targets = {name: place for name, place in places.items() if place is not None}
        # Tied tensors share their memory, and a second update of it would no longer find its base there.
        first_at: dict[tuple[str, int, int], str] = {}
        for name, segment in targets.items():
            first = first_at.setdefault(place_of(segment), name)
            if self.archive.checksums(first) != self.archive.checksums(name):
                raise ValueError(f"the base ties {first!r} to {name!r}, but they differ in the archive")
        written = {name: targets[name] for name in first_at.values()}
        check_apart(written)
        # What is not written in place may need the base too, so it is decoded while that is unchanged.
        result = finish(targets)
        untied = in_place.untied_from(result)
        if clash := written.keys() & untied.keys():
            raise ValueError(f"in_place cannot write the base's {min(clash)!r}, which has another layout")
        check_apart(written | {name: segment_of(own) for name, (own, _) in untied.items()})
        gpu = choose_gpu([*targets.values(), *self._segments])
        self.archive.read_into(list(targets), None, gpu and gpu.native)
        in_place.note_update()
        self.archive.read_into(list(written), list(written.values()), gpu and gpu.native)
        # Only this mode may write to every kind of tensor.
        with torch.inference_mode():
            for own, new in untied.values():
                own.copy_(new)
        return result

    def values(self, wanted: list[Stored], extras: Mapping[str, Any]) -> dict[str, Any]:
        """Decodes each one as the tensor or array that the directory describes, under all of its names."""

        def build(flats: dict[str, Any]) -> dict[str, Any]:
            values: dict[str, Any] = {}
            for own in wanted:
                value = (
                    _array(own, flats[own.name]) if own.is_array else _tensor(own, flats[own.name], extras)
                )
                values |= dict.fromkeys((own.name, *own.aliases), value)
            return values

        values: dict[str, Any] = self.decode(wanted, {own.name for own in wanted if not own.is_array}, build)
        return values

    def one(self, name: str) -> Any:
        stored = self.stored(name)
        # Only pairs of F64 need the header, so damage there spares the other tensors.
        extras = extras_of(self.archive) if stored.type_name == "F64" and stored.shape[-1:] == [2] else {}
        return self.values([stored], extras)[stored.name]

    def npy(self) -> Any:
        if self.archive.tensor(""):
            return self.one("")
        file = io.BytesIO(self.original())
        with _as_data_error():
            return np.load(file, allow_pickle=False)

    def everything(self) -> Any:
        """Returns the object that `save` or `compress` was given, or else a dict of all tensors."""
        source = self.archive.source()
        if not self.archive.is_complete():
            what = (
                f"is no whole .{source} file"
                if source == "safetensors"
                else "has tensors that were not found"
            )
            raise _native.DataError(
                f"the original {what}; {'l3 decompress restores it' if source == 'folder' else HINT}"
            )
        extras, wanted = extras_of(self.archive), self.all_stored()
        if "structure" in extras:
            return self._saved_object(wanted, extras["structure"])
        values = self.values(wanted, extras)
        tensors = {name: values[name] for name in self.names(extras)}
        if "_metadata" in extras:
            state = OrderedDict(tensors)
            vars(state)["_metadata"] = extras["_metadata"]
            return state
        return tensors[""] if list(tensors) == [""] else tensors

    def _saved_object(self, wanted: list[Stored], structure: Any) -> Any:
        if not isinstance(structure, list) or len(structure) != 1:
            raise _native.DataError(f"its structure is not a list of one node; {HINT}")

        def build(flats: dict[str, Any]) -> Any:
            with _as_data_error("its structure cannot be built: "):
                return Builder(flats.__getitem__, self._most_bytes).build(structure[0])

        return self.decode(wanted, tensor_storages(structure[0]), build)


def _unless_host(device: "str | torch.device") -> "torch.device | None":
    import torch

    return None if is_on_host(torch.device(device)) else torch.device(device)


def _as_tensor(segment: Segment) -> "torch.Tensor":
    import torch

    return flat_bytes(segment.tensor) if isinstance(segment, DeviceBytes) else torch.from_numpy(segment)


@contextlib.contextmanager
def _as_data_error(opening: str = "") -> Iterator[None]:
    """Reports what goes wrong with a description that came from a file as that file's fault."""
    try:
        yield
    except _native.DataError:
        raise
    except (
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RuntimeError,
        EOFError,
        # NumPy parses some spellings of a type as Python's literals.
        SyntaxError,
        struct.error,
    ) as error:
        raise _native.DataError(f"{opening}{error}; {HINT}") from None


def _array(stored: Stored, flat: Any) -> Any:
    with _as_data_error():
        # NumPy would take the file's bytes for pointers.
        if np.dtype(stored.type_name).hasobject:
            raise ValueError("an array of Python objects is not loaded")
        return np.ndarray(stored.shape, stored.type_name, flat, order="F" if stored.fortran_order else "C")


def _tensor(stored: Stored, flat: "torch.Tensor", extras: Mapping[str, Any]) -> "torch.Tensor":
    import torch

    name, _, type_name, shape, _, _ = stored
    if type_name == "F64" and name in extras.get("complex", []):
        type_name, shape = TYPE_NAMES[PAIRED_TYPE], shape[:-1]
    dtype = getattr(torch, TORCH_TYPES.get(type_name, ""), None)
    if dtype is None:
        raise _native.DataError(f"tensor {name!r}: PyTorch has no type for {type_name}; {HINT}")
    try:
        return (flat.view(dtype) if len(flat) else torch.empty(0, dtype=dtype, device=flat.device)).view(
            shape
        )
    except (RuntimeError, TypeError):
        raise _native.DataError(f"tensor {name!r}: {len(flat)} bytes are not {type_name} {shape}") from None
