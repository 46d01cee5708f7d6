"""Describes a nested checkpoint in JSON, and builds it again. docs/archive-format.md has the specification.

Only the types that are listed here are ever built, so a file cannot make this import or call anything else.
"""

import argparse
import collections
import json
import math
import pathlib
import struct
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ._devices import is_tensor
from ._safetensors import Entry, type_of
from ._storages import View, find_storages, has_memory, storage_name

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, Any] = {
    "dict": dict,
    "OrderedDict": collections.OrderedDict,
    "Counter": collections.Counter,
}
_FACTORIES: dict[str | None, Any] = {None: None} | {
    kind.__name__: kind for kind in (dict, list, set, int, float)
}
_BYTES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
_ADVICE = "turn it into dicts, lists, tensors and plain values"
_FLAGS = {"parameter", "requires_grad", "conj", "neg"}
# A fixed bound lets a file load however deep the caller's own stack is.
_MOST_LEVELS = 100
_MOST_TUPLES_IN_KEY = 1000


class _Attribute(str):
    """A step of a path that is an attribute's name, and not a key."""


class Description:
    """An object's structure, and the storages of its tensors and arrays."""

    def __init__(self, root: object, *, is_strict: bool = True) -> None:
        """If it is not strict, it passes over what cannot be stored."""
        self.views: list[View] = []
        self._is_strict = is_strict
        self._names = {"__metadata__"}
        self._repeats: collections.Counter[str] = collections.Counter()
        self._view_nodes: list[list[Any]] = []
        # This has each finished container and view by its id, with its number. It keeps them alive.
        self._finished: dict[int, tuple[int, object]] = {}
        self._open: set[int] = set()
        self.structure = self._node(root, ())
        self.storages: dict[str, Entry] = dict(find_storages(self.views))
        for view, node in zip(self.views, self._view_nodes, strict=True):
            node[1:3] = view.storage, view.offset

    def aliases(self) -> dict[str, list[str]]:
        """Gives the further names of each storage that several views hold in the same way."""
        found = collections.defaultdict(list)
        for view in self.views:
            if view.name == view.storage:
                continue
            own = self.storages[view.storage]
            is_whole = view.is_contiguous and view.value.nbytes == own.segment.nbytes
            is_alike = (view.dtype, list(view.value.shape)) == (own.dtype, own.shape)
            if is_whole and is_alike:
                found[view.storage].append(view.name)
        return found

    def _refuse(self, path: tuple[object, ...], what: str, advice: str = _ADVICE) -> None:
        if self._is_strict:
            steps = (f".{step}" if isinstance(step, _Attribute) else f"[{step!r}]" for step in path)
            raise TypeError(f"obj{''.join(steps)} is {what}, which cannot be stored; {advice}")

    def _node(self, value: Any, path: tuple[object, ...]) -> Any:
        if (plain := _plain_node(value)) is not NotImplemented:
            return plain
        if id(value) in self._finished:
            if self._is_strict and is_tensor(value):
                # It needs no node of its own, but a reader or a later base may ask for this name.
                self._view_node("tensor", value, path, [])
            return ["same", self._finished[id(value)][0]]
        if id(value) in self._open:
            return self._refuse(path, "a container that holds itself", "break the cycle")
        if len(path) > _MOST_LEVELS:
            return self._refuse(path, f"nested more than {_MOST_LEVELS} deep", "flatten it")
        self._open.add(id(value))
        views_before = len(self.views)
        node = self._tensor_node(value, path) if is_tensor(value) else self._container_node(value, path)
        self._open.remove(id(value))
        # A base is not built again, and needs every name that leads to a view.
        if self._is_strict or len(self.views) == views_before:
            self._finished[id(value)] = len(self._finished), value
        return node

    def _pairs(self, mapping: Mapping[Any, Any], path: tuple[object, ...]) -> list[Any]:
        if not _are_safe_to_hash(mapping):
            self._refuse(path, f"a dict with a key of more than {_MOST_TUPLES_IN_KEY} tuples")
        nodes = []
        for key, value in mapping.items():
            nodes += [self._node(key, (*path, key)), self._node(value, (*path, key))]
        return nodes

    def _attributes(self, value: object, path: tuple[object, ...]) -> list[Any]:
        nodes = []
        for name, attribute in getattr(value, "__dict__", {}).items():
            nodes += [self._node(name, path), self._node(attribute, (*path, _Attribute(name)))]
        return nodes

    def _container_node(self, value: Any, path: tuple[object, ...]) -> Any:
        kind, name = type(value), type(value).__name__
        if _SEQUENCES.get(name) is kind or kind is collections.deque:
            if kind in (set, frozenset):
                if not _are_safe_to_hash(value):
                    self._refuse(path, f"a set with an item of more than {_MOST_TUPLES_IN_KEY} tuples")
                # Bytes are named by their place, and a set's own order of them differs between processes.
                value = sorted(value, key=lambda item: repr(item) if isinstance(item, bytes | tuple) else "")
            items = [self._node(item, (*path, place)) for place, item in enumerate(value)]
            return [name, value.maxlen, items] if kind is collections.deque else [name, items]
        if _MAPPINGS.get(name) is kind:
            # A state dict has its modules' versions in the attribute `_metadata`.
            return [name, self._pairs(value, path), self._attributes(value, path)]
        if kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
            return [name, getattr(value.default_factory, "__name__", None), self._pairs(value, path)]
        if kind is argparse.Namespace:
            return [name, self._attributes(value, path)]
        if _BYTES.get(name) is kind:
            return self._view_node(name, np.frombuffer(value, np.uint8), path, [len(value)])
        if kind in (np.ndarray, np.memmap):
            if not _is_storable(value.dtype):
                return self._refuse(path, f"an array of {value.dtype}", "give it a plain type")
            return self._view_node(
                "ndarray", value, path, [_type_node(value.dtype), value.shape, value.strides]
            )
        if isinstance(value, Mapping) and not self._is_strict:
            return self._pairs(value, path)
        advice = "save its state_dict()" if hasattr(value, "state_dict") else _ADVICE
        return self._refuse(path, f"a {kind.__module__}.{kind.__qualname__}", advice)

    def _tensor_node(self, tensor: Any, path: tuple[object, ...]) -> Any:
        torch = sys.modules["torch"]
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return self._refuse(
                path, f"a tensor of the class {type(tensor).__qualname__}", "make it a plain tensor"
            )
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            return self._refuse(path, "a sparse, quantized, nested or meta tensor", "make it a plain tensor")
        if not has_memory(tensor):
            return self._refuse(path, "a tensor whose memory is freed or missing", "gather its values first")
        flags = {
            "parameter": type(tensor) is torch.nn.Parameter,
            "requires_grad": tensor.requires_grad,
            "conj": tensor.is_conj(),
            "neg": tensor.is_neg(),
        }
        details = [
            type_of(tensor),
            list(tensor.shape),
            tensor.stride(),
            [flag for flag in flags if flags[flag]],
        ]
        return self._view_node("tensor", tensor, path, [*details, self._attributes(tensor, path)])

    def _view_node(self, kind: str, value: Any, path: tuple[object, ...], details: list[Any]) -> list[Any]:
        steps = (
            str(step) if isinstance(step, str | int | float | tuple) else type(step).__name__ for step in path
        )
        name = wanted = ".".join(steps).encode(errors="backslashreplace").decode()
        while name in self._names or storage_name(name) in self._names:
            self._repeats[wanted] += 1
            name = f"{wanted}#{self._repeats[wanted]}"
        self._names |= {name, storage_name(name)}
        self.views.append(View(value, name))
        # The storage and the offset are known only when all views have been found.
        self._view_nodes.append([kind, None, None, *details])
        return self._view_nodes[-1]


