"""Finds the runs of memory that a checkpoint's tensors and arrays share, so that each is stored once."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._devices import Segment, is_on_host, is_plain, memory_at, segment_of
from ._safetensors import TYPE_NAMES, Entry, type_of


@dataclass(eq=False, slots=True)
class View:
    """A tensor or an array within a checkpoint."""

    value: Any
    # This is unique, and joins the keys that lead to the value with dots.
    name: str
    # `find_storages` sets these: the name of its storage, and the byte of it that holds its first element.
    storage: str = ""
    offset: int = 0

    @property
    def is_array(self) -> bool:
        return isinstance(self.value, np.ndarray)

    @property
    def dtype(self) -> str | None:
        """Its type's key in `TYPE_NAMES`, if it has one."""
        name = str(self.value.dtype) if self.is_array else type_of(self.value)
        return name if name in TYPE_NAMES else None

    @property
    def is_contiguous(self) -> bool:
        return bool(self.value.flags.c_contiguous if self.is_array else is_plain(self.value))

    @property
    def start(self) -> int:
        """The place of its first element: an address for an array, and a byte of its storage for a tensor."""
        return int(
            self.value.ctypes.data if self.is_array else self.value.storage_offset() * self.value.itemsize
        )

    def bounds(self) -> tuple[int, int]:
        """The first byte that it touches and the end of the last, counted as `start` is."""
        if self.value.nbytes == 0:
            return self.start, self.start
        if self.is_array:
            return np.lib.array_utils.byte_bounds(self.value)
        return self.start, self.start + _reach(self.value)

    @property
    def has_gaps(self) -> bool:
        """Whether a tensor may skip some of the bytes within its bounds."""
        covered = 1
        for stride, side in sorted(zip(self.value.stride(), self.value.shape, strict=True)):
            if side > 1 and stride > covered:
                return True
            covered += (side - 1) * stride
        return False

    @property
    def is_dense(self) -> bool:
        """Whether a tensor has each byte within its bounds once, and holds its values as they are."""
        start, end = self.bounds()
        return not self.has_gaps and end - start == self.value.nbytes and not self._is_lazy

    @property
    def _is_lazy(self) -> bool:
        return not self.is_array and bool(self.value.is_conj() or self.value.is_neg())

    def owner(self) -> object:
        """What views of the same memory have in common. An empty view shares with none."""
        if self.value.nbytes == 0:
            return self
        if not self.is_array:
            storage = self.value.untyped_storage()
            return self.value.device, storage.data_ptr(), storage.nbytes()
        root = self.value
        while isinstance(root.base, np.ndarray):
            root = root.base
        return id(root)

    def bytes_between(self, start: int, end: int) -> Segment:
        """Returns some bytes of its memory, without a copy."""
        if self.is_array:
            return memory_at(start, end - start, self.value, is_writable=self.value.flags.writeable)
        if end > start and is_on_host(self.value.device):
            return memory_at(self.value.untyped_storage().data_ptr() + start, end - start, self.value)
        import torch

        flat = torch.empty(0, dtype=torch.uint8, device=self.value.device)
        return segment_of(
            flat.set_(self.value.untyped_storage(), start, [end - start], [1]) if end > start else flat
        )

    def entry(self, segment: Segment) -> Entry:
        """Describes its own elements, which `segment` holds in order."""
        if self.dtype is None:
            return Entry(segment, "uint8", [*self.value.shape, self.value.itemsize])
        return Entry(segment, self.dtype, list(self.value.shape))


def _reach(tensor: Any) -> int:
    """Counts the bytes from the first element of a tensor that is not empty to the end of its last."""
    last = sum((side - 1) * stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.itemsize)


def has_memory(tensor: Any) -> bool:
    """Tells whether a tensor's storage holds it. Sharded training frees the storages of live tensors."""
    if tensor.numel() == 0:
        return True
    try:
        storage, end = tensor.untyped_storage(), tensor.storage_offset() * tensor.itemsize + _reach(tensor)
        return bool(storage.data_ptr() and end <= storage.nbytes())
    except RuntimeError:
        return False


def storage_name(name: str) -> str:
    """Names a storage that no view covers exactly, after its first view."""
    return f"{name}#storage"


def find_storages(views: Iterable[View]) -> Iterator[tuple[str, Entry]]:
    """Yields each storage with its name, and tells each view its place.

    A storage reaches from the first byte that any of its views touches to the last.
    """
    groups = defaultdict(list)
    for view in views:
        groups[view.owner()].append(view)
    for group in groups.values():
        starts, ends = zip(*(view.bounds() for view in group), strict=True)
        start, end = min(starts), max(ends)
        if not group[0].is_array:
            # PyTorch counts a view's offset in whole elements.
            start -= start % max(view.value.itemsize for view in group)
        segment = group[0].bytes_between(start, end)
        whole = next(
            (view for view in group if view.is_contiguous and view.value.nbytes == end - start), None
        )
        if whole is not None:
            name, entry = whole.name, whole.entry(segment)
        else:
            largest = max(group, key=lambda view: math.prod(view.value.shape) * view.value.itemsize)
            elements, rest = divmod(end - start, largest.value.itemsize)
            typed = (largest.dtype, [elements]) if largest.dtype and not rest else ("uint8", [end - start])
            name, entry = storage_name(group[0].name), Entry(segment, *typed)
        for view in group:
            view.storage, view.offset = name, view.start - start
        yield name, entry
