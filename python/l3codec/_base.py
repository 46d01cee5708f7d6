"""The earlier checkpoint that changes are stored against, in any form that a caller may give it."""

import contextlib
import io
import os
import warnings
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _native
from ._devices import DeviceBytes, HostBytes, Segment, segment_of
from ._limits import Limits
from ._safetensors import Entry, lay_out
from ._storages import View
from ._structure import Description


def host_bytes(data: bytes | bytearray | memoryview) -> HostBytes:
    view = memoryview(data)
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


def npy_file(array: npt.NDArray[Any]) -> HostBytes:
    is_kept = not array.dtype.hasobject and not isinstance(array, np.ma.MaskedArray)
    if not is_kept or np.lib.format.descr_to_dtype(np.lib.format.dtype_to_descr(array.dtype)) != array.dtype:
        raise TypeError(f"a .npy file cannot hold a {type(array).__name__} of {array.dtype}; pass its bytes")
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return np.frombuffer(file.getbuffer(), np.uint8)


def place_of(segment: Segment) -> tuple[str, int, int]:
    """Gives a segment's device, and the addresses at which it starts and ends."""
    if isinstance(segment, DeviceBytes):
        device, start = str(segment.tensor.device), segment.tensor.data_ptr()
    else:
        device, start = "cpu", segment.ctypes.data
    return device, start, start + segment.nbytes


@contextlib.contextmanager
def explaining_chains(base: object) -> Iterator[None]:
    """If a base is asked for although one was given, that one is itself an archive of changes."""
    try:
        yield
    except _native.DataError as error:
        if base is None or "which was not given" not in str(error):
            raise
        raise _native.DataError(
            f"{error}. Load each step of a chain in turn, and give the result as the next one's base: "
            "base=load(step2, base=step1)"
        ) from None


class Base:
    """A path, a file's bytes, or an object in memory."""

    def __init__(
        self,
        base: Any,
        limits: Limits | None,
        *,
        is_for_npy: bool = False,
        new: Mapping[str, Segment] | None = None,
        stacklevel: int = 3,
    ) -> None:
        """`new` has the memory that is about to be compressed, by name.

        A warning names the line that is `stacklevel` frames up, as in `warnings.warn`.
        """
        self._new = new or {}
        # These were left out, because the base has the very memory that `new` has.
        self.shared: list[str] = []
        # An object has entries and tensors by name. A path or a file has none.
        self.entries: dict[str, Entry] | None = None
        self.tensors: dict[str, View] = {}
        self._path: str | None = None
        self.segments: list[Segment] = []
        if isinstance(base, str | os.PathLike):
            self._path = os.fsdecode(base)
        elif isinstance(base, bytes | bytearray | memoryview):
            self.segments = [host_bytes(b"" if self._leaves_out("", host_bytes(base)) else base)]
        elif isinstance(base, np.ndarray) and is_for_npy:
            # Its elements must have the order that they have in a .npy file, and a record's need the header.
            self.segments = [host_bytes(b"") if self._leaves_out("", base) else npy_file(base)]
        else:
            entries = self._find_entries(base).items()
            self.entries = {name: own for name, own in entries if not self._leaves_out(name, own.segment)}
            self.segments = lay_out(self.entries, {})
        self.native = _native.Base(self.segments if self._path is None else self._path, limits)
        if note := self.native.note():
            warnings.warn(note, stacklevel=stacklevel)

    def _leaves_out(self, name: str, segment: Segment) -> bool:
        """Skips a base tensor that shares memory with the new one, since the next step would overwrite it."""
        new = self._new.get(name)
        if new is None or new.nbytes == 0 or place_of(new)[:2] != place_of(segment)[:2]:
            return False
        if isinstance(new, np.ndarray) and not new.flags.writeable:
            return False
        self.shared.append(name)
        return True

    def _find_entries(self, base: object) -> dict[str, Entry]:
        """Lists the storages as `save` does, and also each tensor alone as `compress` does."""
        description = Description(base, is_strict=False)
        if not description.views and not isinstance(base, Mapping):
            raise TypeError(
                f"the base, a {type(base).__qualname__}, holds no tensors; give a path or a state dict"
            )
        entries = description.storages
        for view in description.views:
            if not view.is_array:
                self.tensors[view.name] = view
            if view.name in entries:
                continue
            if not view.is_array:
                entries[view.name] = view.entry(segment_of(view.value))
            elif view.is_contiguous:
                entries[view.name] = view.entry(view.bytes_between(*view.bounds()))
        return entries

    def check_output(self, path: str) -> None:
        """Fails if writing the path would replace a file of the base, without which the result is useless."""
        if os.path.isfile(path) and self._comes_from(path):
            raise OSError(
                "it is the base or a file of it, which loading will need; name another output, "
                "or delete it first"
            )

    def _comes_from(self, path: str) -> bool:
        if self._path is not None:
            return _is_within(path, self._path)
        if self.entries is not None:
            return _equals_archive(self.entries, path)
        return _equals_file(self.segments[0], path)


def _is_within(path: str, root: str) -> bool:
    """Tells whether a file is `root` or one of its members, through any links."""
    walk = os.walk(root, followlinks=True)
    members = (os.path.join(folder, name) for folder, _, names in walk for name in names)
    return os.path.realpath(path) in map(os.path.realpath, (root, *members))


def _equals_archive(entries: Mapping[str, Entry], path: str) -> bool:
    """Tells whether the tensors seem to come from this archive, by the first array of each."""
    found = False
    with contextlib.suppress(_native.DataError, OSError):
        archive = _native.Archive(path, None, None)
        for name in [name for name, *_ in archive.tensors() if name in entries]:
            own = entries[name].segment
            for length, checksum in archive.checksums(name)[:1]:
                if length > own.nbytes or zlib.crc32(_first_bytes(own, length)) != checksum:
                    return False
                found = True
    return found


def _equals_file(segment: Segment, path: str) -> bool:
    """Tells whether the bytes seem to be this file's, by their number and their start."""
    if segment.nbytes != os.path.getsize(path):
        return False
    with open(path, "rb") as file:
        start = file.read(1 << 20)
    return start == _first_bytes(segment, len(start))


def _first_bytes(segment: Segment, length: int) -> memoryview:
    return (segment.read(0, length) if isinstance(segment, DeviceBytes) else segment[:length]).data
