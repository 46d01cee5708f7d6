"""A decoder for archives and the objects saved in them, written from docs/archive-format.md alone."""

import json
import re
import struct
import zlib
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import block_decoder
import delta_decoder
import numpy as np
from blake3 import blake3
from delta_decoder import require_base
from tensor_decoder import Refused, ceil_div, decode_array, require, unpack

MAGIC = b"\x89L3Z"
SOURCES = ("safetensors", "npy", "npz", "torch", "folder")
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
FACTORIES = {None: None} | {kind.__name__: kind for kind in (dict, list, set, int, float)}

Json = dict[str, Any]


@dataclass
class Tensor:
    type: str
    shape: list[int]
    fortran_order: bool
    aliases: list[str]
    data: bytes


@dataclass
class File:
    data: bytes
    tensors: dict[str, Tensor]

    def by_every_name(self) -> dict[str, bytes]:
        return {key: t.data for name, t in self.tensors.items() for key in (name, *t.aliases)}


@dataclass
class Base:
    folder: bool
    # A base that is no folder has only the empty path.
    files: dict[str, File]


@dataclass
class Archive:
    source: str
    complete: bool
    # This is empty unless the archive holds a folder.
    members: list[str]
    # An archive that holds no folder has only the empty path.
    files: dict[str, File]

    @property
    def original(self) -> bytes:
        return b"".join(file.data for file in self.files.values())

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors of an archive that holds no folder."""
        return self.files[""].tensors

    def as_base(self) -> Base:
        return Base(bool(self.members), self.files)


def read_directory(file: bytes) -> tuple[int, bytes, Json]:
    """The version, the bytes of the arrays, and the directory."""
    magic, version, zeros = unpack("<4sB3s", file)
    require(magic == MAGIC and version in (1, 2) and zeros == bytes(3), "unknown format")
    length, crc, magic = unpack("<QI4s", file[-16:])
    directory_at = len(file) - 16 - length
    require(magic == MAGIC and directory_at >= 8, "cut short")
    require(zlib.crc32(file[directory_at:-16]) == crc, "wrong checksum of the directory")
    return version, file[8:directory_at], json.loads(file[directory_at:-16].decode())


def decode(file: bytes, base: Base | None = None) -> Archive:
    version, coded, directory = read_directory(file)
    members = directory.get("members", []) if version == 2 else []
    arrays, files = Arrays(version, coded), {}
    for path, parts in deal_parts(directory["parts"], members).items():
        original, tensors, taken = bytearray(), {}, set()
        for part in parts:
            names = [part["name"], *part.get("aliases", [])] if "name" in part else []
            counterpart = b""
            if any(entry[3:4] in (["delta"], ["base"]) for entry in part["arrays"]):
                require("base" in directory and "base" in part, "the base is not described")
                require(bool(names) or len(parts) == 1, "a part without a name needs the base")
                counterpart = find_counterpart(base, bool(members), path, names)
                check_counterpart(part, counterpart)
            data = arrays.read_part(part["arrays"], counterpart, bool(names))
            original += data
            if names:
                require(taken.isdisjoint(names), "two tensors share a name")
                taken.update(names)
                order = part.get("fortran_order", False)
                tensors[names[0]] = Tensor(part["type"], part["shape"], order, names[1:], data)
        files[path] = File(bytes(original), tensors)
    arrays.end_block(False)
    require(arrays.at == len(coded), "the arrays do not fill their space")
    source = directory["source"] if directory["source"] in SOURCES else "raw"
    return Archive(source, directory["complete"], [member["path"] for member in members], files)


def deal_parts(parts: list[Json], members: list[Json]) -> dict[str, list[Json]]:
    """The parts of each file, by its path."""
    if not members:
        return {"": parts}
    files, folders, taken = {}, set(), 0
    for member in members:
        path = member["path"]
        require(path not in files, "a file is listed twice")
        if path:
            require(not {"", ".", ".."} & set(path.split("/")), "a path has a forbidden name")
            require(path.rpartition("/")[0] in folders, "a member comes before its folder")
        require(path not in folders, "a folder is listed twice")
        if "parts" in member:
            files[path] = parts[taken : taken + member["parts"]]
            taken += member["parts"]
        else:
            folders.add(path)
    require(taken == len(parts), "the members' parts do not add up")
    return files


def find_counterpart(base: Base | None, folder: bool, path: str, names: list[str]) -> bytes:
    require_base(base is not None, "there is no base")
    if not names and folder == base.folder and path in base.files:
        return base.files[path].data
    for name in names:
        files = [base.files[path]] if folder and base.folder and path in base.files else []
        if name or not folder:
            files += base.files.values()
        for tensors in map(File.by_every_name, files):
            if name in tensors:
                return tensors[name]
    raise delta_decoder.WrongBase("the counterpart is missing")


def check_counterpart(part: Json, counterpart: bytes) -> None:
    hashes, at = blake3(), 0
    for size, _, _, coder, *_ in part["arrays"]:
        if coder in ("delta", "base"):
            require_base(at + size <= len(counterpart), "the counterpart is too short")
            hashes.update(blake3(counterpart[at : at + size]).digest())
        at += size
    require_base(hashes.digest() == bytes.fromhex(part["base"]), "the counterpart has another hash")


class Arrays:
    """Decodes an archive's arrays in order."""

    def __init__(self, version: int, coded: bytes) -> None:
        self.version, self.coded, self.at = version, coded, 0
        self.count = 0
        self.copyable: dict[tuple[str, int], bytes] = {}
        # These are the unread bytes of two learned blocks: the last outside the tensors, and one in a tensor.
        self.blocks: dict[bool, memoryview] = {}

    def end_block(self, is_tensor: bool) -> None:
        require(not self.blocks.pop(is_tensor, None), "a block is longer than its arrays")

    def read_part(self, entries: list[list[Any]], counterpart: bytes, is_tensor: bool) -> bytes:
        part = bytearray()
        for size, coded_size, crc, *coder in entries:
            is_learned = coder == ["learned"]
            require(size <= 64 << 20, "an array is too large")
            require(coded_size <= (128 if is_learned else 64) << 20, "an array's code is too large")
            require(bool(coder) == (self.version == 2), "an entry is of another version")
            coded, base = (
                self.coded[self.at : self.at + coded_size],
                counterpart[len(part) : len(part) + size],
            )
            if coded_size and is_learned:
                self.end_block(is_tensor)
                self.blocks[is_tensor] = memoryview(block_decoder.decode(coded))
            match coder:
                case [name, n] if coded_size == 0 and (name, n) in self.copyable:
                    coder, coded = [name], self.copyable[name, n]
                case ["rans" | "delta" as name]:
                    self.copyable[name, self.count] = coded
            match coder:
                case [] | ["rans"]:
                    data = decode_array(coded).data
                case ["delta"]:
                    data = delta_decoder.decode(coded, base).data
                case ["base"] if coded_size == 0:
                    data = base
                case ["learned"] if is_tensor in self.blocks:
                    block = self.blocks[is_tensor]
                    data, self.blocks[is_tensor] = bytes(block[:size]), block[size:]
                case _:
                    raise Refused("an unknown coder, or one that breaks its rules")
            require((len(data), zlib.crc32(data)) == (size, crc), "an array is not the one listed")
            part += data
            self.at += coded_size
            self.count += 1
        self.end_block(True)
        return bytes(part)


