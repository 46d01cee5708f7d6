"""Decoders that know only the pages on arrays and archives must read what the codec writes."""

import io
import json
import struct
import zlib
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import archive_decoder
import block_decoder
import delta_decoder
import numpy as np
import pytest
import tensor_decoder
import torch
from golden_files import GOLDEN, assert_damage_is_refused, crc, golden, read

import l3codec


@golden("arrays")
def test_golden_arrays(name, expected):
    array = tensor_decoder.decode_array(read(name))
    assert f"{crc(array.data)} {len(array.data)} {array.type}" == expected


@golden("deltas")
def test_golden_deltas(name, expected):
    expected_crc, base = expected.split()
    old = tensor_decoder.decode_array(read(base)).data
    assert crc(delta_decoder.decode(read(name), old).data) == expected_crc
    with pytest.raises(delta_decoder.WrongBase):
        delta_decoder.decode(read(name), old[:-1] + bytes([old[-1] ^ 1]) if old else b"\0")


@golden("blocks")
def test_golden_blocks(name, expected):
    data = block_decoder.decode(read(name))
    assert f"{crc(data)} {len(data)}" == expected


def describe(archive):
    """What expected.txt says about an archive."""
    words = [crc(archive.original), archive.source]
    uses = Counter(name for file in archive.files.values() for name in file.tensors)
    for path, file in archive.files.items():
        for name, tensor in file.tensors.items():
            if archive.members and (not name or uses[name] > 1):
                name = f"{path}:{name}" if name else path
            words.append(f"{name}:{tensor.type}:{tensor.shape}:{crc(tensor.data)}")
    return " ".join(words + [path if path in archive.files else f"{path}/" for path in archive.members])


@golden("archives")
def test_golden_archives(name, expected):
    archive = archive_decoder.decode(read(name))
    assert describe(archive) == expected
    assert archive.complete == ("incomplete" not in name)


@golden("changes")
def test_golden_changes(name, expected):
    base = archive_decoder.decode(read("v2/archives/folder.l3z")).as_base()
    assert describe(archive_decoder.decode(read(name), base)) == expected


@golden("whole-files")
def test_golden_changes_of_whole_files(name, expected):
    expected_crc, base_name = expected.split()
    base = archive_decoder.decode(read(base_name)).as_base()
    assert crc(archive_decoder.decode(read(name), base).original) == expected_crc


def test_the_golden_checkpoint():
    name = "v2/archives/checkpoint.l3z"
    found = archive_decoder.saved_object(archive_decoder.decode(read(name)))
    assert plain(found) == plain(l3codec.load(GOLDEN / name))


@pytest.mark.parametrize(
    ("name", "decode"),
    [
        ("v1/arrays/u8-stored.bin", tensor_decoder.decode_array),
        ("v1/arrays/bf16-sparse.bin", tensor_decoder.decode_array),
        ("v2/blocks/small-rows.bin", block_decoder.decode),
        ("v1/archives/npy.l3z", archive_decoder.decode),
    ],
)
def test_a_flipped_bit_or_a_truncation_is_refused(name, decode):
    assert_damage_is_refused(read(name), decode)


def block_file(payload=b"abc", length=3, sample=1, stream_bits=3, table_bits=10, size=3):
    """A block whose only bytes are in its first stream. By default, that stream is stored."""
    header = struct.pack("<IH3BH", length, 0, sample, stream_bits, table_bits, size)
    body = header + bytes(2 * (2**stream_bits - 1)) + payload
    return body + struct.pack("<I", zlib.crc32(body))


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"length": 0, "size": 0, "payload": b""}, "bad length"),
        ({"length": (120 << 20) + 1, "stream_bits": 13}, "bad length"),
        ({"sample": 0}, "sample"),
        ({"sample": 5}, "sample"),
        ({"stream_bits": 2}, "number of streams"),
        ({"stream_bits": 14}, "number of streams"),
        ({"table_bits": 9}, "tables"),
        ({"table_bits": 24}, "tables"),
        ({"length": 8 * 65532 + 1}, "too many steps"),
        ({"length": 2}, "a stream is too large"),
        ({"payload": b"ab"}, "more or fewer bytes"),
        ({"payload": b"abcd"}, "more or fewer bytes"),
    ],
)
def test_a_bad_block_is_refused(fields, problem):
    with pytest.raises(tensor_decoder.Refused, match=problem):
        block_decoder.decode(block_file(**fields))