def _are_safe_to_hash(keys: Iterable[object]) -> bool:
    """Python hashes nested tuples with no bound on its stack or its time, and `same` nodes can nest many."""
    for key in keys:
        tuples = [key] if type(key) is tuple else []
        for outer in tuples:
            tuples += (inner for inner in outer if type(inner) is tuple)
            if len(tuples) > _MOST_TUPLES_IN_KEY:
                return False
    return True


def _type_node(dtype: np.dtype[Any]) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


def _is_storable(dtype: np.dtype[Any]) -> bool:
    if dtype.hasobject or dtype.metadata or dtype.itemsize == 0:
        return False
    try:
        return bool(_numpy_type(json.loads(json.dumps(_type_node(dtype)))) == dtype)
    except (TypeError, ValueError):
        # A record's fields may overlap or be out of order, for example.
        return False


def _numpy_type(node: Any) -> np.dtype[Any]:
    # JSON has turned the tuples that describe a record's fields into lists.
    def fields(node: Any) -> Any:
        if isinstance(node, str):
            return node
        return [
            (name if isinstance(name, str) else tuple(name), fields(kind), *map(tuple, shape))
            for name, kind, *shape in node
        ]

    dtype: np.dtype[Any] = np.lib.format.descr_to_dtype(fields(node))
    if dtype.hasobject:
        # NumPy would take the file's bytes for pointers.
        raise ValueError("an array of Python objects is not loaded")
    return dtype