@dataclass
class TorchTensor:
    type: str
    # Each element is given as its bytes, since NumPy lacks some of PyTorch's types.
    elements: np.ndarray
    flags: list[str]
    attributes: dict[str, Any]


def saved_object(archive: Archive) -> Any:
    """What `save` was given. A tensor becomes a `TorchTensor`, and PyTorch's other objects stay nodes."""
    (length,) = unpack("<Q", archive.original)
    header = json.loads(archive.original[8 : 8 + length])
    (node,) = json.loads(header["__metadata__"]["l3codec"])["structure"]
    return Nodes({name: tensor.data for name, tensor in archive.tensors.items()}).read(node)


class Nodes:
    def __init__(self, storages: dict[str, bytes]) -> None:
        self.storages = storages
        self.numbered: list[Any] = []

    def read(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["int", digits]:
                return int(digits, 16)
            case ["float", digits]:
                return struct.unpack("<d", bytes.fromhex(digits))[0]
            case ["complex", digits]:
                return complex(*struct.unpack("<2d", bytes.fromhex(digits)))
            case ["str", digits]:
                return bytes.fromhex(digits).decode(errors="surrogatepass")
            case ["range", start, stop, step]:
                return range(*self.items([start, stop, step]))
            case ["Path", text]:
                return Path(self.read(text))
            case ["scalar", descr, digits]:
                return np.frombuffer(bytes.fromhex(digits), numpy_type(descr))[0]
            case ["dtype", descr]:
                return numpy_type(descr)
            case ["torch.dtype" | "torch.device" | "torch.TorchVersion" | "torch.Size", _]:
                return node
            case ["same", n]:
                require(0 <= n < len(self.numbered), "no object has this number yet")
                return self.numbered[n]
        value = self.read_numbered(node)
        self.numbered.append(value)
        return value

    def read_numbered(self, node: Any) -> Any:
        match node:
            case [kind, items] if kind in SEQUENCES:
                return SEQUENCES[kind](self.items(items))
            case ["deque", maxlen, items]:
                return deque(self.items(items), maxlen)
            case [kind, pairs, attributes] if kind in MAPPINGS:
                mapping = MAPPINGS[kind](self.pairs(pairs))
                for name, value in self.pairs(attributes).items():
                    vars(mapping)[name] = value
                return mapping
            case ["defaultdict", factory, pairs] if factory in FACTORIES:
                return defaultdict(FACTORIES[factory], self.pairs(pairs))
            case ["Namespace", pairs]:
                return Namespace(**self.pairs(pairs))
            case ["bytes" | "bytearray" as kind, storage, offset, length]:
                data = self.view(storage, offset, np.dtype("u1"), [length], [1]).tobytes()
                return data if kind == "bytes" else bytearray(data)
            case ["ndarray", storage, offset, descr, shape, strides]:
                return self.view(storage, offset, numpy_type(descr), shape, strides)
            case ["tensor", storage, offset, type_name, shape, strides, flags, attributes]:
                size = element_size(type_name)
                elements = self.view(
                    storage, offset, np.dtype(f"V{size}"), shape, [size * s for s in strides]
                )
                return TorchTensor(type_name, elements, flags, self.pairs(attributes))
        raise Refused("an unknown kind of node")

    def items(self, nodes: list[Any]) -> list[Any]:
        return [self.read(node) for node in nodes]

    def pairs(self, nodes: list[Any]) -> dict[Any, Any]:
        items = self.items(nodes)
        return dict(zip(items[::2], items[1::2], strict=True))

    def view(
        self, name: str, offset: int, dtype: np.dtype, shape: list[int], strides: list[int]
    ) -> np.ndarray:
        require(name in self.storages, "a storage is missing")
        if 0 in shape:
            return np.empty(shape, dtype)
        reaches = [(side - 1) * stride for side, stride in zip(shape, strides, strict=True)]
        start = offset + sum(min(reach, 0) for reach in reaches)
        end = offset + sum(max(reach, 0) for reach in reaches) + dtype.itemsize
        require(start >= 0 and end <= len(self.storages[name]), "a view reaches outside its storage")
        return np.ndarray(shape, dtype, self.storages[name], offset, strides)


def numpy_type(descr: Any) -> np.dtype:
    dtype = np.lib.format.descr_to_dtype(descr)
    require(not dtype.hasobject, "a type holds Python objects")
    return dtype


def element_size(type_name: str) -> int:
    """The first number in the name of a type of PyTorch counts its bits. Only `bool` has none."""
    bits = re.search(r"\d+", type_name)
    return ceil_div(int(bits[0]), 8) if bits else 1