def learned_archive(*parts):
    """An archive with the default block. A part is a tensor's name or None, followed by its entries."""
    listed = [
        {"arrays": entries} | ({"name": name, "type": "U8", "shape": [3]} if name else {})
        for name, *entries in parts
    ]
    directory = json.dumps({"source": "raw", "complete": True, "parts": listed}).encode()
    blocks = b"".join(block_file() for part in listed for entry in part["arrays"] if entry[1])
    end = struct.pack("<QI4s", len(directory), zlib.crc32(directory), archive_decoder.MAGIC)
    return archive_decoder.MAGIC + b"\2\0\0\0" + blocks + directory + end


def test_the_arrays_of_a_learned_block():
    def first(data):
        return [len(data), len(block_file()), zlib.crc32(data), "learned"]

    def further(data):
        return [len(data), 0, zlib.crc32(data), "learned"]

    a, bc, whole = first(b"a"), further(b"bc"), first(b"abc")
    for parts in ([(None, a), (None, bc)], [(None, a), ("w",), (None, bc)], [("w", a, bc)], [(None, whole)]):
        assert archive_decoder.decode(learned_archive(*parts)).original == b"abc"
    for parts in (
        [(None, a)],
        [(None, a, whole)],
        [(None, a, bc, bc)],
        [(None, further(b""), whole)],
        [(None, whole, [*further(b"abc"), 0])],
        [("w", a), (None, bc)],
        [(None, a), ("w", bc)],
        [("v", a), ("w", bc)],
    ):
        with pytest.raises(tensor_decoder.Refused):
            archive_decoder.decode(learned_archive(*parts))


@pytest.mark.parametrize("dtype", ["u1", "<f2", "<f4", "<f8"])
def test_fresh_arrays(dtype):
    rng = np.random.default_rng(0)
    weights = rng.binomial(20, 0.5, (3, 2801)) if dtype == "u1" else rng.standard_normal((3, 2801))
    pruned = weights * (rng.random(weights.shape) < 0.2)
    for values in (weights, pruned, weights.astype("f2"), weights.round(), weights.T, weights[:, :2]):
        array, file = values.astype(dtype), io.BytesIO()
        np.save(file, array)
        archive = archive_decoder.decode(l3codec.compress(array))
        assert (archive.source, archive.complete, archive.original) == ("npy", True, file.getvalue())
        tensor = archive.tensors[""]
        assert (np.dtype(tensor.type), tuple(tensor.shape)) == (array.dtype, array.shape)
        assert tensor.data == array.tobytes("F" if tensor.fortran_order else "C")


def test_fresh_bytes():
    doubles = np.random.default_rng(0).standard_normal(3000)
    doubles[:8] = [0, -0.0, np.inf, np.nan, 5e-324, 1e300, 2.0**-127, 2.0**128]
    for data in (b"", doubles.tobytes(), doubles.tobytes() + b"odd"):
        archive = archive_decoder.decode(l3codec.compress(data, dtype="f64"))
        assert (archive.source, archive.tensors, archive.original) == ("raw", {}, data)


@pytest.mark.parametrize("has_rows", [False, True])
def test_fresh_learned_bytes(has_rows):
    rng = np.random.default_rng(0)
    if has_rows:
        data = (rng.integers(0, 60_000, 24) + (rng.random((120, 24)) < 0.2).cumsum(0)).astype("<u2").tobytes()
    else:
        words = ["The", "streams", "share", "a", "naïve", "network,", "and", "count", "16", "nibbles.\n"]
        data = " ".join(rng.choice(words, 800)).encode()
    file = l3codec.compress(data, mode="learned")
    # The encoder may fall back to `rans`, or miss the rows, which would leave their contexts untested.
    _, block, directory = archive_decoder.read_directory(file)
    assert [entry[3] for part in directory["parts"] for entry in part["arrays"]] == ["learned"]
    assert bool(block_decoder.read_block(block).stride) == has_rows
    assert archive_decoder.decode(file).original == data


def raw(tensor):
    return tensor.detach().reshape(-1).clone().view(torch.uint8).numpy().tobytes()


def base_of(tensors):
    found = {name: archive_decoder.Tensor("", [], False, [], raw(own)) for name, own in tensors.items()}
    return archive_decoder.Base(False, {"": archive_decoder.File(b"", found)})


def assert_holds(archive, tensors):
    assert archive.files[""].by_every_name() == {name: raw(tensor) for name, tensor in tensors.items()}


def coders(file):
    """The coders of each tensor's arrays."""
    parts = archive_decoder.read_directory(file)[2]["parts"]
    return {part["name"]: [entry[3] for entry in part["arrays"]] for part in parts if "name" in part}


