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


def test_a_crop_from_any_kind_of_bytes():
    image = np.arange(60 * 80, dtype=np.uint16).reshape(60, 80)
    file = l3codec.encode(image)
    for data in (file, bytearray(file), memoryview(file), np.frombuffer(file, np.uint8)):
        np.testing.assert_array_equal(l3codec.decode(data, (17, 30, 40, 9)), image[30:39, 17:57])
    for crop in [(50, 0, 40, 1), (-1, 0, 1, 1)]:
        with pytest.raises(ValueError, match="within"):
            l3codec.decode(file, crop)


def test_bad_input_names_its_cause():
    with pytest.raises(TypeError, match="float32"):
        l3codec.encode(np.zeros((2, 2), np.float32))
    with pytest.raises(ValueError, match=r"\[3, 8, 8\]"):
        l3codec.encode(np.zeros((3, 8, 8), np.uint8))
    with pytest.raises(ValueError, match="each side"):
        l3codec.encode(np.zeros((0, 8), np.uint8))
    with pytest.raises(ValueError, match="fast"):
        l3codec.encode(np.zeros((8, 8), np.uint8), "fast")
    with pytest.raises(l3codec.DataError, match="truncated"):
        l3codec.decode(l3codec.encode(np.zeros((8, 8), np.uint8))[:-1])


def test_the_version_is_the_wheels():
    assert l3codec.__version__ == importlib.metadata.version("l3codec")
