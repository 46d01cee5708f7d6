"""What `load` makes of files that are damaged, malformed, past the limits or not from `save`."""

import json
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from test_checkpoints import exactly

import l3codec

pytestmark = pytest.mark.filterwarnings("error", "ignore:ComplexHalf")


def test_any_damage_is_refused_or_harmless(path):
    obj = {"step": 7, "weights": torch.randn(40), "counts": np.arange(9)}
    l3codec.save(obj, path)
    data, refused = path.read_bytes(), 0
    for place in range(len(data)):
        with pytest.raises(l3codec.DataError):
            l3codec.load(data[:place])
        try:
            back = l3codec.load(data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :])
        except l3codec.DataError:
            refused += 1
        else:
            assert exactly(back) == exactly(obj)
    assert refused > 0.9 * len(data)
    path.write_bytes(data[:-1])
    with pytest.raises(l3codec.DataError, match=r"step\.l3z: .*truncated"):
        l3codec.load(path)
    with pytest.raises(FileNotFoundError, match=r"other\.l3z"):
        l3codec.load(path.with_name("other.l3z"))


def archive_of(file):
    """Compresses a file as the command would, which looks for tensors in it."""
    return l3codec._native.compress([np.frombuffer(file, np.uint8)], None, None, None, None)[0]


def hand_made(extras):
    """Its only storage is "s", which has the bytes 0 to 15."""
    metadata = {"l3codec": extras if isinstance(extras, str) else json.dumps({"structure": [extras]})}
    return archive_of(safetensors.torch.save({"s": torch.arange(16, dtype=torch.uint8)}, metadata))


def tensor_node(offset=0, dtype="int32", shape=(4,), strides=(1,), flags=(), storage="s"):
    return ["tensor", storage, offset, dtype, shape, strides, flags, []]


def doubling_tuples(levels):
    return [["tuple", []], *(["tuple", [["same", level]] * 2] for level in range(levels))]


MALFORMED = [
    [],
    {"a": 1},
    ["this", []],
    ["os.system", "true"],
    ["torch.load", "file"],
    ["torch.dtype", "onnx"],
    ["torch.dtype", "_dynamo"],
    ["torch.device", 0],
    ["torch.Size", ["a"]],
    ["defaultdict", "print", []],
    ["same", 0],
    ["list", [["list", []], ["same", -1]]],
    ["int", 5],
    ["float", "00"],
    ["str", "ff"],
    ["range", 1, 2, 0],
    ["Path", 1],
    ["dict", [1], []],
    ["dict", [["list", []], 1], []],
    ["dict", [], ["a", 1]],
    ["deque", -1, []],
    ["list", [*doubling_tuples(60), ["set", [["same", 60]]]]],
    ["list", [*doubling_tuples(60), ["dict", [["same", 60], 1], []]]],
    ["scalar", "O", "00" * 8],
    ["scalar", "<f4", "00"],
    ["dtype", "(1,,)f4,i2"],
    ["bytes", "s", -4, 4],
    ["bytes", "s", 0, -1],
    ["bytes", "s", 1, 16],
    ["bytes", "other", 0, 1],
    ["ndarray", "s", 0, "O", [2], [8]],
    ["ndarray", "s", 0, [["a", [["b", "O"]]]], [2], [8]],
    ["ndarray", "s", 0, "T", [1], [16]],
    ["ndarray", "s", 0, "u1", [2], [-1]],
    ["ndarray", "s", 0, "u1", [5], [2**62]],
    ["ndarray", "s", 0, "u1", [2**50], ["x"]],
    ["ndarray", "s", 0, "u1", [2, 2], [1]],
    tensor_node(offset=4),
    tensor_node(offset=1, shape=[1]),
    tensor_node(offset=12, strides=[-1]),
    tensor_node(shape=[-1]),
    tensor_node(shape=[2**70], strides=[0]),
    tensor_node(dtype="Tensor"),
    tensor_node(dtype="qint32"),
    tensor_node(flags=["requires_grad"]),
    tensor_node(flags=["unknown"]),
    tensor_node(storage="other"),
    '{"structure": 1}',
    '{"structure": "x"}',
    '{"structure": [1, 2]}',
    '{"structure": [1], "order": 1}',
    '{"structure": [',
    '{"structure": [' + '["list", [' * 900 + "]]" * 900 + "]}",
    '{"structure": ' + "[" * 100_000,
]


def test_a_malformed_structure_is_refused_and_imports_nothing():
    assert l3codec.load(hand_made(tensor_node(dtype="uint8", offset=3, strides=[4]))).tolist() == [
        3,
        7,
        11,
        15,
    ]
    archives, modules = [hand_made(node) for node in MALFORMED], set(sys.modules)
    for archive in archives:
        with pytest.raises(l3codec.DataError, match="structure|malformed"):
            l3codec.load(archive)
    assert set(sys.modules) == modules


def test_limits_bound_the_storages_their_copies_and_the_structure(path):
    l3codec.save([torch.zeros(1000), np.zeros(500), "x" * 10_000], path)
    assert len(l3codec.load(path, limits=l3codec.Limits(max_array_bytes=8000))) == 3
    for limits in [{"max_array_bytes": 7999}, {"max_array_bytes": 3999}, {"max_metadata_bytes": 10_000}]:
        with pytest.raises(l3codec.DataError, match=r"step\.l3z: .*limit"):
            l3codec.load(path, limits=l3codec.Limits(**limits))
    copies = hand_made(["list", [["bytes", "s", 0, 16]] * 10])
    assert l3codec.load(copies, limits=l3codec.Limits(max_array_bytes=160)) == [bytes(range(16))] * 10
    with pytest.raises(l3codec.DataError, match="limit"):
        l3codec.load(copies, limits=l3codec.Limits(max_array_bytes=159))


def test_other_archives_load_and_a_checkpoint_decompresses(path):
    state = {"a": torch.randn(5), "b": torch.arange(3)}
    for data in [state, state["a"], np.arange(4), np.zeros(2, "f4,i2")]:
        assert exactly(l3codec.load(l3codec.compress(data))) == exactly(data)
    assert list(l3codec.load(hand_made("another program's"))) == ["s"]
    with pytest.raises(l3codec.DataError, match="no tensors"):
        l3codec.load(l3codec.compress(b"abc"))
    l3codec.save({"model": state, "step": 1}, path)
    assert exactly(l3codec.decompress(path)) == exactly({"model": state, "step": 1})
    assert sorted(l3codec.tensor_names(path)) == ["model.a", "model.b"]
    assert exactly(l3codec.decompress(path, "model.a")) == exactly(state["a"])
    assert torch.equal(safetensors.torch.load(l3codec.decompress(path, as_bytes=True))["model.b"], state["b"])
