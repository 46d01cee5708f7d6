import importlib.metadata

import numpy as np
import pytest

import l3codec


@pytest.mark.parametrize("mode", ["dense", "paeth"])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2"])
@pytest.mark.parametrize("shape", [(1, 1), (37, 70), (37, 70, 2), (37, 70, 3), (5, 9, 4)])
def test_any_array_comes_back(mode, dtype, shape):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max + 1, shape).astype(dtype)
    for view in (image, image[::-1, ::2], np.asfortranarray(image)):
        decoded = l3codec.decode(l3codec.encode(view, mode))
        assert decoded.itemsize == image.itemsize and decoded.flags.writeable
        np.testing.assert_array_equal(decoded, view)


@pytest.mark.parametrize("dtype", ["u1", "u4", "u8", "i1", ">i2", "i4", "i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("shape", [(37, 70), (9, 20, 7), (3, 9, 20, 1), (2, 5, 9, 3)])
def test_every_bit_of_any_raster_comes_back(dtype, shape):
    dtype = np.dtype(dtype)
    noise = np.random.default_rng(0).bytes(np.prod(shape) * dtype.itemsize)
    file = l3codec.encode(np.frombuffer(noise, dtype).reshape(shape))
    decoded, info = l3codec.decode(file), l3codec.info(file)
    assert (decoded.shape, decoded.dtype.name) == (info.shape, info.dtype) == (shape, dtype.name)
    assert decoded.astype(dtype).tobytes() == noise and info.coded_bytes == len(file)


def test_a_part_of_a_file_on_disk(tmp_path):
    stack, path = np.random.default_rng(0).normal(size=(3, 60, 80, 7)).astype("f4"), tmp_path / "stack.l3"
    path.write_bytes(l3codec.encode(stack, overviews="nearest"))
    assert l3codec.info(str(path)).overviews[:2] == [(40, 30), (20, 15)]
    np.testing.assert_array_equal(l3codec.decode(path), stack)
    np.testing.assert_array_equal(l3codec.decode(path, bands=[6, 0]), stack[..., [6, 0]])
    part = l3codec.decode(path, (3, 4, 20, 9), page=2, level=1, bands=[5])
    np.testing.assert_array_equal(part, stack[2, ::2, ::2, 5][4:13, 3:23])
    for arguments in [dict(page=3), dict(page=-1), dict(level=9), dict(bands=[7])]:
        with pytest.raises(ValueError, match="there is no"):
            l3codec.decode(path, **arguments)
    with pytest.raises(FileNotFoundError, match=r"absent\.l3"):
        l3codec.info(tmp_path / "absent.l3")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(l3codec.DataError, match=r"stack\.l3.*truncated"):
        l3codec.decode(path)


def test_a_crop_from_any_kind_of_bytes():
    image = np.arange(60 * 80, dtype=np.uint16).reshape(60, 80)
    file = l3codec.encode(image)
    for data in (file, bytearray(file), memoryview(file), np.frombuffer(file, np.uint8)):
        np.testing.assert_array_equal(l3codec.decode(data, (17, 30, 40, 9)), image[30:39, 17:57])
    for crop in [(50, 0, 40, 1), (-1, 0, 1, 1)]:
        with pytest.raises(ValueError, match="within"):
            l3codec.decode(file, crop)


def test_bad_input_names_its_cause():
    with pytest.raises(TypeError, match="complex64"):
        l3codec.encode(np.zeros((2, 2), np.complex64))
    with pytest.raises(ValueError, match=r"\[8\]"):
        l3codec.encode(np.zeros(8, np.uint8))
    with pytest.warns(match="mask"):
        l3codec.encode(np.ma.masked_equal(np.eye(2), 0))
    with pytest.raises(ValueError, match="each side"):
        l3codec.encode(np.zeros((0, 8), np.uint8))
    with pytest.raises(ValueError, match="fast"):
        l3codec.encode(np.zeros((8, 8), np.uint8), "fast")
    with pytest.raises(l3codec.DataError, match="truncated"):
        l3codec.decode(l3codec.encode(np.zeros((8, 8), np.uint8))[:-1])


def test_the_version_is_the_wheels():
    assert l3codec.__version__ == importlib.metadata.version("l3codec")