def two_steps(dtype, length):
    """A state dict before and after a step that changes each tensor in another way."""
    rng = np.random.default_rng(length)
    weights, noise = rng.standard_normal((2, length)) * (20 if dtype == torch.uint8 else 1)
    weights += 128 * (dtype == torch.uint8)
    few = rng.random(length) < 0.01
    old = {
        **dict.fromkeys(["small", "sparse", "outliers", "unchanged", "unrelated"], weights),
        "pruned": weights * (rng.random(length) < 0.5),
        "rounded": weights.astype("f2"),
    }
    new = {
        "small": weights + noise / 50,
        "sparse": weights + few * noise / 5,
        "outliers": np.where(few, weights[::-1], weights + noise / 1000),
        "unchanged": weights,
        "unrelated": rng.permutation(weights),
        "pruned": old["pruned"] + (few | (old["pruned"] != 0)) * abs(noise) / 50,
        "rounded": (weights + noise / 50).astype("f2"),
        "added": abs(noise),
    }
    return [{name: torch.tensor(values).to(dtype) for name, values in step.items()} for step in (old, new)]


@pytest.mark.parametrize("length", [1001, 2 * 8192 + 3])
@pytest.mark.parametrize(
    "dtype", ["uint8", "float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"]
)
def test_fresh_changes(dtype, length):
    old, new = two_steps(getattr(torch, dtype), length)
    file = l3codec.compress(new, base=old)
    # The encoder may fall back to `rans`, which would leave the deltas untested.
    used = coders(file)
    assert (used["small"], used["sparse"], used["unchanged"]) == (["delta"], ["delta"], ["base"])
    archive = archive_decoder.decode(file, base_of(old))
    assert archive.original == l3codec.decompress(file, as_bytes=True, base=old)
    assert_holds(archive, new)


@pytest.mark.parametrize("dtype", [None, "bf16", "f64"])
def test_fresh_changes_of_bytes(dtype):
    old = np.random.default_rng(0).bytes(20_001)
    changed = old[:5000] + b"changed" + old[5007:]
    for new in (old, changed):
        file = l3codec.compress(new, dtype=dtype, base=old)
        assert len(file) < 1000
        base = archive_decoder.Base(False, {"": archive_decoder.File(old, {})})
        archive = archive_decoder.decode(file, base)
        assert archive.original == l3codec.decompress(file, as_bytes=True, base=old) == new


def test_each_array_of_a_part_has_its_own_bytes_of_the_base():
    old = {"w": torch.randn(2**21 + 1001, generator=torch.Generator().manual_seed(0))}
    new = {"w": old["w"].clone()}
    new["w"][-500:] *= 1.001
    file = l3codec.compress(new, base=old)
    assert coders(file) == {"w": ["base", "base", "delta"]}
    assert_holds(archive_decoder.decode(file, base_of(old)), new)


def test_a_counterpart_is_found_under_an_alias():
    path, alias = GOLDEN / "v2/archives/torch.l3z", "model.head.weight"
    base = archive_decoder.decode(path.read_bytes())
    assert base.tensors["model.embedding.weight"].aliases == [alias]
    new = {alias: l3codec.decompress(path, alias)}
    file = l3codec.compress(new, base=path)
    assert coders(file) == {alias: ["base"]}
    assert_holds(archive_decoder.decode(file, base.as_base()), new)


def test_damaged_changes_and_wrong_bases_are_refused():
    old, new = (
        {name: step[name] for name in ("small", "unchanged")} for step in two_steps(torch.bfloat16, 301)
    )
    file = l3codec.compress(new, base=old)
    assert coders(file) == {"small": ["delta"], "unchanged": ["base"]}
    assert_damage_is_refused(file, lambda damaged: archive_decoder.decode(damaged, base_of(old)))
    for name, tensor in old.items():
        others = {key: old[key] for key in old if key != name}
        for wrong in (others, {**others, name: tensor[:-1]}, {**others, name: -tensor}):
            with pytest.raises(delta_decoder.WrongBase):
                archive_decoder.decode(file, base_of(wrong))
    with pytest.raises(delta_decoder.WrongBase):
        archive_decoder.decode(file)


