import io
import json

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

import l3codec
from l3codec._safetensors import TYPE_NAMES


def bits(tensor):
    return bytes(
        tensor.detach().resolve_conj().clone(memory_format=torch.contiguous_format).untyped_storage()
    )


def assert_same(one, other):
    assert (one.dtype, one.shape, bits(one)) == (other.dtype, other.shape, bits(other))


@pytest.mark.parametrize("name", TYPE_NAMES)
def test_every_bit_of_every_torch_type_survives(name):
    noise = torch.randint(2 if name == "bool" else 256, [6, 64], dtype=torch.uint8)
    tensor = noise.view(getattr(torch, name))
    for view in [tensor, tensor.T, tensor[1, 2], tensor[:0], tensor[:1, 1], tensor[0].expand(3, -1)]:
        assert_same(l3codec.decompress(l3codec.compress(view)), view)


def test_weights_shrink_and_come_back_writable():
    weights = torch.nn.Parameter(torch.randn(1500, 2000).bfloat16())
    data = l3codec.compress(weights)
    assert len(data) < 0.667 * weights.nbytes
    assert torch.equal(l3codec.decompress(bytearray(data)).add_(1), weights + 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "dtype", ["?", "i1", "<u2", ">i4", "f2", "f4", ">f4", "f8", "c16", "U2", "M8[s]", "f4,i2"]
)
def test_numpy_arrays_keep_type_shape_and_bits(dtype):
    array = np.arange(60).reshape(3, 4, 5).astype(dtype)
    for view in [array, array.T, array[::2, 1], array[:0], array[0, 0, 1, ...]]:
        back = l3codec.decompress(l3codec.compress(view))
        assert (back.dtype, back.shape, back.tobytes()) == (view.dtype, view.shape, view.tobytes())
        assert back.flags.writeable


def test_bytes_stay_bytes_whatever_they_hold():
    file = io.BytesIO()
    np.save(file, np.arange(5))
    for data in [b"", b"abc", file.getvalue(), bytearray(9 << 20), memoryview(b"abcdef")[::2]]:
        assert l3codec.decompress(l3codec.compress(data)) == bytes(data)
    floats = np.random.default_rng(0).standard_normal(100_000, np.float32).tobytes() + b"x"
    assert len(l3codec.compress(floats, dtype="f32")) < 0.84 * len(floats)


def test_one_tensor_loads_from_a_damaged_file(tmp_path):
    state = {"a\né": torch.randn(50_000), "b": torch.arange(5), "none": torch.empty(0, 3)}
    path = tmp_path / "state.l3z"
    data = bytearray(l3codec.compress(state))
    back = l3codec.decompress(data)
    assert list(back) == l3codec.tensor_names(data) == list(state)
    for name in state:
        assert_same(back[name], state[name])
    data[50_000] ^= 1
    path.write_bytes(data)
    assert_same(l3codec.decompress(path, "b"), state["b"])
    with pytest.raises(l3codec.DataError, match=r"state\.l3z: tensor .* block 1 is damaged"):
        l3codec.decompress(str(path))
    for name in ["c", 0, "\ud800"]:
        with pytest.raises(KeyError):
            l3codec.decompress(path, name)


def test_the_original_of_a_state_dict_is_an_aligned_safetensors_file(tmp_path):
    state = {name: torch.ones(3, dtype=torch.float32).to(getattr(torch, name)) for name in TYPE_NAMES}
    data, path = l3codec.compress(state), tmp_path / "state.safetensors"
    file = l3codec.decompress(data, as_bytes=True)
    path.write_bytes(file)
    theirs, ours = safetensors.torch.load_file(path), l3codec.decompress(data)
    theirs["complex128"] = torch.view_as_complex(theirs["complex128"])
    header_end = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:header_end])
    assert list(ours) == l3codec.tensor_names(data) == list(state)
    for name, tensor in state.items():
        assert (header_end + header[name]["data_offsets"][0]) % tensor.element_size() == 0
        for back in (theirs[name], ours[name], l3codec.decompress(data, name)):
            assert_same(back, tensor)


def test_a_state_dict_keeps_its_modules_versions():
    model = torchvision.models.mnasnet0_5()
    state = model.state_dict()
    back = l3codec.decompress(l3codec.compress(state))
    assert back._metadata == state._metadata and list(back) == list(state)
    model.load_state_dict(back)
    state._metadata[""]["hook"] = print
    with pytest.raises(TypeError, match="_metadata"):
        l3codec.compress(state)


def test_a_files_bytes_never_become_object_pointers():
    header = b"{'descr': '|O8', 'fortran_order': False, 'shape': (2,)}"
    file = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + b"A" * 16
    data = l3codec._native.compress([np.frombuffer(file, np.uint8)], None, None, None, None)[0]
    with pytest.raises(l3codec.DataError, match="Python objects"):
        l3codec.decompress(data)
    assert l3codec.decompress(data, as_bytes=True) == file


def test_what_cannot_be_kept_is_refused():
    for data in [[1.0], "text", np.array([{}]), np.ma.masked_array([1]), torch.eye(2).to_sparse(), {"a": 1}]:
        with pytest.raises(TypeError):
            l3codec.compress(data)
    with pytest.raises(ValueError, match="none of u8"):
        l3codec.compress(b"", dtype="float")
    with pytest.raises(l3codec.DataError, match="not an L3 archive"):
        l3codec.decompress(b"something else")
    with pytest.raises(FileNotFoundError, match="missing"):
        l3codec.decompress("missing.l3z")


def test_an_archive_may_be_a_tensor():
    state = {"a": torch.randn(100), "b": torch.arange(5)}
    archive = l3codec.compress(state, device="cpu")
    assert archive.dtype == torch.uint8 and bits(archive) == l3codec.compress(state)
    assert l3codec.tensor_names(archive) == ["a", "b"]
    assert_same(l3codec.decompress(archive)["a"], state["a"])
    with pytest.raises(TypeError, match="uint8"):
        l3codec.decompress(archive.short())


def test_what_needs_no_base_is_version_1():
    for data in [b"abc", np.ones(3), torch.ones(3), {"a": torch.ones(3)}, {}]:
        assert l3codec.compress(data)[:8] == b"\x89L3Z\1\0\0\0"