def _plain_node(value: Any) -> Any:
    """Describes a value that holds no other. For any other value it returns `NotImplemented`."""
    kind, torch = type(value), sys.modules.get("torch")
    if value is None or kind is bool or (kind is int and abs(value) < 2**53):
        return value
    if kind is str:
        # JSON would join two surrogates that happen to follow one another.
        has_surrogates = not value.isascii() and any("\ud800" <= letter <= "\udfff" for letter in value)
        return ["str", value.encode(errors="surrogatepass").hex()] if has_surrogates else value
    if kind is int:
        return ["int", hex(value)]
    if kind is float:
        return value if math.isfinite(value) else ["float", struct.pack("<d", value).hex()]
    if kind is complex:
        return ["complex", struct.pack("<2d", value.real, value.imag).hex()]
    if kind is range:
        return ["range", *map(_plain_node, (value.start, value.stop, value.step))]
    if kind is type(pathlib.Path()):
        return ["Path", _plain_node(value.as_posix())]
    if isinstance(value, np.generic) and kind is value.dtype.type:
        # An array gives an empty string a size, and drops the zeros that end a string.
        array = np.asarray(value)
        if _is_storable(array.dtype) and (not isinstance(value, str | bytes) or len(array[()]) == len(value)):
            return ["scalar", _type_node(array.dtype), array.tobytes().hex()]
    if isinstance(value, np.dtype) and _is_storable(value):
        return ["dtype", _type_node(value)]
    if torch and kind in (torch.dtype, torch.device, torch.torch_version.TorchVersion):
        return [f"torch.{kind.__name__}", str(value).removeprefix("torch.")]
    if torch and kind is torch.Size:
        return ["torch.Size", list(value)]
    return NotImplemented


def tensor_storages(node: Any) -> set[str]:
    """Names the storages that hold PyTorch's tensors. The others hold arrays and bytes."""
    found, waiting = set(), [node]
    while waiting:
        match waiting.pop():
            case ["tensor", str(storage), _, _, _, _, _, list(attributes)]:
                found.add(storage)
                waiting += attributes
            case [_, *fields]:
                # A list of nodes is no node itself, even if it starts with the string "tensor".
                waiting += (item for field in fields if isinstance(field, list) for item in field)
    return found