def plain(value):
    """A form of a saved object, or of its description, that `==` compares by types, order and bits."""
    match value:
        case archive_decoder.TorchTensor(dtype, elements, flags, attributes):
            return "tensor", dtype, elements.shape, elements.tobytes(), sorted(flags), plain(attributes)
        case torch.Tensor():
            flags = ["conj"] * value.is_conj() + ["neg"] * value.is_neg()
            flags += ["parameter"] * isinstance(value, torch.nn.Parameter)
            flags += ["requires_grad"] * value.requires_grad
            stored = value.conj() if value.is_conj() else -value if value.is_neg() else value
            dtype = str(value.dtype).removeprefix("torch.")
            return "tensor", dtype, tuple(value.shape), raw(stored), flags, plain(vars(value))
        case torch.dtype() | torch.device() | torch.torch_version.TorchVersion():
            return plain([f"torch.{type(value).__name__}", str(value).removeprefix("torch.")])
        case torch.Size():
            return plain(["torch.Size", list(value)])
        case np.ndarray() | np.generic():
            return type(value), value.dtype, value.shape, value.tobytes()
        case dict():
            extras = [getattr(value, name, None) for name in ("_metadata", "default_factory")]
            return type(value), [plain(item) for item in (*value.items(), *extras)]
        case list() | tuple() | deque():
            return type(value), [plain(item) for item in value], getattr(value, "maxlen", None)
        case float() | complex():
            return plain(np.array(value))[1:]
    return type(value), value


def checkpoint(step):
    weights = torch.randn(40, 30, generator=torch.Generator().manual_seed(0)) + step / 1000
    model = torch.nn.Linear(30, 40)
    model.weight = torch.nn.Parameter(weights)
    model.weight.note = ["tied"]
    grid, shared = np.arange(24, dtype=">i2").reshape(4, 6), [step]
    record = np.dtype([("id", "<u2"), ("point", "<f4", (2,))])
    waves = torch.tensor([1 + 2j, 3 - 4j], dtype=torch.complex128)
    return {
        "model": model.state_dict(),
        "tied": [model.weight, model.weight],
        "views": (weights.T, weights[3:, ::2], weights[2, 5], weights[:1].expand(3, 30), weights[:0]),
        "types": [
            weights[0].to(dtype) for dtype in (torch.bfloat16, torch.float8_e5m2, torch.int64, torch.bool)
        ],
        "waves": [waves, waves.conj(), waves.conj().imag],
        "arrays": [grid, grid.T, grid[::-1, 1::2], np.ones(3, record), np.array("text"), np.empty((0, 2))],
        "numbers": [None, True, step, 2.0, -0.0, 1e300, -(2**70), float("inf"), float("nan"), 1 - 2j],
        "strings": ["é", "\ud83d\ude00", b"", b"bytes", bytearray(b"array"), Path("runs/7")],
        "numpy": [np.float32(1.5), np.dtype("<i2"), record],
        "torch": [torch.float16, torch.device("cuda:1"), torch.__version__, torch.Size([2, 3])],
        "containers": [range(1, 2**70, 3), {1}, frozenset("a"), deque([1], 2), deque(), Counter("aab")],
        (1, "key"): [OrderedDict(b=1, a=2), defaultdict(list, a=[1]), defaultdict(), Namespace(rate=0.1)],
        "shared": [shared, shared],
    }


@pytest.mark.parametrize("with_base", [False, True])
def test_fresh_checkpoints(tmp_path, with_base):
    first, path, saved = tmp_path / "0.l3z", tmp_path / "1.l3z", checkpoint(1)
    l3codec.save(checkpoint(0), first)
    base = first if with_base else None
    l3codec.save(saved, path, base=base)
    file = path.read_bytes()
    assert not with_base or coders(file)["model.weight"] == ["delta"]
    archive = archive_decoder.decode(file, base and archive_decoder.decode(base.read_bytes()).as_base())
    assert archive.original == l3codec.decompress(file, as_bytes=True, base=base)

    found = archive_decoder.saved_object(archive)
    assert plain(found) == plain(saved)
    assert found["shared"][0] is found["shared"][1] and found["tied"][0] is found["tied"][1]
    assert np.shares_memory(found["model"]["weight"].elements, found["views"][1].elements)
    assert np.shares_memory(found["arrays"][0], found["arrays"][2])


@pytest.mark.parametrize(
    "node",
    [
        ["function", "print"],
        ["same", 0],
        ["dtype", "|O"],
        ["bytes", "missing", 0, 1],
        ["bytes", "w", 1, 8],
        ["ndarray", "w", 0, "<f4", [2], [-4]],
        ["tensor", "w", 0, "float32", [2], [2], [], []],
    ],
)
def test_a_bad_node_is_refused(node):
    with pytest.raises(tensor_decoder.Refused):
        archive_decoder.Nodes({"w": bytes(8)}).read(node)
