import subprocess
import sys

import numpy as np
import pytest
import s3
import torch
from conftest import SAMPLES, picture

from l3codec import Dataset, Loader

URL = "s3://data/shards"
RECIPE = dict(crop=32, scale=(0.5, 2), shuffle=True, device="cpu")


@pytest.fixture(scope="module")
def port(shards, tmp_path_factory):
    with s3.serve(shards, tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def proxy(port):
    return s3.Proxy(port, delay=0.02)


def remote(proxy, **options):
    return Dataset(URL, storage_options=s3.options_for(proxy.port), **options)


def assert_same_epoch(loader, local):
    for ours, theirs in zip(loader, local, strict=True):
        assert (ours["key"], ours["label"]) == (theirs["key"], theirs["label"])
        assert torch.equal(ours["image"], theirs["image"]) and torch.equal(ours["mask"], theirs["mask"])


def test_delays_and_dropped_connections_lose_and_repeat_nothing(shards, proxy):
    proxy.drop_every = 7
    loader, local = Loader(remote(proxy), 2, on_error="skip", **RECIPE), Loader(shards, 2, **RECIPE)
    for _ in range(3):
        assert_same_epoch(loader, local)
    assert proxy.dropped > 5


def test_many_requests_are_in_flight_and_each_brings_a_whole_sample(shards, proxy):
    loader = Loader(remote(proxy), 1, **RECIPE)
    proxy.requests, proxy.delay = 0, 1.0
    assert_same_epoch(loader, Loader(shards, 1, **RECIPE))
    assert proxy.requests == SAMPLES and proxy.most_waiting > 12


def test_a_second_run_reads_from_the_cache(shards, proxy, tmp_path):
    list(Loader(remote(proxy, cache=tmp_path), 4, **RECIPE))
    loader = Loader(remote(proxy, cache=tmp_path), 4, **RECIPE)
    proxy.requests = 0
    assert_same_epoch(loader, Loader(shards, 4, **RECIPE))
    assert proxy.requests == 0
    remote(proxy, cache=tmp_path, cache_bytes=50_000)
    assert 0 < sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 50_000


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_from_the_store(proxy, start):
    dataset = remote(proxy)
    workers = torch.utils.data.DataLoader(
        dataset, None, sampler=[4], num_workers=1, multiprocessing_context=start, timeout=60
    )
    [sample] = workers
    np.testing.assert_array_equal(sample["image"], picture(4))


def test_a_wrong_address_or_key_is_named(port):
    with pytest.raises(FileNotFoundError, match="s3://data/other/index.l3i"):
        Dataset("s3://data/other", storage_options=s3.options_for(port))
    with pytest.raises(PermissionError, match=URL):
        Dataset(URL, storage_options={**s3.options_for(port), "secret": "another-password"})


def test_a_program_can_end_while_requests_are_under_way(proxy):
    program = f"""
import l3codec
dataset = l3codec.Dataset({URL!r}, storage_options={s3.options_for(proxy.port)}, in_flight=4)
batches = iter(l3codec.Loader(dataset, 1, tensors="numpy", placement=lambda _: (0, 0, 8, 8)))
next(batches)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
