"""Finds where an update in place may write to the tensors of a base."""

import functools
import itertools
import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ._base import Base, place_of
from ._devices import DeviceBytes, Segment, is_plain
from ._safetensors import TYPE_NAMES
from ._structure import Description


class InPlace:
    """A base whose tensors are to be overwritten."""

    def __init__(self, base: Base) -> None:
        if base.entries is None:
            raise ValueError("in_place needs the base's tensors themselves, and not a file")
        self._entries, self._tensors = base.entries, base.tensors

    def target_for(self, name: str, type_name: str, shape: list[int]) -> Segment | None:
        """Returns the memory to write a stored tensor to, or None if its elements are in another order."""
        entry = self._entries.get(name)
        if entry is None or (type_name, shape) not in (
            entry.stored_as,
            (TYPE_NAMES[entry.dtype], entry.shape),
        ):
            raise ValueError(f"in_place needs {name!r} in the base, as {type_name} of the shape {shape}")
        segment = entry.segment
        if isinstance(segment, DeviceBytes) and not is_plain(segment.tensor):
            return None
        if not isinstance(segment, DeviceBytes) and not segment.flags.writeable:
            raise ValueError(f"in_place cannot write the base's {name!r}, which is read-only")
        if name not in self._tensors and self._covered[name] < segment.nbytes:
            raise ValueError(f"in_place cannot write {name!r}, which has memory outside the base's tensors")
        return segment

    @functools.cached_property
    def _covered(self) -> Counter[str]:
        """For each storage, the length of the prefix that its tensors cover without gaps."""
        covered: Counter[str] = Counter()
        for view in sorted(self._tensors.values(), key=lambda view: view.offset):
            if view.offset <= covered[view.storage] and not view.has_gaps:
                end = view.offset + view.bounds()[1] - view.start
                covered[view.storage] = max(covered[view.storage], end)
        return covered

    def untied_from(self, result: object) -> dict[str, tuple[Any, Any]]:
        """Pairs each tensor that an update in place would pass over with its new value in `result`.

        These are the tensors that the archive ties to another and the base keeps apart, and those whose
        elements have another order in the base's memory, as with `channels_last`.
        """
        pairs = {}
        for new in Description(result, is_strict=False).views:
            own = None if new.is_array else self._tensors.get(new.name)
            if own is None or _layout_of(own.value) == _layout_of(new.value):
                continue
            if (own.value.dtype, own.value.shape) != (new.value.dtype, new.value.shape):
                raise ValueError(
                    f"in_place needs {new.name!r} in the base, as {new.value.dtype} "
                    f"of the shape {list(new.value.shape)}"
                )
            if not own.is_dense:
                raise ValueError(f"in_place cannot write the base's {new.name!r}, which has another layout")
            pairs[new.name] = own.value, new.value
        return pairs

    def note_update(self) -> None:
        """Tells autograd that the tensors have changed, as an operation in place does."""
        if tensors := [view.value for view in self._tensors.values() if not view.value.is_inference()]:
            sys.modules["torch"].autograd.graph.increment_version(tensors)


def _layout_of(tensor: Any) -> tuple[object, ...]:
    """Two tensors for which this is equal always have the same values."""
    if tensor.numel() == 0:
        return tensor.dtype, tensor.shape
    strides = [stride for side, stride in zip(tensor.shape, tensor.stride(), strict=True) if side > 1]
    flags = tensor.is_conj(), tensor.is_neg()
    return tensor.dtype, tensor.shape, tensor.device, tensor.data_ptr(), strides, flags


def check_apart(segments: Mapping[str, Segment]) -> None:
    places = sorted((*place_of(segment), name) for name, segment in segments.items() if segment.nbytes)
    for (device, _, end, name), (other_device, start, _, other) in itertools.pairwise(places):
        if device == other_device and start < end:
            raise ValueError(f"in_place cannot write the base's {name!r} and {other!r}, which overlap")
