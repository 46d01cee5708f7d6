import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from conftest import FIELDS, write_streets

import l3codec
from l3codec import DataError, Limits


def test_an_image_at_the_limit_decodes_and_a_larger_one_does_not():
    file = l3codec.encode(np.zeros((20, 30), np.uint16))
    assert l3codec.decode(file, limits=Limits(max_pixels=600, max_image_bytes=1200)).shape == (20, 30)
    for limits in (Limits(max_pixels=599), Limits(max_image_bytes=1199)):
        with pytest.raises(DataError, match="limit"):
            l3codec.decode(file, limits=limits)


@pytest.mark.parametrize("data", [bytes(4000), np.zeros(1000, np.float32)], ids=["bytes", "array"])
def test_archives_keep_to_limits(data):
    archive = l3codec.compress(data)
    assert len(l3codec.decompress(archive, limits=Limits(max_array_bytes=4000))) == len(data)
    for limits in (Limits(max_array_bytes=3999), Limits(max_metadata_bytes=8)):
        with pytest.raises(DataError, match="limit"):
            l3codec.decompress(archive, limits=limits)


def test_a_dict_of_tensors_keeps_to_the_limit_as_a_whole():
    archive = l3codec.compress({name: torch.zeros(1000) for name in "abc"})
    assert len(l3codec.decompress(archive, limits=Limits(max_array_bytes=12_000))) == 3
    assert len(l3codec.decompress(archive, "b", limits=Limits(max_array_bytes=4000))) == 1000
    with pytest.raises(DataError, match="12000 bytes"):
        l3codec.decompress(archive, limits=Limits(max_array_bytes=11_999))


def test_datasets_keep_to_limits(shards, tmp_path):
    limits = Limits(max_pixels=100)
    dataset = pickle.loads(pickle.dumps(l3codec.Dataset(shards, limits=limits)))
    with pytest.raises(DataError, match="limit"):
        dataset[0]
    with pytest.raises(DataError, match="limit"):
        next(iter(l3codec.Loader(dataset, 2, device="cpu")))
    with pytest.raises(DataError, match="limit"):
        l3codec.unpack(shards, tmp_path / "out", limits=limits)
    with pytest.warns(UserWarning, match="will not load"):
        report = l3codec.pack(write_streets(tmp_path / "in"), tmp_path / "shards", FIELDS, limits=limits)
    assert any("limit" in note for note in report.notes)


@pytest.mark.parametrize("value", [-1, 50e6, "9", 2**64])
def test_a_limit_that_is_no_count_is_refused_by_name(value):
    with pytest.raises(ValueError, match="max_pixels"):
        Limits(max_pixels=value)


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory as Linux does")
def test_running_out_of_memory_is_an_exception():
    script = """
import resource, l3codec, numpy as np
noise = np.frombuffer(np.random.default_rng(0).bytes(6000 * 10000), np.uint8).reshape(6000, 10000)
file, archive = l3codec.encode(noise), l3codec.compress(noise.data)
calls = [l3codec.encode, l3codec.compress, l3codec.decode, l3codec.decompress]
for call, argument in zip(calls, [noise, noise.data, file, archive]):
    outcomes = set()
    for megabytes in (20, 50, 70, 100, 130, 160, 190, 1000):
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (megabytes << 20), -1))
        try:
            outcomes.add(len(call(argument)) > 0)
        except (MemoryError, l3codec.DataError):
            outcomes.add(False)
    assert outcomes == {False, True}, call
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
