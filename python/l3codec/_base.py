"""The earlier checkpoint that changes are stored against, in any form that a caller may give it."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._devices import DeviceBytes, Segment, is_plain, segment_of
from ._limits import Limits
from ._safetensors import TYPE_NAMES, Entry, lay_out
from ._structure import Description


def host_bytes(data: bytes | bytearray | memoryview) -> Segment:
    view = memoryview(data)
    return np.frombuffer(view if view.c_contiguous else view.tobytes(), np.uint8)


class Base:
    """A path, a file's bytes, or an object in memory."""

    def __init__(self, base: Any, limits: Limits | None) -> None:
        # An object has entries by name, and tensors. A path or a file has none.
        self._entries: dict[str, Entry] | None = None
        self._tensors: list[Any] = []
        self.segments: list[Segment] = []
        if isinstance(base, bytes | bytearray | memoryview):
            self.segments = [host_bytes(base)]
        elif not isinstance(base, str | os.PathLike):
            self._entries = self._find_entries(base)
            self.segments = lay_out(self._entries, {})
        self.native = _native.Base(self.segments or base, limits)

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
                self._tensors.append(view.value)
                entries.setdefault(view.name, view.entry(segment_of(view.value)))
            elif view.is_contiguous:
                entries.setdefault(view.name, view.entry(view.bytes_between(*view.bounds())))
        return entries

    def target_for(self, name: str, type_name: str, shape: list[int]) -> Segment:
        """Returns the memory that an update in place writes a stored tensor to."""
        if self._entries is None:
            raise ValueError("in_place needs the base's tensors themselves, and not a file")
        entry = self._entries.get(name)
        if entry is None or (type_name, shape) not in (
            entry.stored_as,
            (TYPE_NAMES[entry.dtype], entry.shape),
        ):
            raise ValueError(f"in_place needs {name!r} in the base, as {type_name} of the shape {shape}")
        segment = entry.segment
        if not (is_plain(segment.tensor) if isinstance(segment, DeviceBytes) else segment.flags.writeable):
            raise ValueError(
                f"in_place cannot write the base's {name!r}, which is read-only or not contiguous"
            )
        return segment

    def note_update(self) -> None:
        """Tells autograd that the tensors have changed, as an operation in place does."""
        if tensors := [tensor for tensor in self._tensors if not tensor.is_inference()]:
            sys.modules["torch"].autograd.graph.increment_version(tensors)