class Builder:
    """Builds an object from its structure. A malformed one raises whatever its first fault leads to."""

    def __init__(self, storage: Callable[[str], Any], most_bytes: int | None) -> None:
        """`storage` gives a storage's bytes by its name: as a tensor for PyTorch's, and else as an array.

        `most_bytes` bounds the total size of the `bytes` and `bytearray` objects, which are copies.
        """
        self._storage, self._most_bytes = storage, most_bytes
        self._copied_bytes = 0
        self._finished: list[object] = []

    def build(self, node: Any) -> Any:
        if not isinstance(node, list):
            if isinstance(node, dict):
                raise ValueError("a node is an object")
            return node
        if (plain := self._plain(node)) is not NotImplemented:
            return plain
        self._finished.append(self._container(node))
        return self._finished[-1]

    def _plain(self, node: list[Any]) -> Any:
        match node:
            case ["same", int(number)] if number >= 0:
                return self._finished[number]
            case ["str", digits]:
                return bytes.fromhex(digits).decode(errors="surrogatepass")
            case ["int", digits]:
                return int(digits, 16)
            case ["float", digits]:
                return struct.unpack("<d", bytes.fromhex(digits))[0]
            case ["complex", digits]:
                return complex(*struct.unpack("<2d", bytes.fromhex(digits)))
            case ["range", *bounds]:
                return range(*map(self.build, bounds))
            case ["Path", text]:
                return pathlib.Path(self.build(text))
            case ["scalar", dtype, digits]:
                return np.frombuffer(bytearray.fromhex(digits), _numpy_type(dtype)).reshape(())[()]
            case ["dtype", dtype]:
                return _numpy_type(dtype)
            case ["torch.dtype", str(name)]:
                return _torch_type(name)
            case ["torch.device", str(name)]:
                return _torch().device(name)
            case ["torch.Size", list(sides)]:
                return _torch().Size(sides)
            case ["torch.TorchVersion", str(text)]:
                return _torch().torch_version.TorchVersion(text)
        return NotImplemented

    def _keys(self, keys: list[Any]) -> list[Any]:
        if not _are_safe_to_hash(keys):
            raise ValueError(f"a key has more than {_MOST_TUPLES_IN_KEY} tuples")
        return keys

    def _pairs(self, nodes: list[Any]) -> dict[Any, Any]:
        values = [self.build(node) for node in nodes]
        return dict(zip(self._keys(values[::2]), values[1::2], strict=True))

    def _with_attributes(self, value: Any, nodes: list[Any]) -> Any:
        if nodes:
            vars(value).update(self._pairs(nodes))
        return value

    def _container(self, node: list[Any]) -> Any:
        match node:
            case [str(kind), list(items)] if kind in _SEQUENCES:
                values = [self.build(item) for item in items]
                return _SEQUENCES[kind](self._keys(values) if kind in ("set", "frozenset") else values)
            case ["deque", longest, list(items)]:
                return collections.deque([self.build(item) for item in items], longest)
            case [str(kind), list(pairs), list(attributes)] if kind in _MAPPINGS:
                return self._with_attributes(_MAPPINGS[kind](self._pairs(pairs)), attributes)
            case ["defaultdict", factory, list(pairs)]:
                return collections.defaultdict(_FACTORIES[factory], self._pairs(pairs))
            case ["Namespace", list(pairs)]:
                return self._with_attributes(argparse.Namespace(), pairs)
            case [str(kind), storage, int(offset), int(length)] if kind in _BYTES:
                view = _array(self._storage(storage), offset, np.dtype(np.uint8), [length], [1])
                self._copied_bytes += length
                if self._most_bytes is not None and self._copied_bytes > self._most_bytes:
                    raise ValueError(f"its bytes take more than the limit of {self._most_bytes}")
                return _BYTES[kind](view.data)
            case ["ndarray", storage, int(offset), dtype, list(shape), list(strides)]:
                return _array(self._storage(storage), offset, _numpy_type(dtype), shape, strides)
            case [
                "tensor",
                storage,
                int(offset),
                dtype,
                list(shape),
                list(strides),
                list(flags),
                list(attributes),
            ] if _FLAGS.issuperset(flags):
                tensor = _tensor(self._storage(storage), offset, _torch_type(dtype), shape, strides, flags)
                return self._with_attributes(tensor, attributes)
        raise ValueError(f"a node of the kind {str(node[:1])[:50]} is malformed, or unknown to this version")


def _check_within(
    flat: Any, offset: int, size: int, shape: list[int], strides: list[int], stride_bytes: int
) -> None:
    """Python's integers cannot overflow here, as those of NumPy and PyTorch could."""
    if any(type(number) is not int for number in (offset, *shape, *strides)):
        raise ValueError("a view's offset, shape and strides must be integers")
    reaches = [(side - 1) * stride * stride_bytes for side, stride in zip(shape, strides, strict=True)]
    first, last = (offset + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
    if min(shape, default=1) < 0 or (0 not in shape and (first < 0 or last + size > len(flat))):
        raise ValueError("a view lies outside its storage")


def _array(flat: Any, offset: int, dtype: np.dtype[Any], shape: list[int], strides: list[int]) -> Any:
    _check_within(flat, offset, dtype.itemsize, shape, strides, 1)
    return np.empty(shape, dtype) if 0 in shape else np.ndarray(shape, dtype, flat, offset, strides)


def _torch() -> Any:
    """Only a file that holds some of PyTorch's objects needs it."""
    import torch

    return torch


def _torch_type(name: str) -> Any:
    torch = _torch()
    # `getattr` could import one of PyTorch's lazy modules.
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise ValueError(f"this PyTorch has no type {name!r}")
    return dtype


def _tensor(
    flat: Any, offset: int, dtype: Any, shape: list[int], strides: list[int], flags: list[str]
) -> Any:
    torch = _torch()
    _check_within(flat, offset, dtype.itemsize, shape, strides, dtype.itemsize)
    first, misplaced = divmod(flat.storage_offset() + offset, dtype.itemsize)
    if misplaced or str(dtype).startswith(("torch.qint", "torch.quint")):
        raise ValueError("a view is not aligned, or is quantized")
    if 0 in shape:
        tensor = torch.empty_strided(shape, strides, dtype=dtype, device=flat.device)
    else:
        tensor = torch.empty(0, dtype=dtype, device=flat.device)
        tensor.set_(flat.untyped_storage(), first, shape, strides)
    tensor = tensor.conj() if "conj" in flags else tensor
    tensor = tensor._neg_view() if "neg" in flags else tensor
    if "parameter" in flags:
        return torch.nn.Parameter(tensor, "requires_grad" in flags)
    return tensor.requires_grad_("requires_grad" in flags)
